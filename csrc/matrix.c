/* Whole matrices, into and out of the packed layout. */
#include "float_mode.h"
#include "ops.h"
#include "scalar.h"

typedef struct {
    const kernels *kernels;
    weight_format format;
    const float *source;
    size_t channels, inputs;
    uint8_t *packed;
} packing;

static void pack_one_panel(const void *job, size_t panel) {
    const packing *p = job;
    size_t first = panel * PANEL;
    p->kernels->pack_panel(p->format, p->source + first * p->inputs, MIN(p->channels - first, PANEL),
                           p->inputs, p->packed + panel * panel_bytes(p->format, p->inputs));
}

void pack_matrix(const kernels *set, pool *threads, weight_format format, const float *source,
                 size_t channels, size_t inputs, uint8_t *packed) {
    fenv_t mode = float_mode_enter();
    packing job = {set, format, source, channels, inputs, packed};
    pool_run(threads, pack_one_panel, &job, divide_up(channels, PANEL));
    float_mode_leave(&mode);
}

static float weight_in_block(weight_format format, const uint8_t *block, size_t channel,
                             size_t input) {
    const uint16_t *halves = (const uint16_t *)block;
    if (format == FORMAT_BF16) return bf16_to_float(halves[input * PANEL + channel]);
    const uint8_t *lines = block + LINE + channel / LANES * (block_bytes(format) - LINE) / 2;
    size_t group = input / 4, within = channel % LANES * 4 + input % 4;
    int level = format == FORMAT_Q8 ? lines[group * LINE + within]
                                    : lines[group / 2 * LINE + within] >> group % 2 * 4 & 15;
    return (float)(level - weight_offset(format)) * half_to_float(halves[channel]);
}

void unpack_channel(weight_format format, const uint8_t *packed, size_t channel, size_t inputs,
                    float *out) {
    const uint8_t *panel = packed + channel / PANEL * panel_bytes(format, inputs);
    for (size_t i = 0; i < inputs; i++)
        out[i] = weight_in_block(format, panel + i / BLOCK * block_bytes(format), channel % PANEL,
                                 i % BLOCK);
}
