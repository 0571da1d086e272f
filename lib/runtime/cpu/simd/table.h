// Gathers the loops of the instruction set being compiled for into a Simd.
#pragma once
#include "runtime/cpu/simd/chain.h"
#include "runtime/cpu/simd/depthwise.h"
#include "runtime/cpu/simd/loops.h"
#include "runtime/cpu/simd/pool.h"
#include "runtime/cpu/simd/products.h"
#include "runtime/cpu/simd/rows.h"
#include "runtime/cpu/simd/scan_keys.h"

// clang-format off
#define SCALAR_ENTRY(CLASS, Type, Unsigned, NAME) [SCALAR_##NAME][CLASS_##CLASS] = scalar_##NAME##_##CLASS,
#define SCALAR_ENTRIES(NAME, arity, real, integer) CLASSES(SCALAR_ENTRY, NAME)
#define CONVERT_ENTRY(CLASS, Type, Unsigned, TO) [CLASS_##CLASS][CLASS_##TO] = convert_##CLASS##_##TO,
#define FOLD_ENTRY(CLASS, Type, Unsigned, NAME) [SCALAR_##NAME][CLASS_##CLASS] = fold_##NAME##_##CLASS,
#define POOL_ENTRY(OP, TYPE) [SCALAR_##OP][TYPE_##TYPE] = pool_##OP##_##TYPE,
#define DECODE_ENTRY(NAME) [TYPE_##NAME] = decode_##NAME,
#define ENCODE_ENTRY(NAME) [TYPE_##NAME] = encode_##NAME,
#define NARROW_FLOATS(X) BYTE_MINIFLOATS(X) X(F8E8M0) X(F16) X(BF16)

#define SIMD_TABLE(set_name) {                                                                                         \
    .name = (set_name),                                                                                                \
    .widens_rows = WIDENS_ROWS,                                                                                        \
    .scalar = {SCALAR_OPERATIONS(SCALAR_ENTRIES)},                                                                     \
    .convert = {CLASSES(CONVERT_ENTRY, F32) CLASSES(CONVERT_ENTRY, F64) CLASSES(CONVERT_ENTRY, I32)                    \
                CLASSES(CONVERT_ENTRY, I64) CLASSES(CONVERT_ENTRY, U64)},                                              \
    .decode = {NARROW_FLOATS(DECODE_ENTRY) [TYPE_BOOL] = decode_BOOL, [TYPE_U32] = decode_U32,                         \
               [TYPE_I16] = decode_I16, [TYPE_I8] = decode_I8, [TYPE_I4] = decode_I8, [TYPE_I2] = decode_I8,           \
               [TYPE_U16] = decode_U16, [TYPE_U8] = decode_U8, [TYPE_U4] = decode_U8, [TYPE_U2] = decode_U8},          \
    .encode = {NARROW_FLOATS(ENCODE_ENTRY) [TYPE_BOOL] = encode_byte, [TYPE_U32] = convert_I64_I32,                    \
               [TYPE_I16] = encode_short, [TYPE_I8] = encode_byte, [TYPE_I4] = encode_byte, [TYPE_I2] = encode_byte,   \
               [TYPE_U16] = encode_short, [TYPE_U8] = encode_byte, [TYPE_U4] = encode_byte, [TYPE_U2] = encode_byte},  \
    .widen = {widen_U8, widen_I8},                                                                                     \
    .pool = {POOLS(POOL_ENTRY)},                                                                                       \
    .chain = run_chain,                                                                                                \
    .copy_rows = copy_rows,                                                                                            \
    .transpose = transpose_words,                                                                                      \
    .multiply_add = multiply_add_loop,                                                                                 \
    .floor_divide = floor_divide_loop,                                                                                 \
    .fold = {CLASSES(FOLD_ENTRY, ADD) CLASSES(FOLD_ENTRY, MUL) CLASSES(FOLD_ENTRY, MIN) CLASSES(FOLD_ENTRY, MAX)},     \
    .multiply = {multiply_F32, multiply_F64, multiply_32_bits, multiply_64_bits, multiply_64_bits, multiply_halves,    \
                 multiply_e4m3, multiply_plain, multiply_signed, multiply_unsigned},                                   \
    .depthwise = {[CLASS_F32] = depthwise_F32, [SIGNED_BYTES] = depthwise_signed,                                      \
                  [UNSIGNED_BYTES] = depthwise_unsigned},                                                              \
    .score_keys = score_keys,                                                                                          \
    .weigh_keys = weigh_keys,                                                                                          \
    .softmax = softmax_row,                                                                                            \
}
// clang-format on
