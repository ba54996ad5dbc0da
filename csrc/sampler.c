/* Probabilities become integers, so their sums are exact in any order. The filters then keep the
 * best tokens (ties by lowest id), and the draw walks what is left in id order. */
#include "sampler.h"

#include <math.h>
#include <stdlib.h>

#include "float_mode.h"
#include "scalar.h"

#define BEST_WEIGHT 0x1p40f

enum { BINS = 256, BINS_PER_NAT = 8 };

typedef struct {
    uint64_t weight;
    float logit;
    int32_t id;
} candidate;

typedef struct {
    candidate *all, *spare;
    size_t count;
    uint64_t weight;
    float best_logit, scale;
} field;

static bool outranks(const candidate *a, const candidate *b) {
    return a->logit > b->logit || (a->logit == b->logit && a->id < b->id);
}

static int by_rank(const void *a, const void *b) { return outranks(b, a) - outranks(a, b); }

static size_t bin_of(const field *f, const candidate *c) {
    float distance = (f->best_logit - c->logit) * f->scale * BINS_PER_NAT;
    return distance < BINS - 1 ? (size_t)(int)distance : BINS - 1;
}

/* Keeps those that rank no lower than `last` and weigh at least `least_weight`. */
static void keep(field *f, candidate last, uint64_t least_weight) {
    size_t kept = 0;
    f->weight = 0;
    for (size_t i = 0; i < f->count; i++) {
        if (outranks(&last, &f->all[i]) || f->all[i].weight < least_weight) continue;
        f->weight += f->all[i].weight;
        f->all[kept++] = f->all[i];
    }
    f->count = kept;
}

/* Keeps the fewest of the best that reach either limit. Sorts only the bin where they do. */
static void keep_best(field *f, size_t count_limit, uint64_t weight_limit) {
    size_t counts[BINS] = {0}, count = 0, bin = 0, members = 0, last = 0;
    uint64_t weights[BINS] = {0}, weight = 0;
    for (size_t i = 0; i < f->count; i++) {
        size_t b = bin_of(f, &f->all[i]);
        counts[b]++;
        weights[b] += f->all[i].weight;
    }
    for (; count + counts[bin] < count_limit && weight + weights[bin] < weight_limit; bin++) {
        count += counts[bin];
        weight += weights[bin];
    }
    for (size_t i = 0; i < f->count; i++)
        if (bin_of(f, &f->all[i]) == bin) f->spare[members++] = f->all[i];
    qsort(f->spare, members, sizeof *f->spare, by_rank);
    while (++count < count_limit && (weight += f->spare[last].weight) < weight_limit) last++;
    keep(f, f->spare[last], 0);
}

/* The best token always stays. */
static void keep_heavier(field *f, double least_weight) {
    candidate lowest = {0, -INFINITY, INT32_MAX};
    keep(f, lowest, (uint64_t)MIN(least_weight, (double)BEST_WEIGHT));
}

static void apply_filters(const kernels *set, field *f, const draw_request *request) {
    if (request->top_k > 0 && (size_t)request->top_k < f->count)
        keep_best(f, (size_t)request->top_k, UINT64_MAX);
    if (request->top_p >= 0 && request->top_p < 1) {
        uint64_t share = (uint64_t)(request->top_p * (double)f->weight);
        keep_best(f, SIZE_MAX, MIN(MAX(share, 1), f->weight));
    }
    if (request->min_p > 0) keep_heavier(f, request->min_p * BEST_WEIGHT);
    if (request->max_surprise < INFINITY) {
        float bits = (float)-MIN(MAX(request->max_surprise, 0), 100);
        keep_heavier(f, (double)f->weight * set->exponentiate(&bits, 1, 0, (float)LN_2, NULL));
    }
}

static draw_result draw_from(const field *f, uint64_t random) {
    uint64_t point = (uint64_t)((unsigned __int128)random * f->weight >> 64);
    const candidate *c = f->all;
    for (; point >= c->weight; c++) point -= c->weight;
    return (draw_result){c->id, exact_log((double)f->weight / (double)c->weight) / LN_2};
}

static draw_result draw(const kernels *set, const float *logits, size_t count,
                        const draw_request *request) {
    draw_result result = {-1, 0};
    field f = {.best_logit = set->largest(logits, count)};
    if (!isfinite(f.best_logit)) return result;
    if (!(request->temperature > 0)) {
        while (logits[++result.token] != f.best_logit) {}
        return result;
    }
    f.scale = (float)(1 / MIN(MAX(request->temperature, 1e-30), 1e30));
    f.all = malloc(2 * count * sizeof *f.all);
    if (!f.all) return result;
    f.spare = f.all + count;
    float *terms = (float *)f.spare;
    set->exponentiate(logits, count, f.best_logit, f.scale, terms);
    size_t kept = 0;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        /* No branch on the weight, which would be unpredictable. NaN weighs nothing. */
        uint64_t weight = (uint64_t)(int64_t)(MAX(terms[i], 0) * BEST_WEIGHT);
        f.all[kept] = (candidate){weight, logits[i], (int32_t)i};
        kept += weight > 0;
        total += weight;
    }
    f.count = kept;
    f.weight = total;
    apply_filters(set, &f, request);
    result = draw_from(&f, request->random);
    free(f.all);
    return result;
}

draw_result draw_token(const kernels *set, const float *logits, size_t count,
                       const draw_request *request) {
    fenv_t mode = float_mode_enter();
    draw_result result = draw(set, logits, count, request);
    float_mode_leave(&mode);
    return result;
}

double log_normalizer(const kernels *set, const float *logits, size_t count) {
    fenv_t mode = float_mode_enter();
    float top = set->largest(logits, count);
    float sum = set->exponentiate(logits, count, top, 1, NULL);
    volatile double result = isfinite(sum) ? top + exact_log(sum) : NAN;
    float_mode_leave(&mode);
    return result;
}
