/* How weights and attention state lie in memory. The same on every instruction set. */
#ifndef FURCA_LAYOUT_H
#define FURCA_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

enum {
    LANES = 16,         /* logical lanes of a vector, whatever the hardware's width */
    BLOCK = 32,         /* inputs that share one scale */
    PANEL = 32,         /* output channels stored together */
    LINE = 64,          /* bytes in a cache line, and in a group of weights */
    PAGE_TOKENS = 32,   /* tokens in a page of attention state */
    SEGMENT_KEYS = 256, /* attention is summed in segments at absolute multiples of this */
    MAX_HEAD_SIZE = 512,
    MAX_GROUP = 64,     /* query heads that share a key head */
};

/* A matrix is a run of panels, and a panel a run of blocks of PANEL channels by BLOCK inputs.
 *
 * q8:   a line of 32 half-precision scales, then for each 16 channels 8 lines. Line g holds
 *       inputs 4g..4g+3 of each channel in turn, each plus 128.
 * q4:   the scales, then for each 16 channels 4 lines. Line g holds what q8's lines 2g and 2g+1
 *       would, each plus 8 instead, in its low and high nibbles.
 * bf16: a line per input, holding its 32 channels. */
typedef enum { FORMAT_Q8, FORMAT_Q4, FORMAT_BF16, FORMAT_COUNT } weight_format;

static inline size_t block_bytes(weight_format format) {
    return LINE * (format == FORMAT_Q8 ? 17u : format == FORMAT_Q4 ? 9u : 32u);
}

/* Weights are stored unsigned, as x86's multiply-adds want them. */
static inline int weight_offset(weight_format format) { return format == FORMAT_Q8 ? 128 : 8; }

static inline size_t panel_bytes(weight_format format, size_t inputs) {
    return inputs / BLOCK * block_bytes(format);
}

static inline size_t divide_up(size_t count, size_t unit) { return (count + unit - 1) / unit; }

static inline size_t matrix_bytes(weight_format format, size_t channels, size_t inputs) {
    return divide_up(channels, PANEL) * panel_bytes(format, inputs);
}

/* Within a page, each key head of each layer has its keys as [size][PAGE_TOKENS] and then its
 * values as [PAGE_TOKENS][size], in half precision. */
static inline size_t head_halves(size_t head_size) { return 2 * PAGE_TOKENS * head_size; }

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#endif
