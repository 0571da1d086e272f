// Applies the scalar operations to single numbers.
#include "graph/scalar.h"

#include <tgmath.h>

#define NONE 0
#define TEXT_OF(expression) (__builtin_strcmp(expression, "NONE") ? (expression) : NULL)

const ScalarInfo *scalar_info(Scalar op) {
    static const ScalarInfo table[SCALAR_COUNT] = {
#define X(NAME, arity, real, integer) {#NAME, arity, TEXT_OF(#real), TEXT_OF(#integer)},
        SCALAR_OPERATIONS(X)
#undef X
            {"CAST", 1, NULL, NULL},
        {"SATURATE", 1, NULL, NULL},
        {"BITCAST", 1, NULL, NULL},
    };
    return &table[op];
}

#define REAL_CASE(NAME, arity, real, integer) op == SCALAR_##NAME ? (T)(real):
#define INTEGER_CASE(NAME, arity, real, integer) op == SCALAR_##NAME ? (T)(integer):
#define DEFINE_APPLY(name, Type, Unsigned, CASE)                                                                       \
    static Type name(Scalar op, Type a, Type b, Type c) {                                                              \
        typedef Type T;                                                                                                \
        typedef Unsigned U __attribute__((unused));                                                                    \
        return SCALAR_OPERATIONS(CASE) 0;                                                                              \
    }

DEFINE_APPLY(apply_f32, float, uint32_t, REAL_CASE)
DEFINE_APPLY(apply_f64, double, uint64_t, REAL_CASE)
// NOLINTBEGIN(misc-redundant-expression): one expression serves signed and unsigned classes
DEFINE_APPLY(apply_i32, int32_t, uint32_t, INTEGER_CASE)
DEFINE_APPLY(apply_i64, int64_t, uint64_t, INTEGER_CASE)
DEFINE_APPLY(apply_u64, uint64_t, uint64_t, INTEGER_CASE)
// NOLINTEND(misc-redundant-expression)

// What a register of this type holds: FP16 and BF16 keep FP32's precision.
static Number held(DType type, Number number) {
    if (type == TYPE_F16 || type == TYPE_BF16) type = TYPE_F32;
    int64_t stored = 0;
    number_store(type, &stored, 0, number);
    return number_load(type, &stored, 0);
}

static int64_t truncate_to(Class class, double real) {
    if (isnan(real)) return 0;
    if (class == CLASS_I32) return (int64_t)fmin(fmax(real, INT32_MIN), INT32_MAX);
    if (class == CLASS_U64) return real >= 0x1p64 ? -1 : (int64_t)(uint64_t)fmax(real, 0);
    return real >= 0x1p63 ? INT64_MAX : (int64_t)fmax(real, -0x1p63);
}

static Number convert(Scalar op, DType from, DType to, Number number) {
    const DTypeInfo *target = dtype_info(to);
    double real = number_real(from, number);
    if (op == SCALAR_BITCAST) {
        int64_t stored = 0;
        number_store(from, &stored, 0, number);
        return number_load(to, &stored, 0);
    }
    if (to == TYPE_BOOL) return (Number){.integer = real != 0};
    if (op == SCALAR_SATURATE && !isnan(real))
        real = fmin(fmax(target->is_float ? real : rint(real), target->lowest), target->highest);
    if (target->is_float) return held(to, (Number){.real = real});
    return held(to, dtype_is_float(from) ? (Number){.integer = truncate_to(target->class, real)} : number);
}

Number scalar_apply(Scalar op, DType from, DType to, const Number *operands) {
    if (scalar_converts(op)) return convert(op, from, to, operands[0]);
    if (op == SCALAR_WHERE) return operands[operands[0].integer ? 1 : 2];
    Number a = operands[0], b = operands[scalar_info(op)->arity - 1], result = {0};
    switch (dtype_info(from)->class) {
    case CLASS_F32: result.real = apply_f32(op, (float)a.real, (float)b.real, 0); break;
    case CLASS_F64: result.real = apply_f64(op, a.real, b.real, 0); break;
    case CLASS_I32: result.integer = apply_i32(op, (int32_t)a.integer, (int32_t)b.integer, 0); break;
    case CLASS_I64: result.integer = apply_i64(op, a.integer, b.integer, 0); break;
    default: result.integer = (int64_t)apply_u64(op, a.integer, b.integer, 0);
    }
    return scalar_compares(op) ? (Number){.integer = number_real(from, result) != 0} : held(to, result);
}

Number scalar_identity(Scalar op, DType type) {
    const DTypeInfo *info = dtype_info(type);
    double real = op == SCALAR_ADD ? 0 : op == SCALAR_MUL ? 1 : op == SCALAR_MIN ? INFINITY : -INFINITY;
    if (info->is_float) return (Number){.real = real};
    return (Number){.integer = truncate_to(info->class, fmin(fmax(real, info->lowest), info->highest))};
}
