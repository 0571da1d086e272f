// Vectors of the instruction set being compiled for, and the few operations that C cannot spell.
#pragma once
#include "base/arena.h"
#include "base/minifloat.h"
#include "runtime/cpu/simd.h"

#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define EACH_LANE(lane) _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++)
#define UNROLLED _Pragma("GCC unroll 16")

#if defined(__AVX512VNNI__)
enum { VECTOR_LANES = 16, TILE_VECTORS = 4 };
#elif defined(__AVX2__)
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
typedef VECTOR_OF(uint64_t, VECTOR_BYTES) Longs;
typedef VECTOR_OF(int8_t, VECTOR_LANES) SignedBytes;
typedef VECTOR_OF(uint8_t, VECTOR_LANES) UnsignedBytes;

INLINE Floats repeat(float number) { return number - (Floats){0}; }

INLINE Ints lane_numbers(void) {
    static const int32_t numbers[LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const Ints *)numbers;
}

// if_below is a < b ? then : otherwise, and unless_nan is x == x ? then : otherwise. at_least and at_most give x where
// either is NaN. load_part and copy_part move fewer bytes than a vector has.
#if defined(__AVX512VNNI__)
INLINE Floats if_below(Floats a, Floats b, Floats then, Floats otherwise) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then);
}
INLINE Floats unless_nan(Floats x, Floats then, Floats otherwise) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, x, _CMP_ORD_Q), otherwise, then);
}
INLINE Floats at_least(Floats x, Floats low) { return _mm512_max_ps(low, x); }
INLINE Floats at_most(Floats x, Floats high) { return _mm512_min_ps(high, x); }
INLINE Words load_part(const char *from, size_t bytes) {
    return (Words)_mm512_maskz_loadu_epi8(((__mmask64)1 << bytes) - 1, from);
}
INLINE void copy_part(char *to, const char *from, size_t bytes) {
    __mmask64 mask = ((__mmask64)1 << bytes) - 1;
    _mm512_mask_storeu_epi8(to, mask, _mm512_maskz_loadu_epi8(mask, from));
}
#else
INLINE Floats blend(Ints mask, Floats then, Floats otherwise) {
    return (Floats)((mask & (Ints)then) | (~mask & (Ints)otherwise));
}
INLINE Floats if_below(Floats a, Floats b, Floats then, Floats otherwise) { return blend(a < b, then, otherwise); }
INLINE Floats unless_nan(Floats x, Floats then, Floats otherwise) {
    return blend(x == x, then, otherwise); // NOLINT(misc-redundant-expression)
}
INLINE void copy_part(char *to, const char *from, size_t bytes) { memcpy(to, from, bytes); }
INLINE Words load_part(const char *from, size_t bytes) {
    Words part = {0};
    memcpy(&part, from, bytes);
    return part;
}
#if defined(__AVX2__)
INLINE Floats at_least(Floats x, Floats low) { return _mm256_max_ps(low, x); }
INLINE Floats at_most(Floats x, Floats high) { return _mm256_min_ps(high, x); }
#else
INLINE Floats at_least(Floats x, Floats low) { return if_below(x, low, low, x); }
INLINE Floats at_most(Floats x, Floats high) { return if_below(high, x, high, x); }
#endif
#endif

INLINE Floats vector_max(Floats a, Floats b) { return unless_nan(b, at_least(a, b), b); }
INLINE Floats vector_min(Floats a, Floats b) { return unless_nan(b, at_most(a, b), b); }

// To nearest even, for numbers of at most 16 bits. NaN gives an integer whose low byte is 0.
INLINE Words rounded(Floats x) {
#if defined(__AVX512VNNI__)
    return (Words)_mm512_cvtps_epi32(x);
#elif defined(__AVX2__)
    return (Words)_mm256_cvtps_epi32(x);
#else
    return (Words)(unless_nan(x, x, repeat(0)) + 0x1.8p23F) - float_to_bits(0x1.8p23F); // left in the low bits
#endif
}

// The lanes of one half of `a` and of `b`, in turn.
INLINE Floats interleave(Floats a, Floats b, int half) {
    Ints lanes = lane_numbers() / 2 + half * VECTOR_LANES / 2;
#ifdef __clang__
    Floats mixed = {0};
    UNROLLED for (int lane = 0; lane < VECTOR_LANES; lane++) mixed[lane] = (lane % 2 ? b : a)[lanes[lane]];
    return mixed;
#else
    return __builtin_shuffle(a, b, lanes + lane_numbers() % 2 * VECTOR_LANES);
#endif
}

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
    Words products = (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    __asm__("vpaddd %1, %0, %0" : "+x"(sums) : "x"(products)); // in place, or a full tile spills
    return sums;
#elif defined(__SSE2__)
    return sums + (Words)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(__aarch64__)
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return sums + (Words)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b));
#else
    return sums + (Words)(((Ints)(a << 16) >> 16) * ((Ints)(b << 16) >> 16)) +
           (Words)(((Ints)a >> 16) * ((Ints)b >> 16));
#endif
}

#if defined(__AVX512VNNI__)
// Each lane gains the products of its four pairs of bytes, exactly.
INLINE Words dot_bytes(Words sums, Words unsigned_bytes, Words signed_bytes) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes)); // the intrinsic copies `sums`
    return sums;
}
#else
// The sums of each two neighbouring lanes: those of `a`, then those of `b`.
INLINE Words add_neighbours(Words a, Words b) {
#if defined(__AVX2__)
    return (Words)_mm256_permute4x64_epi64(_mm256_hadd_epi32((__m256i)a, (__m256i)b), 0xd8);
#else
    return (Words){a[0], a[2], b[0], b[2]} + (Words){a[1], a[3], b[1], b[3]};
#endif
}

INLINE Words bytes_to_shorts(const char *from, bool is_signed) {
#if defined(__AVX2__)
    __m128i bytes = _mm_loadu_si128((const __m128i_u *)from);
    return (Words)(is_signed ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes));
#else
    typedef VECTOR_OF(int8_t, VECTOR_BYTES / 2) Signed;
    typedef VECTOR_OF(uint8_t, VECTOR_BYTES / 2) Unsigned;
    return is_signed ? (Words) __builtin_convertvector(*(const Signed *)from, Shorts)
                     : (Words) __builtin_convertvector(*(const Unsigned *)from, Shorts);
#endif
}
#endif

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
#if defined(__AVX512VNNI__)
    __m128i bytes = _mm512_cvtepi32_epi8((__m512i)words);
    __asm__("" : "+v"(bytes)); // narrowing straight to memory is slow
    _mm_storeu_si128((__m128i_u *)to, bytes);
#elif defined(__AVX2__)
    __m256i bytes = _mm256_shuffle_epi8((__m256i)words, _mm256_set1_epi32(0x0c080400));
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 0, 0, 0, 0, 0, 0));
    _mm_storel_epi64((__m128i_u *)to, _mm256_castsi256_si128(bytes));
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
    uint16_t halves[VECTOR_LANES];
    memcpy(halves, from, sizeof halves);
    for (int lane = 0; lane < VECTOR_LANES; lane++) floats[lane] = minifloat_decode(halves[lane], FORMAT_F16);
    return floats;
#endif
}

#ifdef __F16C__
// An E4M3's bits are those of a half that is 256 times smaller. Only a NaN's carry into the exponent's top bit.
INLINE Floats widen_e4m3(const char *from) {
    typedef VECTOR_OF(uint16_t, VECTOR_BYTES / 2) Halves;
#if defined(__AVX512VNNI__)
    Halves bits = (Halves)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)from));
#else
    Halves bits = (Halves)_mm_cvtepi8_epi16(_mm_loadl_epi64((const __m128i_u *)from));
#endif
    bits = bits << 7 & 0xbf80;
    bits |= (bits + 0x80) & 0x4000;
    return widen_halves((const char *)&bits) * 256;
}
#endif

INLINE void narrow_to_halves(char *to, Floats floats) {
#if defined(__AVX512VNNI__)
    _mm256_storeu_si256((__m256i_u *)to, _mm512_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    _mm_storeu_si128((__m128i_u *)to, _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
#else
    for (int lane = 0; lane < VECTOR_LANES; lane++) ((uint16_t *)to)[lane] = minifloat_encode(floats[lane], FORMAT_F16);
#endif
}
