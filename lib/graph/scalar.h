// The scalar operations, each defined once for both back ends and the constant folder.
//
// A row is X(NAME, operand count, float expression, integer expression) over operands a, b and c. The expressions are
// valid C (with <tgmath.h>) and CUDA, where T is the operands' class and U its unsigned twin. NONE marks a class that
// the operation does not take.
//
// Operands of one operation share a type, but for WHERE's first, a bool. Comparisons give a bool. An integer result
// wraps to its type. FP16 and BF16 are computed as FP32 and rounded only when stored.
#pragma once
#include "base/dtype.h"

// clang-format off
#define SCALAR_OPERATIONS(X)                                                                                           \
    X(NEG,      1, -a,                                   (T)(0 - (U)a))                                                \
    X(ABS,      1, fabs(a),                              a > 0 ? a : (T)(0 - (U)a))                                    \
    X(FLOOR,    1, floor(a),                             a)                                                            \
    X(CEIL,     1, ceil(a),                              a)                                                            \
    X(ROUND,    1, rint(a),                              a)                                                            \
    X(SQRT,     1, sqrt(a),                              NONE)                                                         \
    X(EXP,      1, exp(a),                               NONE)                                                         \
    X(EXPM1,    1, expm1(a),                             NONE)                                                         \
    X(LOG,      1, log(a),                               NONE)                                                         \
    X(LOG1P,    1, log1p(a),                             NONE)                                                         \
    X(SIN,      1, sin(a),                               NONE)                                                         \
    X(COS,      1, cos(a),                               NONE)                                                         \
    X(TAN,      1, tan(a),                               NONE)                                                         \
    X(ASIN,     1, asin(a),                              NONE)                                                         \
    X(ACOS,     1, acos(a),                              NONE)                                                         \
    X(ATAN,     1, atan(a),                              NONE)                                                         \
    X(SINH,     1, sinh(a),                              NONE)                                                         \
    X(COSH,     1, cosh(a),                              NONE)                                                         \
    X(TANH,     1, tanh(a),                              NONE)                                                         \
    X(ASINH,    1, asinh(a),                             NONE)                                                         \
    X(ACOSH,    1, acosh(a),                             NONE)                                                         \
    X(ATANH,    1, atanh(a),                             NONE)                                                         \
    X(ERF,      1, erf(a),                               NONE)                                                         \
    X(SIGMOID,  1, 1 / (1 + exp(-a)),                    NONE)                                                         \
    X(SILU,     1, a / (1 + exp(-a)),                    NONE)                                                         \
    X(GELU,     1, a / 2 * (1 + erf(a * (T)0.70710678118654752)), NONE)                                                \
    X(ADD,      2, a + b,                                (T)((U)a + (U)b))                                             \
    X(SUB,      2, a - b,                                (T)((U)a - (U)b))                                             \
    X(MUL,      2, a * b,                                (T)((U)a * (U)b))                                             \
    X(DIV,      2, a / b,                                b == 0 ? 0 : b < 1 && b == (T)-1 ? (T)(0 - (U)a) : a / b)     \
    X(REM,      2, fmod(a, b),                           b == 0 || (b < 1 && b == (T)-1) ? 0 : a % b)                  \
    X(POW,      2, pow(a, b),                            NONE)                                                         \
    X(MIN,      2, a < b || a != a ? a : b,              a < b ? a : b)                                                \
    X(MAX,      2, a > b || a != a ? a : b,              a > b ? a : b)                                                \
    X(AND,      2, NONE,                                 a & b)                                                        \
    X(OR,       2, NONE,                                 a | b)                                                        \
    X(XOR,      2, NONE,                                 a ^ b)                                                        \
    X(SHL,      2, NONE,                                 (U)b < 8 * sizeof(T) ? (T)((U)a << b) : 0)                    \
    X(SHR,      2, NONE,                                 a >> ((U)b < 8 * sizeof(T) ? (U)b : 8 * sizeof(T) - 1)        \
                                                           >> ((U)b >= 8 * sizeof(T)))                                 \
    X(EQUAL,    2, a == b,                               a == b)                                                       \
    X(LESS,     2, a < b,                                a < b)                                                        \
    X(AT_MOST,  2, a <= b,                               a <= b)                                                       \
    X(WHERE,    3, a ? b : c,                            a ? b : c)
// clang-format on

typedef enum Scalar {
#define X(NAME, arity, real, integer) SCALAR_##NAME,
    SCALAR_OPERATIONS(X)
#undef X
    // The conversions, from the operand's type to the result's:
    SCALAR_CAST,     // float to integer truncates, clamps to the class and wraps, with NaN as 0; to bool is a != 0;
                     // to a float of 8 bits or fewer rounds as minifloat_encode does
    SCALAR_SATURATE, // from a float: clamps to the result type's finite range and rounds to nearest even; NaN gives
                     // an integer 0
    SCALAR_BITCAST,  // between types of one size; to the same type, a copy that is always made
    SCALAR_COUNT
} Scalar;

typedef struct ScalarInfo {
    const char *name;
    int arity;
    const char *real, *integer; // the expressions' text, or NULL
} ScalarInfo;

const ScalarInfo *scalar_info(Scalar op);
static inline Class class_of(DType type) { return dtype_info(type)->class; }
static inline bool scalar_compares(Scalar op) {
    return op == SCALAR_EQUAL || op == SCALAR_LESS || op == SCALAR_AT_MOST;
}
static inline bool scalar_converts(Scalar op) {
    return op == SCALAR_CAST || op == SCALAR_SATURATE || op == SCALAR_BITCAST;
}
static inline bool scalar_is_arithmetic(Scalar op) {
    return op == SCALAR_ADD || op == SCALAR_SUB || op == SCALAR_MUL || op == SCALAR_DIV;
}
// Of one float, such as a root or a sine.
static inline bool scalar_is_function(Scalar op) {
    const ScalarInfo *info = scalar_info(op);
    return info->arity == 1 && info->real && !info->integer;
}
static inline bool scalar_is_costly(Scalar op) {
    return scalar_is_function(op) || op == SCALAR_DIV || op == SCALAR_REM || op == SCALAR_POW;
}

// Applies an operation to single numbers. `from` is the type of its last operand, and `to` of its result.
Number scalar_apply(Scalar op, DType from, DType to, const Number *operands);
Number scalar_identity(Scalar op, DType type); // of a reduction by ADD, MUL, MIN or MAX
