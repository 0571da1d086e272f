// The float functions that networks lean on, free of branches so that loops over them vectorize. Each is within about
// two units in the last place, and its polynomials are minimax fits.
#pragma once
#include "cpu/simd/vector.h"

#include <tgmath.h>

#ifdef __x86_64__ // glibc's libmvec has vector forms of these, which <math.h> declares only under -ffast-math
#pragma omp declare simd notinbranch
float logf(float);
#pragma omp declare simd notinbranch
float sinf(float);
#pragma omp declare simd notinbranch
float cosf(float);
#pragma omp declare simd notinbranch
float powf(float, float);
#endif

INLINE float polynomial(float x, const float *coefficients, int count) {
    float sum = coefficients[0];
    UNROLLED for (int i = 1; i < count; i++) sum = sum * x + coefficients[i];
    return sum;
}

#define POLYNOMIAL(x, ...) polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

// For x from -87 to 88, or with `spare` taken off the exponent, as much more. x = n ln 2 + r, and adding `rounder`
// leaves n in the low bits.
INLINE float exp_in_range(float x, unsigned spare) {
    const float rounder = 0x1.8p23f;
    float shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float power = POLYNOMIAL(r, 0.00139504706f, 0.00836888142f, 0.041666206f, 0.166665196f, 0.5f, 1, 1);
    return power * float_from_bits((float_to_bits(shifted) + 127 - spare) << 23);
}

INLINE float exp_float(float x) {
    float low = x < -104 ? -104 : x, clamped = low > 89 ? 89 : low;
    return exp_in_range(clamped, x < 0 ? -32u : 32u) * (x < 0 ? 0x1p-32f : 0x1p32f);
}

INLINE float erf_float(float x) {
    float size = fabsf(x) > 4 ? 4 : fabsf(x);
    float near = x * POLYNOMIAL(x * x, 0.00471992791f, -0.0267581549f, 0.112828381f, -0.376126081f, 1.12837911f);
    float log_tail = POLYNOMIAL(size, -1.28705778e-05f, 0.000337910402f, -0.00371245923f, 0.0239689928f, -0.106624961f,
                                -0.634719193f, -1.12890506f, 6.20838618e-05f);
    return size < 0.5f ? near : copysignf(1 - exp_in_range(log_tail, 0), x);
}

INLINE float tanh_float(float x) {
    float size = fabsf(x) > 10 ? 10 : fabsf(x);
    float near = x * POLYNOMIAL(x * x, -0.00591061823f, 0.0208098069f, -0.053788133f, 0.13331978f, -0.333333015f, 1);
    return size < 0.6f ? near : copysignf(1 - 2 / (exp_in_range(2 * size, 0) + 1), x);
}

#undef exp
#undef erf
#undef tanh
#define exp(x) _Generic(x, float : exp_float, default : exp)(x)
#define erf(x) _Generic(x, float : erf_float, default : erf)(x)
#define tanh(x) _Generic(x, float : tanh_float, default : tanh)(x)
