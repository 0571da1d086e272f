// The table of element types, and access to single elements.
#include "base/dtype.h"

#include "base/minifloat.h"

#include <float.h>
#include <string.h>

#define REAL(name, bytes, bits, highest)                                                                               \
    { name, bytes, bits, true, true, CLASS_F32, -(highest), highest }
#define SIGNED(name, bytes, bits, class, highest)                                                                      \
    { name, bytes, bits, false, true, class, -(double)(highest)-1, highest }
#define UNSIGNED(name, bytes, bits, class, highest)                                                                    \
    { name, bytes, bits, false, false, class, 0, highest }

static const DTypeInfo types[TYPE_COUNT] = {
    [TYPE_F64] = {"float64", 8, 64, true, true, CLASS_F64, -DBL_MAX, DBL_MAX},
    [TYPE_F32] = REAL("float32", 4, 32, FLT_MAX),
    [TYPE_F16] = REAL("float16", 2, 16, 65504),
    [TYPE_BF16] = REAL("bfloat16", 2, 16, 0x1.fep127),
    [TYPE_F8E4M3] = REAL("float8_e4m3fn", 1, 8, 448),
    [TYPE_F8E4M3FNUZ] = REAL("float8_e4m3fnuz", 1, 8, 240),
    [TYPE_F8E5M2] = REAL("float8_e5m2", 1, 8, 57344),
    [TYPE_F8E5M2FNUZ] = REAL("float8_e5m2fnuz", 1, 8, 57344),
    [TYPE_F4E2M1] = REAL("float4_e2m1fn", 1, 4, 6),
    [TYPE_F8E8M0] = {"float8_e8m0fnu", 1, 8, true, false, CLASS_F32, 0x1p-127, 0x1p127},
    [TYPE_I64] = SIGNED("int64", 8, 64, CLASS_I64, 0x1p63),
    [TYPE_I32] = SIGNED("int32", 4, 32, CLASS_I32, INT32_MAX),
    [TYPE_I16] = SIGNED("int16", 2, 16, CLASS_I32, INT16_MAX),
    [TYPE_I8] = SIGNED("int8", 1, 8, CLASS_I32, INT8_MAX),
    [TYPE_I4] = SIGNED("int4", 1, 4, CLASS_I32, 7),
    [TYPE_I2] = SIGNED("int2", 1, 2, CLASS_I32, 1),
    [TYPE_U64] = UNSIGNED("uint64", 8, 64, CLASS_U64, 0x1p64),
    [TYPE_U32] = UNSIGNED("uint32", 4, 32, CLASS_I64, UINT32_MAX),
    [TYPE_U16] = UNSIGNED("uint16", 2, 16, CLASS_I32, UINT16_MAX),
    [TYPE_U8] = UNSIGNED("uint8", 1, 8, CLASS_I32, UINT8_MAX),
    [TYPE_U4] = UNSIGNED("uint4", 1, 4, CLASS_I32, 15),
    [TYPE_U2] = UNSIGNED("uint2", 1, 2, CLASS_I32, 3),
    [TYPE_BOOL] = UNSIGNED("bool", 1, 1, CLASS_I32, 1),
};

const DTypeInfo *dtype_info(DType type) { return &types[(unsigned)type < TYPE_COUNT ? type : TYPE_NONE]; }

#define MINIFLOATS(X) X(F16) X(BF16) X(F8E4M3) X(F8E4M3FNUZ) X(F8E5M2) X(F8E5M2FNUZ) X(F4E2M1)

static int64_t wrap(const DTypeInfo *info, uint64_t bits) {
    int spare = 64 - info->bits;
    return info->is_signed ? (int64_t)(bits << spare) >> spare : (int64_t)(bits << spare >> spare);
}

// Elements are copied bytewise, as mapped files hold them at any alignment. The host is little-endian.
Number number_load(DType type, const void *data, int64_t index) {
    Number number = {0};
    memcpy(&number, (const char *)data + index * types[type].bytes, types[type].bytes);
    unsigned code = (unsigned)number.integer;
    switch (type) {
#define X(NAME)                                                                                                        \
    case TYPE_##NAME: return (Number){.real = minifloat_decode(code, FORMAT_##NAME)};
        MINIFLOATS(X)
#undef X
    case TYPE_F8E8M0: return (Number){.real = exponent_decode(code)};
    case TYPE_F32: return (Number){.real = float_from_bits(code)};
    case TYPE_F64: return number;
    case TYPE_BOOL: return (Number){.integer = code != 0};
    default: return (Number){.integer = wrap(&types[type], number.integer)};
    }
}

static int64_t encode(DType type, Number number) {
    switch (type) {
#define X(NAME)                                                                                                        \
    case TYPE_##NAME: return minifloat_encode((float)number.real, FORMAT_##NAME);
        MINIFLOATS(X)
#undef X
    case TYPE_F8E8M0: return exponent_encode((float)number.real);
    case TYPE_F32: return float_to_bits((float)number.real);
    case TYPE_F64: return number.integer;
    case TYPE_BOOL: return number.integer != 0;
    default: return wrap(&types[type], number.integer);
    }
}

void number_store(DType type, void *data, int64_t index, Number number) {
    int64_t bits = encode(type, number);
    memcpy((char *)data + index * types[type].bytes, &bits, types[type].bytes);
}

double number_real(DType type, Number number) {
    if (types[type].is_float) return number.real;
    return type == TYPE_U64 ? (double)(uint64_t)number.integer : (double)number.integer;
}

int64_t tensor_count(const Tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->dims[axis];
    return count;
}

size_t tensor_bytes(const Tensor *tensor) { return (size_t)tensor_count(tensor) * types[tensor->type].bytes; }
