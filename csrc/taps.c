/* Capture and intervention. Each is a copy or one IEEE operation a value, so it is exact. */
#include <string.h>

#include "ops.h"

static void run_tap(const program *p, const tap *t, float *values) {
    int64_t buffer = p->plan.ops[t->op].output;
    size_t width = buffer_width(&p->plan, buffer), rows = (size_t)t->rows;
    float *row = p->buffers[buffer] + (size_t)t->first_row * width;
    if (t->action == TAP_READ) {
        memmove(values, row, rows * width * sizeof *row);
        return;
    }
    if (t->action == TAP_WRITE) {
        memmove(row, values, rows * width * sizeof *row);
        return;
    }
    for (; rows; rows--, row += width) {
        if (t->action == TAP_SET) memmove(row, values, width * sizeof *row);
        else if (t->action == TAP_ADD) for (size_t i = 0; i < width; i++) row[i] += values[i];
        else for (size_t i = 0; i < width; i++) row[i] *= values[i];
    }
}

size_t run_taps(const program *p, const step *s, size_t first, size_t end_op) {
    for (; first < s->tap_count && (size_t)s->taps[first].op < end_op; first++)
        run_tap(p, &s->taps[first], s->values + s->taps[first].offset);
    return first;
}
