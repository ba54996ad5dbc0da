/* Matrices, into and out of the packed layout. */
#include "float_mode.h"
#include "ops.h"
#include "scalar.h"

typedef struct {
    const kernels *kernels;
    const packing *part;
} packing_job;

static void pack_one_panel(const void *argument, size_t panel) {
    const packing_job *job = argument;
    const packing *p = job->part;
    size_t row = panel * PANEL;
    job->kernels->pack_panel(
        p->format, p->source + row * p->inputs, MIN(p->rows - row, PANEL), p->inputs,
        panel_of(p->format, p->matrix, p->channels, p->inputs, p->first_channel + row));
}

void pack_rows(const kernels *set, pool *threads, const packing *part) {
    fenv_t mode = float_mode_enter();
    pool_run(threads, pack_one_panel, &(packing_job){set, part}, divide_up(part->rows, PANEL));
    float_mode_leave(&mode);
}

static float weight_in(weight_format format, block_place block, size_t channel, size_t input) {
    if (format == FORMAT_BF16) return bf16_to_float(((uint16_t *)line_of(block, input))[channel]);
    const uint8_t *line = group_of(format, block, input / 4, channel / LANES);
    int level = line[channel % LANES * 4 + input % 4];
    if (in_nibbles(format)) level = input / 4 % 2 ? level >> 4 : level & 15;
    uint16_t scale = ((uint16_t *)block.scales)[channel];
    if (format == FORMAT_FP4) return (float)(FP4_LEVELS[level] - 128) * bf16_to_float(scale);
    return (float)(level - weight_offset(format)) * half_to_float(scale);
}

void unpack_channel(weight_format format, const void *matrix, size_t channels, size_t inputs,
                    size_t channel, float *out) {
    block_place panel = panel_of(format, matrix, channels, inputs, channel);
    for (size_t i = 0; i < inputs; i++)
        out[i] = weight_in(format, blocks_on(format, panel, i / BLOCK), channel % PANEL, i % BLOCK);
}
