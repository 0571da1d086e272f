// The loops that bodies are made of: scalar operations, conversions and folds.
#pragma once
#include "runtime/cpu/simd/vector.h"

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
#if __GLIBC_PREREQ(2, 35)
#pragma omp declare simd notinbranch
float expm1f(float);
#pragma omp declare simd notinbranch
float log1pf(float);
#endif
#endif

// Runs `statement` on each block, with `to` and `from[3]` at its addresses.
#define BLOCK_LOOP(name, statement)                                                                                    \
    static void name(const View *out, const View *first, const View *second, const View *third, int rows,              \
                     int blocks) {                                                                                     \
        const View result = *out, x = *first, y = *second, z = *third;                                                 \
        for (ptrdiff_t row = 0; row < rows; row++) {                                                                   \
            char *to = result.data + row * result.row_step;                                                            \
            const char *from[] = {x.data + row * x.row_step, y.data + row * y.row_step, z.data + row * z.row_step};    \
            for (int block = 0; block < blocks; block++) {                                                             \
                statement;                                                                                             \
                to += result.block_step, from[0] += x.block_step, from[1] += y.block_step, from[2] += z.block_step;    \
            }                                                                                                          \
        }                                                                                                              \
    }

// `a` is a First, and `b` and `c` are of type T, whose unsigned twin is U.
#define LANE_LOOP(name, Out, First, Type, Unsigned, expression)                                                        \
    INLINE Out name##_lane(First a, __attribute__((unused)) Type b, __attribute__((unused)) Type c) {                  \
        typedef Type T __attribute__((unused));                                                                        \
        typedef Unsigned U __attribute__((unused));                                                                    \
        return (void)a, (Out)(expression);                                                                             \
    }                                                                                                                  \
    INLINE void name##_block(Out *to, const First *a, const Type *b, const Type *c) {                                  \
        EACH_LANE(lane) to[lane] = name##_lane(a[lane], b[lane], c[lane]);                                             \
    }                                                                                                                  \
    BLOCK_LOOP(name, name##_block((Out *)to, (const First *)from[0], (const Type *)from[1], (const Type *)from[2]))

#define UNARY_LOOP(name, Out, In, expression) LANE_LOOP(name, Out, In, In, In, expression)

#define FLOAT_CLASSES(X, ...) X(F32, float, uint32_t, __VA_ARGS__) X(F64, double, uint64_t, __VA_ARGS__)
#define INTEGER_CLASSES(X, ...)                                                                                        \
    X(I32, int32_t, uint32_t, __VA_ARGS__)                                                                             \
    X(I64, int64_t, uint64_t, __VA_ARGS__) X(U64, uint64_t, uint64_t, __VA_ARGS__)
#define CLASSES(X, ...) FLOAT_CLASSES(X, __VA_ARGS__) INTEGER_CLASSES(X, __VA_ARGS__)

#define NONE 0
#define BOOL_IF(condition, Type) __typeof__(__builtin_choose_expr(condition, (int32_t)0, (Type)0))
#define SCALAR_LOOP(CLASS, Type, Unsigned, NAME, expression)                                                           \
    LANE_LOOP(scalar_##NAME##_##CLASS,                                                                                 \
              BOOL_IF(SCALAR_##NAME >= SCALAR_EQUAL && SCALAR_##NAME <= SCALAR_AT_MOST, Type),                         \
              BOOL_IF(SCALAR_##NAME == SCALAR_WHERE, Type), Type, Unsigned, expression)
#define SCALAR_LOOPS(NAME, arity, real, integer)                                                                       \
    FLOAT_CLASSES(SCALAR_LOOP, NAME, real) INTEGER_CLASSES(SCALAR_LOOP, NAME, integer)
SCALAR_OPERATIONS(SCALAR_LOOPS) // NOLINT(misc-redundant-expression)

#define TRUNCATED(Type, limit, lowest, highest)                                                                        \
    a != a ? 0 : a >= (limit) ? (highest) : a <= (T)(lowest) ? (lowest) : (Type)a
#define FLOAT_TO_INTEGERS(CLASS, Type, Unsigned, ...)                                                                  \
    UNARY_LOOP(convert_##CLASS##_I32, int32_t, Type, TRUNCATED(int32_t, 0x1p31f, INT32_MIN, INT32_MAX))                \
    UNARY_LOOP(convert_##CLASS##_I64, int64_t, Type, TRUNCATED(int64_t, 0x1p63f, INT64_MIN, INT64_MAX))                \
    UNARY_LOOP(convert_##CLASS##_U64, uint64_t, Type, TRUNCATED(uint64_t, 0x1p64f, 0, UINT64_MAX))
#define CONVERT_LOOP(CLASS, Type, Unsigned, TO, Out) UNARY_LOOP(convert_##CLASS##_##TO, Out, Type, a)
FLOAT_CLASSES(FLOAT_TO_INTEGERS, )
CLASSES(CONVERT_LOOP, F32, float)
CLASSES(CONVERT_LOOP, F64, double)
INTEGER_CLASSES(CONVERT_LOOP, I32, int32_t)
INTEGER_CLASSES(CONVERT_LOOP, I64, int64_t)
INTEGER_CLASSES(CONVERT_LOOP, U64, uint64_t)

LANE_LOOP(multiply_add_loop, int64_t, uint64_t, uint64_t, uint64_t, a *b + c)

// Doubles divide many times faster than integers, and their floor is exact for small operands.
INLINE void floor_divide_block(int64_t *to, const int64_t *a, const int64_t *b) {
    uint64_t spread = 0;
    for (int lane = 0; lane < LANES; lane++) spread |= ((uint64_t)a[lane] + (1ull << 49)) | ((uint64_t)b[lane] - 1);
    if (spread >> 50 == 0) {
        EACH_LANE(lane) to[lane] = (int64_t)floor((double)a[lane] / (double)b[lane]);
        return;
    }
    for (int lane = 0; lane < LANES; lane++) {
        int64_t remainder = scalar_REM_I64_lane(a[lane], b[lane], 0);
        to[lane] = scalar_DIV_I64_lane(a[lane], b[lane], 0) - (remainder && (remainder < 0) != (b[lane] < 0));
    }
}

BLOCK_LOOP(floor_divide_loop, floor_divide_block((int64_t *)to, (const int64_t *)from[0], (const int64_t *)from[1]))

#define VECTOR_LOOP(name, statement)                                                                                   \
    BLOCK_LOOP(name, UNROLLED for (int at = 0; at < LANES; at += VECTOR_LANES) statement)
VECTOR_LOOP(decode_I8, *(Words *)(to + 4 * at) = widen_bytes(from[0] + at, true))
VECTOR_LOOP(decode_U8, *(Words *)(to + 4 * at) = widen_bytes(from[0] + at, false))
VECTOR_LOOP(decode_BOOL, *(Ints *)(to + 4 * at) = -(widen_bytes(from[0] + at, false) != 0))
VECTOR_LOOP(decode_F16, *(Floats *)(to + 4 * at) = widen_halves(from[0] + 2 * at))
VECTOR_LOOP(encode_byte, narrow_to_bytes(to + at, *(const Words *)(from[0] + 4 * at)))
VECTOR_LOOP(encode_F16, narrow_to_halves(to + 2 * at, *(const Floats *)(from[0] + 4 * at)))
UNARY_LOOP(widen_U8, int16_t, uint8_t, a)
UNARY_LOOP(widen_I8, int16_t, int8_t, a)
UNARY_LOOP(decode_I16, int32_t, int16_t, a)
UNARY_LOOP(decode_U16, int32_t, uint16_t, a)
UNARY_LOOP(decode_U32, int64_t, uint32_t, a)
UNARY_LOOP(decode_BF16, float, uint16_t, minifloat_decode(a, FORMAT_BF16))
UNARY_LOOP(encode_short, uint16_t, uint32_t, a)
UNARY_LOOP(encode_BF16, uint16_t, float, minifloat_encode(a, FORMAT_BF16))

// Floats of one byte go through 32-bit codes, which keeps the vectors full.
#define BYTE_FLOAT_LOOPS(NAME, decoded, encoded)                                                                       \
    INLINE void decode_##NAME##_block(float *to, const char *from) {                                                   \
        uint32_t codes[LANES];                                                                                         \
        for (int at = 0; at < LANES; at += VECTOR_LANES) *(Words *)(codes + at) = widen_bytes(from + at, false);       \
        EACH_LANE(lane) to[lane] = decoded;                                                                            \
    }                                                                                                                  \
    INLINE void encode_##NAME##_block(char *to, const float *reals) {                                                  \
        uint32_t codes[LANES];                                                                                         \
        EACH_LANE(lane) codes[lane] = encoded;                                                                         \
        for (int at = 0; at < LANES; at += VECTOR_LANES) narrow_to_bytes(to + at, *(Words *)(codes + at));             \
    }                                                                                                                  \
    BLOCK_LOOP(decode_##NAME, decode_##NAME##_block((float *)to, from[0]))                                             \
    BLOCK_LOOP(encode_##NAME, encode_##NAME##_block(to, (const float *)from[0]))
#define MINIFLOAT_LOOPS(NAME)                                                                                          \
    BYTE_FLOAT_LOOPS(NAME, minifloat_decode(codes[lane], FORMAT_##NAME), minifloat_encode(reals[lane], FORMAT_##NAME))
#define BYTE_MINIFLOATS(X) X(F8E4M3) X(F8E4M3FNUZ) X(F8E5M2) X(F8E5M2FNUZ) X(F4E2M1)
BYTE_MINIFLOATS(MINIFLOAT_LOOPS)
BYTE_FLOAT_LOOPS(F8E8M0, exponent_decode(codes[lane]), exponent_encode(reals[lane]))

// The order is fixed: lane by lane, then a tree over the lanes, then the last few.
#define FOLD_LOOP(CLASS, Type, Unsigned, NAME)                                                                         \
    static void fold_##NAME##_##CLASS(void *totals, const View *rows, int row_count, int width) {                      \
        for (ptrdiff_t row = 0; row < row_count; row++) {                                                              \
            const char *from = rows->data + row * rows->row_step;                                                      \
            Type total = ((Type *)totals)[row], lanes[LANES];                                                          \
            if (width >= LANES) {                                                                                      \
                EACH_LANE(lane) lanes[lane] = ((const Type *)from)[lane];                                              \
                from += rows->block_step;                                                                              \
                for (int block = 1; block < width / LANES; block++, from += rows->block_step)                          \
                    scalar_##NAME##_##CLASS##_block(lanes, lanes, (const Type *)from, lanes);                          \
                UNROLLED for (int half = LANES / 2; half; half /= 2)                                                   \
                    _Pragma("omp simd") for (int i = 0; i < half; i++) lanes[i] =                                      \
                        scalar_##NAME##_##CLASS##_lane(lanes[i], lanes[i + half], 0);                                  \
                total = scalar_##NAME##_##CLASS##_lane(total, lanes[0], 0);                                            \
            }                                                                                                          \
            for (int i = 0; i < width % LANES; i++)                                                                    \
                total = scalar_##NAME##_##CLASS##_lane(total, ((const Type *)from)[i], 0);                             \
            ((Type *)totals)[row] = total;                                                                             \
        }                                                                                                              \
    }
#define OTHER_CLASSES(X, ...) X(F64, double, uint64_t, __VA_ARGS__) INTEGER_CLASSES(X, __VA_ARGS__)
OTHER_CLASSES(FOLD_LOOP, ADD) // rows.h has these three for F32
OTHER_CLASSES(FOLD_LOOP, MIN)
OTHER_CLASSES(FOLD_LOOP, MAX)
CLASSES(FOLD_LOOP, MUL)
