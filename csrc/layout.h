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
    STRANDS = 4,        /* arrays over which a matrix's weights are spread */
    PAGE_TOKENS = 32,   /* tokens in a page of attention state */
    SEGMENT_KEYS = 256, /* attention is summed in segments at absolute multiples of this */
    SEGMENT_PAGES = SEGMENT_KEYS / PAGE_TOKENS,
    MAX_HEAD_SIZE = 512,
    MAX_GROUP = 64,     /* query heads that share a key head */
};

/* A matrix is cut into panels, and a panel into blocks of PANEL channels by BLOCK inputs. A block
 * is a few lines of weights and, unless it is bf16, a line of 32 half-precision scales.
 *
 * q8:   16 lines. Line 2g + h holds inputs 4g..4g+3 of each of channels 16h..16h+15, each plus 128.
 * q4:   8 lines. Line 2g + h holds what q8's lines 4g + h and 4g + 2 + h would, each plus 8
 *       instead, in its low and high nibbles.
 * fp4:  as q4, but a nibble is an index into FP4_LEVELS, and the scales are powers of two in bf16.
 *       So it holds MXFP4 exactly.
 * bf16: 32 lines. Line i holds input i of each channel.
 *
 * The lines of all blocks are dealt in turn onto STRANDS arrays, which the scales follow. So
 * reading a matrix in order reads several streams at once, and a core gets much more bandwidth
 * from a few streams than from one. */
typedef enum { FORMAT_Q8, FORMAT_Q4, FORMAT_BF16, FORMAT_FP4, FORMAT_COUNT } weight_format;

/* Each plus 128, as in q8. */
static const uint8_t FP4_LEVELS[16] = {128, 129, 130, 131, 132, 134, 136, 140,
                                       128, 127, 126, 125, 124, 122, 120, 116};

/* Where a block lies: its first line, its scales, and the distance between strands. */
typedef struct {
    uint8_t *lines, *scales;
    size_t strand_bytes;
} block_place;

static inline size_t divide_up(size_t count, size_t unit) { return (count + unit - 1) / unit; }

/* Weights are stored unsigned, as x86's multiply-adds want them. */
static inline int weight_offset(weight_format format) { return format == FORMAT_Q8 ? 128 : 8; }

static inline int in_nibbles(weight_format format) {
    return format == FORMAT_Q4 || format == FORMAT_FP4;
}

static inline size_t bytes_per_strand(weight_format format) {
    return (format == FORMAT_Q8 ? 16u : in_nibbles(format) ? 8u : 32u) / STRANDS * LINE;
}

static inline size_t scale_bytes(weight_format format) { return format == FORMAT_BF16 ? 0 : LINE; }

static inline size_t block_count(size_t channels, size_t inputs) {
    return divide_up(channels, PANEL) * (inputs / BLOCK);
}

static inline size_t matrix_bytes(weight_format format, size_t channels, size_t inputs) {
    size_t block_bytes = STRANDS * bytes_per_strand(format) + scale_bytes(format);
    return block_count(channels, inputs) * block_bytes;
}

static inline block_place blocks_on(weight_format format, block_place place, size_t blocks) {
    place.lines += blocks * bytes_per_strand(format);
    place.scales += blocks * scale_bytes(format);
    return place;
}

/* The first block of the panel that holds `channel`. */
static inline block_place panel_of(weight_format format, const void *matrix, size_t channels,
                                   size_t inputs, size_t channel) {
    size_t strand_bytes = block_count(channels, inputs) * bytes_per_strand(format);
    uint8_t *lines = (uint8_t *)matrix;
    block_place first = {lines, lines + STRANDS * strand_bytes, strand_bytes};
    return blocks_on(format, first, channel / PANEL * (inputs / BLOCK));
}

static inline uint8_t *line_of(block_place block, size_t line) {
    return block.lines + line % STRANDS * block.strand_bytes + line / STRANDS * LINE;
}

/* The line that holds a group of 4 inputs for one half of a quantised block's channels. */
static inline uint8_t *group_of(weight_format format, block_place block, size_t group,
                                size_t half) {
    return line_of(block, 2 * (in_nibbles(format) ? group / 2 : group) + half);
}

/* Within a page, each key head of each layer has a scale for each key and for each value, then in
 * int16 its keys as [size / 2][PAGE_TOKENS][2] and values as [size / BLOCK][PAGE_TOKENS / 2][BLOCK]
 * [2]. So the two numbers in a lane are neighbours in the sum that they enter. */
static inline size_t head_bytes(size_t size) {
    return 2 * PAGE_TOKENS * (sizeof(float) + size * sizeof(int16_t));
}

static inline float *key_scales_of(uint8_t *head) { return (float *)head; }
static inline float *value_scales_of(uint8_t *head) { return key_scales_of(head) + PAGE_TOKENS; }

static inline int16_t *keys_of(uint8_t *head) {
    return (int16_t *)(value_scales_of(head) + PAGE_TOKENS);
}

static inline int16_t *values_of(uint8_t *head, size_t size) {
    return keys_of(head) + PAGE_TOKENS * size;
}

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#endif
