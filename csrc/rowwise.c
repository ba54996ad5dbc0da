/* The operations that make each row of their output alone. */
#include "ops.h"
#include "scalar.h"

static void angles(const float *frequencies, int32_t position, size_t width, float scale,
                   float *out) {
    size_t half = width / 2;
    for (size_t i = 0; i < half; i++) {
        float sine, cosine; /* The angle is rounded to a float, as it was in training. */
        exact_sincos(frequencies[i] * (float)position, &sine, &cosine);
        out[i] = cosine * scale;
        out[half + i] = sine * scale;
    }
}

static void run_row(const op_call *call, size_t row) {
    const program *p = call->program;
    const op *o = call->op;
    size_t width = output_width(call), size = (size_t)o->size;
    float *out = output_row(call, row), scalar = (float)o->scalar;
    switch ((op_code)o->code) {
    case OP_EMBED:
        unpack_channel((weight_format)o->format, weights_at(call, o->weight), size, width,
                       (size_t)call->step->tokens[row], out);
        break;
    case OP_ANGLES:
        angles(weights_at(call, o->weight), p->positions[row], width, scalar, out);
        break;
    case OP_RMS_NORM:
        for (size_t i = 0; i < width; i += size)
            p->kernels->rms_norm(input_row(call, 0, row) + i, weights_at(call, o->weight), size,
                                 scalar, out + i);
        break;
    case OP_ROTATE:
        size = input_width(call, 1);
        for (size_t i = 0; i < width; i += size)
            p->kernels->rotate(input_row(call, 0, row) + i, input_row(call, 1, row), size, out + i);
        break;
    case OP_SILU_MULTIPLY:
        p->kernels->silu_multiply(input_row(call, 0, row), input_row(call, 1, row), width, out);
        break;
    case OP_ADD:
        p->kernels->add(input_row(call, 0, row), input_row(call, 1, row), width, out);
        break;
    case OP_SELECT:
        memcpy(out, input_row(call, 0, (size_t)p->wanted[row]), width * sizeof *out);
        break;
    case OP_PLACE:
        p->kernels->add(input_row(call, 0, row), weights_at(call, o->bias), width, out);
        p->kernels->add(out, (const float *)weights_at(call, o->weight) + p->positions[row] * width,
                        width, out);
        break;
    case OP_LAYER_NORM:
        p->kernels->layer_norm(input_row(call, 0, row), weights_at(call, o->weight),
                               weights_at(call, o->bias), width, scalar, out);
        break;
    case OP_GELU:
        (size ? p->kernels->gelu_tanh : p->kernels->gelu)(input_row(call, 0, row), width, out);
        break;
    case OP_INPUT: memset(out, 0, width * sizeof *out); break;
    case OP_POOL:
        p->kernels->pool_rows((pooling)size, input_row(call, 0, (size_t)p->span_starts[row]),
                              (size_t)(p->wanted[row] - p->span_starts[row]) + 1, width, out);
        break;
    case OP_UNIT_LENGTH:
        p->kernels->unit_length(input_row(call, 0, row), width, scalar, out);
        break;
    default: break;
    }
}

static void run_rows(const void *job, size_t item) {
    const op_call *call = job;
    size_t end = MIN((item + 1) * ROWS_PER_ITEM, call->rows);
    for (size_t row = item * ROWS_PER_ITEM; row < end; row++) run_row(call, row);
}

void run_rowwise(const op_call *call) {
    pool_run(call->program->pool, run_rows, call, divide_up(call->rows, ROWS_PER_ITEM));
}
