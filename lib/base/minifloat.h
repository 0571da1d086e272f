// Conversions between float and the float formats of 16 bits or fewer. Compiled both as C and, by NVRTC, as CUDA, so
// it includes nothing. With a constant format each function reduces to a few instructions.
#pragma once

#ifdef __CUDACC__
#define SHARED_FUNCTION static __device__ __forceinline__
#else
#define SHARED_FUNCTION static inline __attribute__((always_inline, unused))
#endif

// A format is: exponent bits, mantissa bits, bias, and how it spends its special codes.
enum MinifloatKind {
    MINI_IEEE,     // infinities and NaNs
    MINI_FINITE,   // no infinity; all ones is NaN
    MINI_UNSIGNED, // no infinity; minus zero's code is NaN
    MINI_ALL_REAL, // every code is a number
};
#define FORMAT_F16 5, 10, 15, MINI_IEEE
#define FORMAT_BF16 8, 7, 127, MINI_IEEE
#define FORMAT_F8E4M3 4, 3, 7, MINI_FINITE
#define FORMAT_F8E4M3FNUZ 4, 3, 8, MINI_UNSIGNED
#define FORMAT_F8E5M2 5, 2, 15, MINI_IEEE
#define FORMAT_F8E5M2FNUZ 5, 2, 16, MINI_UNSIGNED
#define FORMAT_F4E2M1 2, 1, 1, MINI_ALL_REAL

union FloatBits {
    float real;
    unsigned bits;
};

SHARED_FUNCTION unsigned float_to_bits(float real) {
    union FloatBits both;
    both.real = real;
    return both.bits;
}

SHARED_FUNCTION float float_from_bits(unsigned bits) {
    union FloatBits both;
    both.bits = bits;
    return both.real;
}

SHARED_FUNCTION float minifloat_decode(unsigned code, int exponent, int mantissa, int bias, int kind) {
    unsigned sign = 1u << (exponent + mantissa), magnitude = code & (sign - 1), top = sign - (1u << mantissa);
    if (exponent == 8) return float_from_bits(code << 16);
    unsigned bits = (magnitude << (23 - mantissa)) + ((127u - bias) << 23);
    if (magnitude >> mantissa == 0)
        bits = float_to_bits((float)(int)magnitude * float_from_bits((128u - bias - mantissa) << 23));
    if (kind == MINI_IEEE && magnitude >= top) bits = magnitude == top ? 0x7f800000 : 0x7fc00000;
    if ((kind == MINI_FINITE && magnitude == sign - 1) || (kind == MINI_UNSIGNED && code == sign)) bits = 0x7fc00000;
    return float_from_bits(bits | (code & sign ? 0x80000000 : 0));
}

// Rounds to nearest even. What is too large becomes infinity, else NaN, else the largest number.
SHARED_FUNCTION unsigned minifloat_encode(float real, int exponent, int mantissa, int bias, int kind) {
    unsigned bits = float_to_bits(real) & 0x7fffffff, sign = 1u << (exponent + mantissa), shift = 23 - mantissa;
    unsigned code = (bits - ((127u - bias) << 23) + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
    if (exponent < 8 && bits < (128u - bias) << 23) { // subnormal: adding a power of two does the rounding
        unsigned anchor = (128u - bias + shift) << 23;
        code = float_to_bits(float_from_bits(bits) + float_from_bits(anchor)) - anchor;
    }
    unsigned overflow = kind == MINI_IEEE ? sign - (1u << mantissa) : kind == MINI_UNSIGNED ? sign : sign - 1;
    if (code > overflow) code = overflow;
    if (kind == MINI_IEEE && bits > 0x7f800000) code |= 1u << (mantissa - 1);
    if (kind == MINI_UNSIGNED && code == 0) return 0;
    return code | (float_to_bits(real) >> 31 ? sign : 0);
}

// F8E8M0 is a bare exponent. Encoding keeps a float's own, so the caller rounds to a power of two first.
SHARED_FUNCTION float exponent_decode(unsigned code) {
    return float_from_bits(code == 255 ? 0x7fc00000 : code == 0 ? 0x00400000 : code << 23);
}

SHARED_FUNCTION unsigned exponent_encode(float real) { return float_to_bits(real) >> 23 & 255; }
