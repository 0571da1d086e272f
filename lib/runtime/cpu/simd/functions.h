// The float functions that networks lean on, for whole vectors. Each is within about two units in the last place, and
// the polynomials are minimax fits.
#pragma once
#include "runtime/cpu/simd/vector.h"

INLINE Floats polynomial(Floats x, const float *coefficients, int count) {
    Floats sum = repeat(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = sum * x + coefficients[i];
    return sum;
}

#define POLYNOMIAL(x, ...) polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

INLINE Floats size_of(Floats x) { return (Floats)((Words)x & 0x7fffffff); }
INLINE Floats with_sign_of(Floats x, Floats size) { return (Floats)((Words)size | ((Words)x & 0x80000000)); }

// For x from -104 to 89, as x = n ln 2 + r. Adding `rounder` rounds to an integer, and leaves it in the low bits.
INLINE Floats exp_within(Floats x) {
    const float rounder = 0x1.8p23F;
    Floats shifted = x * 1.44269504F + rounder, n = shifted - rounder;
    Floats r = x - n * 0.693359375F + n * 2.12194440e-4F;
    Floats power = POLYNOMIAL(r, 0.00139504706F, 0.00836888142F, 0.041666206F, 0.166665196F, 0.5F, 1, 1);
#if defined(__AVX512VNNI__)
    return _mm512_scalef_ps(power, n);
#else
    Ints whole = (Ints)((Words)shifted - float_to_bits(rounder)), half = whole >> 1; // 2^n may be no float
    return power * (Floats)((Words)(half + 127) << 23) * (Floats)((Words)(whole - half + 127) << 23);
#endif
}

INLINE Floats vector_exp(Floats x) { return exp_within(at_most(at_least(x, repeat(-104)), repeat(89))); }

INLINE Floats vector_erf(Floats x) {
    Floats size = at_most(size_of(x), repeat(4));
    Floats near = x * POLYNOMIAL(x * x, 0.00471992791F, -0.0267581549F, 0.112828381F, -0.376126081F, 1.12837911F);
    Floats log_tail = POLYNOMIAL(size, -1.28705778e-05F, 0.000337910402F, -0.00371245923F, 0.0239689928F, -0.106624961F,
                                 -0.634719193F, -1.12890506F, 6.20838618e-05F);
    return if_below(size, repeat(0.5F), near, with_sign_of(x, 1 - exp_within(log_tail)));
}

INLINE Floats vector_tanh(Floats x) {
    Floats size = at_most(size_of(x), repeat(10));
    Floats near = x * POLYNOMIAL(x * x, -0.00591061823F, 0.0208098069F, -0.053788133F, 0.13331978F, -0.333333015F, 1);
    return if_below(size, repeat(0.6F), near, with_sign_of(x, 1 - 2 / (exp_within(2 * size) + 1)));
}
