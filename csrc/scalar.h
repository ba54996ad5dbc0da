/* Scalar arithmetic from IEEE's basic operations alone: libm differs between platforms. */
#ifndef FURCA_SCALAR_H
#define FURCA_SCALAR_H

#include <stdint.h>
#include <string.h>

#define LN_2 0.6931471805599453

static inline uint32_t float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float bits_float(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline float bf16_to_float(uint16_t x) { return bits_float((uint32_t)x << 16); }

static inline uint16_t float_to_bf16(float x) {
    uint32_t bits = float_bits(x);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Both half-precision conversions take finite values in range; callers saturate first. */
static inline float half_to_float(uint16_t x) {
    float magnitude = bits_float((uint32_t)(x & 0x7fff) << 13) * 0x1p112f;
    return x & 0x8000 ? -magnitude : magnitude;
}

static inline uint16_t float_to_half(float x) {
    uint32_t sign = float_bits(x) >> 16 & 0x8000, bits = float_bits(x) & 0x7fffffff;
    if (bits < float_bits(0x1p-14f)) /* Adding a half rounds to the subnormals' spacing. */
        return (uint16_t)(sign | (float_bits(bits_float(bits) + 0.5f) - float_bits(0.5f)));
    bits += 0xfff + (bits >> 13 & 1);
    return (uint16_t)(sign | ((bits >> 13) - (112u << 10)));
}

/* The natural logarithm of a positive, normal number, by the series of 2 atanh. */
static inline double exact_log(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    int exponent = (int)(bits >> 52 & 0x7ff) - 1023;
    bits = (bits & 0xfffffffffffffull) | 1023ull << 52;
    memcpy(&x, &bits, sizeof x);
    if (x > 1.4142135623730951) {
        x /= 2;
        exponent++;
    }
    double ratio = (x - 1) / (x + 1), sum = 0;
    for (int odd = 23; odd > 0; odd -= 2) sum = sum * ratio * ratio + 1.0 / odd;
    return exponent * LN_2 + 2 * ratio * sum;
}

/* Good to float precision for angles up to 2^31. */
static inline void exact_sincos(double angle, float *sine, float *cosine) {
    const double whole = 0x1.8p52;
    double quarters = (angle * 0.6366197723675814 + whole) - whole;
    /* pi/2 in two parts; the first is short enough that its product is exact. */
    double x = (angle - quarters * 0x1.921fbp0) - quarters * 3.139164786504813e-7;
    double s = 1, c = 1;
    for (int n = 12; n > 0; n -= 2) {
        s = 1 - s * x * x * (1.0 / (n * (n + 1)));
        c = 1 - c * x * x * (1.0 / (n * (n - 1)));
    }
    s *= x;
    int quadrant = quarters > -0x1p62 && quarters < 0x1p62 ? (int)((int64_t)quarters & 3) : 0;
    const double circle[4] = {s, c, -s, -c};
    *sine = (float)circle[quadrant];
    *cosine = (float)circle[(quadrant + 1) & 3];
}

#endif
