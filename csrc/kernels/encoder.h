/* The kernels that encoders add. Sizes are multiples of BLOCK. */

static void layer_norm(const float *input, const float *gain, const float *bias, size_t size,
                       float epsilon, float *out) {
    vf sum = vf_set(0), squares = vf_set(0);
    for (size_t i = 0; i < size; i += LANES) sum = vf_add(sum, vf_load(input + i));
    vf mean = vf_set(vf_sum(sum) / (float)size);
    for (size_t i = 0; i < size; i += LANES) {
        vf x = vf_sub(vf_load(input + i), mean);
        squares = vf_fma(x, x, squares);
    }
    vf scale = vf_set(1 / sqrtf(vf_sum(squares) / (float)size + epsilon));
    for (size_t i = 0; i < size; i += LANES) {
        vf x = vf_mul(vf_sub(vf_load(input + i), mean), scale);
        vf_store(out + i, vf_fma(x, vf_load(gain + i), vf_load(bias + i)));
    }
}

/* x times the normal distribution's share below x. The tail beyond |x| is Abramowitz and Stegun's
 * formula 26.2.17, which is within 7.5e-8. */
static void gelu(const float *input, size_t size, float *out) {
    for (size_t i = 0; i < size; i += LANES) {
        vf x = vf_load(input + i), distance = vf_min(vf_abs(x), vf_set(16));
        vf t = vf_div(vf_set(1), vf_fma(distance, vf_set(0.2316419f), vf_set(1)));
        vf series = vf_fma(t, vf_set(1.330274429f), vf_set(-1.821255978f));
        series = vf_fma(series, t, vf_set(1.781477937f));
        series = vf_fma(series, t, vf_set(-0.356563782f));
        series = vf_fma(series, t, vf_set(0.319381530f));
        vf bell = vf_exp(vf_mul(vf_mul(distance, distance), vf_set(-0.5f)));
        vf tail = vf_mul(vf_mul(series, t), vf_mul(bell, vf_set(0.39894228f)));
        vf_store(out + i, vf_mul(x, vf_if_less(x, vf_set(0), tail, vf_sub(vf_set(1), tail))));
    }
}

/* (1 + tanh u) / 2 is the logistic function of 2u. */
INLINE vf vf_gelu_tanh(vf x) {
    vf slope = vf_fma(vf_mul(x, x), vf_set(-0.0713548163f), vf_set(-1.59576912f));
    return vf_div(x, vf_add(vf_exp(vf_min(vf_mul(x, slope), vf_set(60))), vf_set(1)));
}

static void gelu_tanh(const float *input, size_t size, float *out) {
    for (size_t i = 0; i < size; i += LANES) vf_store(out + i, vf_gelu_tanh(vf_load(input + i)));
}

/* A lane is a dimension, and rows fold in order. */
static void pool_rows(pooling mode, const float *input, size_t rows, size_t size, float *out) {
    if (mode == POOL_LAST) input += (rows - 1) * size;
    if (mode == POOL_FIRST || mode == POOL_LAST) rows = 1;
    float divisor = mode == POOL_MAX ? 1 : (float)rows;
    if (mode == POOL_ROOT_MEAN) divisor = sqrtf(divisor);
    for (size_t i = 0; i < size; i += LANES) {
        vf total = vf_load(input + i);
        for (size_t row = 1; row < rows; row++) {
            vf x = vf_load(input + row * size + i);
            total = mode == POOL_MAX ? vf_max(x, total) : vf_add(total, x);
        }
        vf_store(out + i, vf_div(total, vf_set(divisor)));
    }
}

static void unit_length(const float *input, size_t size, float shortest, float *out) {
    vf squares = vf_set(0);
    for (size_t i = 0; i < size; i += LANES) {
        vf x = vf_load(input + i);
        squares = vf_fma(x, x, squares);
    }
    vf length = vf_max(vf_set(shortest), vf_set(sqrtf(vf_sum(squares))));
    for (size_t i = 0; i < size; i += LANES) vf_store(out + i, vf_div(vf_load(input + i), length));
}
