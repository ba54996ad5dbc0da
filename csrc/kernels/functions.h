/* Functions of vectors, built from the primitives. */

#define HALF_MAX 65504.0f

#ifndef PREFETCH_LOCALITY
#define PREFETCH_LOCALITY 2 /* the second-level cache */
#endif

INLINE void prefetch(const void *base, size_t offset) {
    /* As an integer, because the address may lie past the end of its object. */
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 0, PREFETCH_LOCALITY);
}

INLINE vf vf_clamp(vf x, float low, float high) {
    return vf_min(vf_max(x, vf_set(low)), vf_set(high));
}

/* To the nearest integer, ties to even, for magnitudes below 2^22. */
INLINE vf vf_round(vf x) { return vf_sub(vf_add(x, vf_set(0x1.8p23f)), vf_set(0x1.8p23f)); }

INLINE float vf_first(vf x) {
    float lanes[LANES];
    vf_store(lanes, x);
    return lanes[0];
}

/* e^x for x up to 87. It is 0 below -60, which keeps products clear of slow denormals. */
INLINE vf vf_exp(vf x) {
    /* This sum leaves round(x / ln 2) + 127 in its low bits: the exponent field of the power. */
    const vf shift = vf_set(0x1.8p23f + 127);
    vf shifted = vf_fma(x, vf_set(1.44269504f), shift), doublings = vf_sub(shifted, shift);
    vf rest = vf_fma(doublings, vf_set(-0x1.62e4p-1f), x);
    rest = vf_fma(doublings, vf_set(-1.42860682e-6f), rest);
    vf series = vf_fma(rest, vf_set(1.0f / 720), vf_set(1.0f / 120));
    series = vf_fma(series, rest, vf_set(1.0f / 24));
    series = vf_fma(series, rest, vf_set(1.0f / 6));
    series = vf_fma(series, rest, vf_set(0.5f));
    series = vf_fma(series, rest, vf_set(1));
    series = vf_fma(series, rest, vf_set(1));
    return vf_if_less(x, vf_set(-60), vf_set(0), vf_mul(series, vf_low_bits_as_exponent(shifted)));
}

/* The last few logits, padded with ones that count for nothing. */
static vf load_tail(const float *logits, size_t count) {
    float lanes[LANES];
    for (size_t i = 0; i < LANES; i++) lanes[i] = i < count ? logits[i] : -INFINITY;
    return vf_load(lanes);
}

/* Passes over NaN, which once in `best` would hide the rest of its lane. */
static float largest(const float *logits, size_t count) {
    size_t whole = count - count % LANES;
    vf best = vf_set(-INFINITY);
    if (whole < count) best = vf_max(load_tail(logits + whole, count - whole), best);
    for (size_t i = 0; i < whole; i += LANES) best = vf_max(vf_load(logits + i), best);
    return vf_largest(best);
}

static float exponentiate(const float *logits, size_t count, float top, float scale, float *terms) {
    size_t whole = count - count % LANES;
    vf sum = vf_set(0);
    for (size_t i = 0; i < whole; i += LANES) {
        vf term = vf_exp(vf_mul(vf_sub(vf_load(logits + i), vf_set(top)), vf_set(scale)));
        sum = vf_add(sum, term);
        if (terms) vf_store(terms + i, term);
    }
    if (whole < count) {
        vf tail = load_tail(logits + whole, count - whole);
        vf term = vf_exp(vf_mul(vf_sub(tail, vf_set(top)), vf_set(scale)));
        sum = vf_add(sum, term);
        float lanes[LANES];
        vf_store(lanes, term);
        if (terms) memcpy(terms + whole, lanes, (count - whole) * sizeof(float));
    }
    return vf_sum(sum);
}
