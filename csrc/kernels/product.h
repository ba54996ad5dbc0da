/* Matrix products. A lane is an output channel, so no sum crosses lanes, and a row's result
 * cannot depend on the rows beside it. Within a block the sum is integer and exact; blocks add in
 * order, with one fused multiply-add each. */

enum { TILE_ROWS = 4, GROUPS = BLOCK / 4, SHORT_LEAD_BYTES = 1024, PAIRED_LEAD_BLOCKS = 16 };

INLINE vf reach(vf x) { return vf_max(vf_abs(x), vf_abs(vf_add(x, vf_swap_neighbours(x)))); }

/* The scale keeps each value within ±127, and also each sum of two neighbours within ±128. Then
 * a pair times two offset weights fits in an int16, which spares AVX2 a quarter of its work. */
static void quantize(const float *input, size_t blocks, void *output) {
    quantized_block *block = output;
    for (size_t i = 0; i < blocks; i++, block++, input += BLOCK) {
        vf low = vf_load(input), high = vf_load(input + LANES);
        float top = vf_largest(vf_max(reach(low), reach(high)));
        vf to_levels = vf_set(top > 0x1p-100f ? 127 / top : 0);
        block->scale = top / 127;
        block_store(block, vf_mul(low, to_levels), vf_mul(high, to_levels));
    }
}

/* Fetches the next panel while this one is in use, spread evenly over all its tiles, so that
 * memory and arithmetic overlap however many rows there are. A lone tile reads memory in order,
 * and does better with a short lead. The counts are bytes of each strand. */
typedef struct {
    size_t fetched, due, due_per_block;
} lookahead;

INLINE void fetch_ahead(weight_format format, block_place panel, lookahead *ahead) {
    for (ahead->due += ahead->due_per_block; ahead->fetched < ahead->due; ahead->fetched += LINE) {
        UNROLLED for (size_t strand = 0; strand < STRANDS; strand++)
            prefetch(line_of(panel, strand), ahead->fetched);
        if (scale_bytes(format) && ahead->fetched % bytes_per_strand(format) == 0)
            prefetch(panel.scales, ahead->fetched / bytes_per_strand(format) * LINE);
    }
}

/* A batch of two tiles takes about as long in arithmetic as in memory, so their overlap matters
 * most. Where the registers allow, the tiles share one pass over the weights, and fetch at most a
 * line for each group of inputs, because a burst of prefetches stalls the arithmetic. */
INLINE bool is_paired(weight_format format, size_t rows) {
    return PRODUCT_CELLS >= 2 * TILE_ROWS && format != FORMAT_BF16 && rows > TILE_ROWS &&
           rows <= 2 * TILE_ROWS;
}

INLINE void fetch_in_turn(weight_format format, block_place block, int turn) {
    int turns_per_line = in_nibbles(format) ? 2 : 1;
    if (turn == 0) prefetch(block.scales, PAIRED_LEAD_BLOCKS * LINE);
    if (turn % turns_per_line == 0)
        prefetch(line_of(block, (size_t)(turn / turns_per_line)),
                 PAIRED_LEAD_BLOCKS * bytes_per_strand(format));
    /* Or the compiler gathers the prefetches, and spills one tile's weights for the next. */
    __asm__ volatile("" ::: "memory");
}

typedef struct {
    weight_format format;
    int rows, vectors;
    bool paired;
} tile_shape;

INLINE void add_quantized_block(tile_shape shape, int tile, block_place weights, int half,
                                const quantized_block *input, size_t stride, vf sums[][2]) {
    vi dots[TILE_ROWS][2];
    UNROLLED for (int r = 0; r < shape.rows; r++)
        UNROLLED for (int v = 0; v < shape.vectors; v++)
            dots[r][v] = vi_begin(shape.format, input + r * stride);
    UNROLLED for (int group = 0; group < GROUPS; group++) {
        if (shape.paired) fetch_in_turn(shape.format, weights, tile * GROUPS + group);
        vw w[2];
        UNROLLED for (int v = 0; v < shape.vectors; v++) {
            const uint8_t *line = group_of(shape.format, weights, group, half + v);
            w[v] = shape.format == FORMAT_Q4    ? vw_load_q4(line, group % 2)
                   : shape.format == FORMAT_FP4 ? vw_load_fp4(line, group % 2)
                                                : vw_load_q8(line);
        }
        UNROLLED for (int r = 0; r < shape.rows; r++)
            UNROLLED for (int v = 0; v < shape.vectors; v++)
                dots[r][v] = vi_dot(shape.format, dots[r][v], w[v], input + r * stride, group);
    }
    UNROLLED for (int v = 0; v < shape.vectors; v++) {
        const uint16_t *stored = (const uint16_t *)weights.scales + (half + v) * LANES;
        vf scales = shape.format == FORMAT_FP4 ? vf_load_bf16(stored) : vf_load_half(stored);
        UNROLLED for (int r = 0; r < shape.rows; r++) {
            vf scale = vf_mul(scales, vf_set(input[r * stride].scale));
            sums[r][v] = vf_fma(vi_end(shape.format, dots[r][v]), scale, sums[r][v]);
        }
    }
}

INLINE void add_bf16_block(tile_shape shape, block_place weights, int half, const float *input,
                           size_t stride, vf sums[][2]) {
    for (int i = 0; i < BLOCK; i++) {
        UNROLLED for (int v = 0; v < shape.vectors; v++) {
            vf w = vf_load_bf16((const uint16_t *)line_of(weights, i) + (half + v) * LANES);
            UNROLLED for (int r = 0; r < shape.rows; r++)
                sums[r][v] = vf_fma(w, vf_set(input[r * stride + i]), sums[r][v]);
        }
    }
}

__attribute__((noinline)) static void store_last_channels(const panel_product *job, float *output,
                                                          size_t first, const float *lanes) {
    for (size_t i = first; i < job->channels; i++)
        output[i] = job->bias ? lanes[i - first] + job->bias[i] : lanes[i - first];
}

INLINE void store_channels(const panel_product *job, size_t row, size_t first, vf sums) {
    float *output = job->output + row * job->output_stride, lanes[LANES];
    if (first + LANES <= job->channels) {
        vf_store(output + first, job->bias ? vf_add(sums, vf_load(job->bias + first)) : sums);
        return;
    }
    vf_store(lanes, sums);
    store_last_channels(job, output, first, lanes);
}

INLINE void multiply_tile(tile_shape shape, const panel_product *job, size_t row, int half,
                          lookahead *ahead) {
    size_t blocks = job->inputs / BLOCK;
    block_place weights = job->weights;
    vf sums[2 * TILE_ROWS][2];
    UNROLLED for (int r = 0; r < shape.rows; r++)
        UNROLLED for (int v = 0; v < shape.vectors; v++) sums[r][v] = vf_set(0);
    for (size_t b = 0; b < blocks; b++, weights = blocks_on(shape.format, weights, 1)) {
        if (!shape.paired) fetch_ahead(shape.format, job->weights, ahead);
        if (shape.format == FORMAT_BF16) {
            const float *input = (const float *)job->input + row * job->inputs + b * BLOCK;
            add_bf16_block(shape, weights, half, input, job->inputs, sums);
        } else {
            const quantized_block *input = (const quantized_block *)job->input + row * blocks + b;
            UNROLLED for (int r = 0; r < shape.rows; r += TILE_ROWS) {
                tile_shape part = shape;
                part.rows = MIN(shape.rows - r, TILE_ROWS);
                add_quantized_block(part, r / TILE_ROWS, weights, half, input + r * blocks, blocks,
                                    sums + r);
            }
        }
    }
    UNROLLED for (int r = 0; r < shape.rows; r++)
        UNROLLED for (int v = 0; v < shape.vectors; v++)
            store_channels(job, row + r, (size_t)(half + v) * LANES, sums[r][v]);
}

INLINE int tile_vectors(size_t rows) { return 2 * rows <= PRODUCT_CELLS ? 2 : 1; }

INLINE void multiply_rows(weight_format format, int rows, const panel_product *job, size_t row,
                          lookahead *ahead) {
    tile_shape shape = {format, rows, tile_vectors((size_t)rows), false};
    for (int half = 0; half < 2; half += shape.vectors) multiply_tile(shape, job, row, half, ahead);
}

INLINE void multiply_as(weight_format format, const panel_product *job) {
#define PAIR_OF(n) \
    if (job->rows == n) multiply_tile((tile_shape){format, n, 2, true}, job, 0, 0, NULL)
    if (is_paired(format, job->rows)) {
        PAIR_OF(5); PAIR_OF(6); PAIR_OF(7); PAIR_OF(8);
        return;
    }
#undef PAIR_OF
    size_t rest = job->rows % TILE_ROWS, bytes = job->inputs / BLOCK * bytes_per_strand(format);
    size_t tiles = job->rows / TILE_ROWS * 2 / tile_vectors(TILE_ROWS);
    if (rest) tiles += 2 / tile_vectors(rest);
    size_t lead = tiles == 1 ? SHORT_LEAD_BYTES : bytes;
    lookahead ahead = {lead, lead, divide_up(bytes_per_strand(format), tiles)};
    for (size_t row = 0; row < job->rows; row += TILE_ROWS) {
        switch (job->rows - row) {
        case 1: multiply_rows(format, 1, job, row, &ahead); break;
        case 2: multiply_rows(format, 2, job, row, &ahead); break;
        case 3: multiply_rows(format, 3, job, row, &ahead); break;
        default: multiply_rows(format, TILE_ROWS, job, row, &ahead);
        }
    }
}

static void multiply(const panel_product *job) {
    switch (job->format) {
    case FORMAT_Q8: multiply_as(FORMAT_Q8, job); break;
    case FORMAT_Q4: multiply_as(FORMAT_Q4, job); break;
    case FORMAT_FP4: multiply_as(FORMAT_FP4, job); break;
    default: multiply_as(FORMAT_BF16, job);
    }
}
