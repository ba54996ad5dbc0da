/* Kernels over one row. Sizes are multiples of BLOCK. */

static void rms_norm(const float *input, const float *gain, size_t size, float epsilon,
                     float *out) {
    vf squares = vf_set(0);
    for (size_t i = 0; i < size; i += LANES) {
        vf x = vf_load(input + i);
        squares = vf_fma(x, x, squares);
    }
    vf scale = vf_set(1 / sqrtf(vf_sum(squares) / (float)size + epsilon));
    for (size_t i = 0; i < size; i += LANES)
        vf_store(out + i, vf_mul(vf_mul(vf_load(input + i), scale), vf_load(gain + i)));
}

/* Turns each pair (i, i + size/2) by its angle. The table holds the cosines, then the sines. */
static void rotate(const float *input, const float *cos_sin, size_t size, float *out) {
    size_t half = size / 2;
    for (size_t i = 0; i < half; i += LANES) {
        vf x = vf_load(input + i), y = vf_load(input + half + i);
        vf cosine = vf_load(cos_sin + i), sine = vf_load(cos_sin + half + i);
        vf_store(out + i, vf_sub(vf_mul(x, cosine), vf_mul(y, sine)));
        vf_store(out + half + i, vf_add(vf_mul(y, cosine), vf_mul(x, sine)));
    }
}

static void add(const float *left, const float *right, size_t size, float *out) {
    for (size_t i = 0; i < size; i += LANES)
        vf_store(out + i, vf_add(vf_load(left + i), vf_load(right + i)));
}
