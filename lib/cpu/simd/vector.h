// Vectors of the instruction set being compiled for, and the few operations that C cannot spell.
#pragma once
#include "base/minifloat.h"
#include "cpu/simd.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline, unused))
#define EACH_LANE(lane) _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++)
#define UNROLLED _Pragma("GCC unroll 16")

#if defined(__AVX512VNNI__)
#include <immintrin.h>
enum { VECTOR_LANES = 16, TILE_VECTORS = 4 };
#elif defined(__AVX2__)
#include <immintrin.h>
enum { VECTOR_LANES = 8, TILE_VECTORS = 2 };
#else
enum { VECTOR_LANES = 4, TILE_VECTORS = 4 };
#endif

enum { VECTOR_BYTES = 4 * VECTOR_LANES, BLOCK_VECTORS = LANES / VECTOR_LANES };

#define VECTOR_OF(Type, bytes) Type __attribute__((vector_size(bytes), aligned(1), may_alias))
typedef VECTOR_OF(float, VECTOR_BYTES) Floats;
typedef VECTOR_OF(int32_t, VECTOR_BYTES) Ints;
typedef VECTOR_OF(uint32_t, VECTOR_BYTES) Words;
typedef VECTOR_OF(int16_t, VECTOR_BYTES) Shorts;
typedef VECTOR_OF(uint16_t, VECTOR_BYTES) UnsignedShorts;
typedef VECTOR_OF(int8_t, VECTOR_LANES) SignedBytes;
typedef VECTOR_OF(uint8_t, VECTOR_LANES) UnsignedBytes;

INLINE Words repeat_word(const char *address) {
    uint32_t word;
    memcpy(&word, address, sizeof word);
    return word + (Words){0};
}

// Each lane gains the products of the two pairs of signed 16-bit halves.
INLINE Words dot_pairs(Words sums, Words a, Words b) {
#if defined(__AVX512VNNI__)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
#elif defined(__AVX2__)
    return sums + (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
    return sums + (Words)(((Ints)(a << 16) >> 16) * ((Ints)(b << 16) >> 16)) +
           (Words)(((Ints)a >> 16) * ((Ints)b >> 16));
#endif
}

// Each lane gains the products of its four pairs of bytes, exactly.
INLINE Words dot_bytes(Words sums, Words unsigned_bytes, Words signed_bytes) {
#if defined(__AVX512VNNI__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes)); // the intrinsic copies `sums`
    return sums;
#else
    sums = dot_pairs(sums, unsigned_bytes & 0x00ff00ff, (Words)((Shorts)((UnsignedShorts)signed_bytes << 8) >> 8));
    return dot_pairs(sums, (Words)((UnsignedShorts)unsigned_bytes >> 8), (Words)((Shorts)signed_bytes >> 8));
#endif
}

INLINE Words widen_bytes(const char *from, bool is_signed) {
#if defined(__AVX512VNNI__)
    __m128i bytes = _mm_loadu_si128((const __m128i_u *)from);
    return (Words)(is_signed ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
#elif defined(__AVX2__)
    __m128i bytes = _mm_loadl_epi64((const __m128i_u *)from);
    return (Words)(is_signed ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#else
    return is_signed ? (Words) __builtin_convertvector(*(const SignedBytes *)from, Ints)
                     : __builtin_convertvector(*(const UnsignedBytes *)from, Words);
#endif
}

// Stores each lane's low byte.
INLINE void narrow_to_bytes(char *to, Words words) {
#if defined(__AVX2__) && !defined(__AVX512VNNI__)
    __m256i bytes = _mm256_shuffle_epi8((__m256i)words, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64((__m128i_u *)to,
                     _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
#else
    *(UnsignedBytes *)to = __builtin_convertvector(words, UnsignedBytes);
#endif
}

INLINE Floats widen_halves(const char *from) {
#if defined(__AVX512VNNI__)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)from));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)from));
#else
    Floats floats = {0};
    for (int lane = 0; lane < VECTOR_LANES; lane++)
        floats[lane] = minifloat_decode(((const uint16_t *)from)[lane], FORMAT_F16);
    return floats;
#endif
}

INLINE void narrow_to_halves(char *to, Floats floats) {
#if defined(__AVX512VNNI__)
    _mm256_storeu_si256((__m256i_u *)to, _mm512_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    _mm_storeu_si128((__m128i_u *)to, _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
#else
    for (int lane = 0; lane < VECTOR_LANES; lane++) ((uint16_t *)to)[lane] = minifloat_encode(floats[lane], FORMAT_F16);
#endif
}
