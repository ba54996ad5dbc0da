/* Attention over one segment of keys. For scores a lane is a key; for the output a lane is a
 * dimension, summed over keys in order. Several queries share each load, and a key that a query
 * may not see weighs exactly 0, so no query's result depends on its companions. */

enum { SEGMENT_PAGES = SEGMENT_KEYS / PAGE_TOKENS };

typedef float score_row[SEGMENT_KEYS];

INLINE uint16_t *keys_of(const key_head *head, size_t page) {
    return head->in_first_page + (size_t)head->pages[page] * head->page_halves;
}

INLINE uint16_t *values_of(const key_head *head, size_t page) {
    return keys_of(head, page) + PAGE_TOKENS * head->size;
}

static void remember(const key_head *head, size_t position, const float *key, const float *value) {
    size_t page = position / PAGE_TOKENS, slot = position % PAGE_TOKENS;
    uint16_t *keys = keys_of(head, page) + slot;
    uint16_t *values = values_of(head, page) + slot * head->size;
    for (size_t first = 0; first < head->size; first += LANES) {
        uint16_t halves[LANES];
        vf_store_half(halves, vf_clamp(vf_load(key + first), -HALF_MAX, HALF_MAX));
        for (size_t i = 0; i < LANES; i++) keys[(first + i) * PAGE_TOKENS] = halves[i];
        vf_store_half(values + first, vf_clamp(vf_load(value + first), -HALF_MAX, HALF_MAX));
    }
}

INLINE int attention_vectors(int count) { return 2 * count <= ATTENTION_CELLS ? 2 : 1; }

/* While it scores a page's keys, this fetches the same page's values. */
INLINE void score_keys(int count, const key_head *head, size_t first_page, size_t keys,
                       const query *queries, score_row *scores) {
    const int vectors = attention_vectors(count);
    for (size_t key = 0; key < keys; key += (size_t)vectors * LANES) {
        size_t page = first_page + key / PAGE_TOKENS;
        const uint16_t *column = keys_of(head, page) + key % PAGE_TOKENS;
        const uint16_t *upcoming = values_of(head, page) + key % PAGE_TOKENS * head->size;
        vf sums[ATTENTION_QUERIES][2];
        UNROLLED for (int q = 0; q < count; q++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[q][v] = vf_set(0);
        for (size_t d = 0; d < head->size; d++) {
            prefetch(upcoming, d * (size_t)vectors * LANES * sizeof *upcoming);
            vf k[2];
            UNROLLED for (int v = 0; v < vectors; v++)
                k[v] = vf_load_half(column + d * PAGE_TOKENS + v * LANES);
            UNROLLED for (int q = 0; q < count; q++)
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[q][v] = vf_fma(k[v], vf_set(queries[q].vector[d]), sums[q][v]);
        }
        UNROLLED for (int q = 0; q < count; q++)
            UNROLLED for (int v = 0; v < vectors; v++)
                vf_store(scores[q] + key + v * LANES, sums[q][v]);
    }
}

/* While it sums a page's values, this fetches keys of the next segment. */
INLINE void sum_values(int count, const key_head *head, size_t first_page, size_t keys,
                       score_row *weights, float *output) {
    const int vectors = attention_vectors(count);
    const size_t width = (size_t)vectors * LANES, size = head->size;
    for (size_t d = 0; d < size; d += width) {
        vf sums[ATTENTION_QUERIES][2];
        UNROLLED for (int q = 0; q < count; q++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[q][v] = vf_set(0);
        for (size_t first = 0; first < keys; first += PAGE_TOKENS) {
            size_t page = first_page + first / PAGE_TOKENS, slots = MIN(keys - first, PAGE_TOKENS);
            const uint16_t *values = values_of(head, page) + d;
            const uint16_t *upcoming =
                keys_of(head, MIN(page + SEGMENT_PAGES, head->page_count - 1)) + d * PAGE_TOKENS;
            for (size_t slot = 0; slot < slots; slot++) {
                prefetch(upcoming, slot * width * sizeof *upcoming);
                vf value[2];
                UNROLLED for (int v = 0; v < vectors; v++)
                    value[v] = vf_load_half(values + slot * size + v * LANES);
                UNROLLED for (int q = 0; q < count; q++)
                    UNROLLED for (int v = 0; v < vectors; v++)
                        sums[q][v] = vf_fma(value[v], vf_set(weights[q][first + slot]), sums[q][v]);
            }
        }
        UNROLLED for (int q = 0; q < count; q++)
            UNROLLED for (int v = 0; v < vectors; v++)
                vf_store(output + q * size + d + v * LANES, sums[q][v]);
    }
}

/* Turns the scores from `hidden` to `visible` into weights, and the other `keys` into 0. */
static softmax_total weigh(float *scores, size_t hidden, size_t visible, size_t keys, float scale) {
    for (size_t key = 0; key < hidden; key++) scores[key] = -INFINITY;
    softmax_total total = {largest(scores, visible), 0};
    total.weight = exponentiate(scores, visible, total.largest_score, scale, scores);
    for (size_t key = visible; key < keys; key++) scores[key] = 0;
    return total;
}

INLINE size_t keys_before(size_t position, size_t start, size_t end) {
    return MIN(MAX(position, start), end) - start;
}

INLINE void attend_tile(int count, const key_head *head, size_t segment, const query *queries,
                        softmax_total *totals, float *sums) {
    _Alignas(LINE) score_row scores[ATTENTION_QUERIES];
    /* Queries come in position order. */
    size_t page = MAX(segment * SEGMENT_PAGES, queries[0].first_key / PAGE_TOKENS);
    size_t start = page * PAGE_TOKENS;
    size_t end = MIN((segment + 1) * SEGMENT_KEYS, queries[count - 1].end_key);
    if (start >= end) return;
    score_keys(count, head, page, end - start, queries, scores);
    for (int q = 0; q < count; q++)
        totals[q] = weigh(scores[q], keys_before(queries[q].first_key, start, end),
                          keys_before(queries[q].end_key, start, end), end - start, head->scale);
    sum_values(count, head, page, end - start, scores, sums);
}

static void attend(const key_head *head, size_t segment, const query *queries, size_t count,
                   softmax_total *totals, float *sums) {
#define TILE_OF(n) \
    if (n <= ATTENTION_QUERIES && count == n) attend_tile(n, head, segment, queries, totals, sums)
    TILE_OF(1); TILE_OF(2); TILE_OF(3); TILE_OF(4); TILE_OF(5); TILE_OF(6); TILE_OF(7); TILE_OF(8);
#undef TILE_OF
}

static void merge(const key_head *head, bool starts, softmax_total next, const float *next_sum,
                  softmax_total *total, float *sum) {
    if (starts) {
        *total = next;
        memcpy(sum, next_sum, head->size * sizeof *sum);
        return;
    }
    float top = MAX(total->largest_score, next.largest_score);
    vf kept = vf_exp(vf_set((total->largest_score - top) * head->scale));
    vf added = vf_exp(vf_set((next.largest_score - top) * head->scale));
    total->largest_score = top;
    total->weight = total->weight * vf_first(kept) + next.weight * vf_first(added);
    for (size_t d = 0; d < head->size; d += LANES)
        vf_store(sum + d, vf_fma(vf_load(next_sum + d), added, vf_mul(vf_load(sum + d), kept)));
}

static void normalize(const key_head *head, softmax_total total, const float *sink, float *sum) {
    if (sink) {
        float lead = *sink - total.largest_score * head->scale;
        total.weight += vf_first(vf_exp(vf_min(vf_set(lead), vf_set(60))));
    }
    /* Adding 0 clears the sign of a zero, the one bit that a hidden key could have touched. */
    vf scale = vf_set(1 / total.weight);
    for (size_t d = 0; d < head->size; d += LANES)
        vf_store(sum + d, vf_add(vf_mul(vf_load(sum + d), scale), vf_set(0)));
}
