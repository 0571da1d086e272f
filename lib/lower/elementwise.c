// Arithmetic, comparisons and logic, element by element.
#include "lower/families.h"

#include <math.h>

static Value *lower_unary(Graph *g, Node *n) {
    Value *x = input(n, 0);
    if (dtype_is_float(x->type) || scalar_info(n->variant)->integer) return unary(g, n->variant, x);
    return cast(g, unary(g, n->variant, to_float(g, x)), x->type);
}

// The first operand of x, if x is that operation; else NULL.
static Value *operand_of(const Value *x, Op op, Scalar scalar) {
    return x && x->op == op && x->attributes.scalar == scalar ? x->inputs[0] : NULL;
}

// A spelled-out LogSoftmax keeps its small logarithms, as the operator does.
static Value *lower_log(Graph *g, Node *n) {
    Value *total = input(n, 0),
          *shifted = operand_of(operand_of(total, OP_REDUCE, SCALAR_ADD), OP_POINTWISE, SCALAR_EXP);
    Value *x = operand_of(shifted, OP_POINTWISE, SCALAR_SUB);
    unsigned axes = total->attributes.axes;
    bool is_shifted = x && shifted == subtract(g, x, reduce(g, SCALAR_MAX, x, axes));
    return is_shifted ? cast(g, log_sum_of_shifted(g, widen(g, shifted), axes), total->type) : lower_unary(g, n);
}

static Value *lower_binary(Graph *g, Node *n) { return binary(g, n->variant, input(n, 0), input(n, 1)); }
static Value *lower_swapped(Graph *g, Node *n) { return binary(g, n->variant, input(n, 1), input(n, 0)); }
static Value *lower_where(Graph *g, Node *n) { return where(g, input(n, 0), input(n, 1), input(n, 2)); }
static Value *lower_not(Graph *g, Node *n) { return is_zero(g, input(n, 0)); }
static Value *lower_is_nan(Graph *g, Node *n) { return is_nan(g, widen(g, input(n, 0))); }
static Value *lower_reciprocal(Graph *g, Node *n) { return divide(g, like(g, input(n, 0), 1), input(n, 0)); }

static Value *lower_variadic(Graph *g, Node *n) {
    Value *total = input(n, 0);
    for (int i = 1; i < n->inputs.count; i++) total = binary(g, n->variant, total, input(n, i));
    return total;
}

static Value *lower_mean(Graph *g, Node *n) {
    Value *total = lower_variadic(g, n);
    return divide(g, total, like(g, total, n->inputs.count));
}

static Value *lower_bitwise_not(Graph *g, Node *n) {
    Value *x = input(n, 0);
    return binary(g, SCALAR_XOR, x, cast(g, integer(g, TYPE_I64, -1), x->type));
}

static Value *lower_bit_shift(Graph *g, Node *n) {
    return binary(g, ATTR_CHOICE(n, "direction", "LEFT", "RIGHT") ? SCALAR_SHR : SCALAR_SHL, input(n, 0), input(n, 1));
}

static Value *lower_sign(Graph *g, Node *n) {
    Value *x = input(n, 0), *others = where(g, less(g, like(g, x, 0), x), like(g, x, 1), x);
    return dtype_info(x->type)->is_signed ? where(g, is_negative(g, x), like(g, x, -1), others) : others;
}

static Value *lower_is_inf(Graph *g, Node *n) {
    Value *x = widen(g, input(n, 0)), *found = filled(g, TYPE_BOOL, x->shape, 0);
    if (attr_flag(n, "detect_positive", true)) found = either(g, found, equal(g, x, like(g, x, INFINITY)));
    if (attr_flag(n, "detect_negative", true)) found = either(g, found, equal(g, x, like(g, x, -INFINITY)));
    return found;
}

static Value *lower_mod(Graph *g, Node *n) {
    Value *b = input(n, 1), *rest = binary(g, SCALAR_REM, input(n, 0), b);
    if (attr_flag(n, "fmod", false) || !dtype_info(b->type)->is_signed) return rest;
    Value *moved = where(g, equal(g, is_negative(g, rest), is_negative(g, b)), rest, add(g, rest, b));
    Value *zero = dtype_is_float(b->type) ? where(g, is_negative(g, b), like(g, b, -0.0), like(g, b, 0)) : rest;
    return where(g, is_zero(g, rest), zero, moved);
}

// By squaring, which is exact where a double is not. Past an exponent of 63 only bases 0, 1 and -1 do not overflow.
static Value *integer_power(Graph *g, Value *base, Value *exponent) {
    Value *odd = both(g, exponent, like(g, exponent, 1)), *product = like(g, base, 1), *factor = base;
    Value *bits = where(g, within(g, exponent, dim(g, 64)), exponent, plus(g, odd, 62));
    for (int bit = 1; bit < 64; bit *= 2, factor = square(g, factor))
        product = where(g, is_zero(g, both(g, bits, like(g, bits, bit))), product, multiply(g, product, factor));
    Value *whole = equal(g, unary(g, SCALAR_ABS, base), like(g, base, 1));
    return or_zero(g, either(g, whole, is_zero(g, is_negative(g, exponent))), product);
}

static Value *lower_pow(Graph *g, Node *n) {
    Value *x = input(n, 0), *exponent = input(n, 1);
    if (!dtype_is_float(x->type) && !dtype_is_float(exponent->type))
        return integer_power(g, x, cast(g, exponent, TYPE_I64));
    Value *base = to_float(g, x);
    double number;
    if (exponent->shape.rank <= x->shape.rank && known_reals(g, exponent, &number, 1))
        return cast(g, power(g, base, number), x->type);
    return cast(g, binary(g, SCALAR_POW, base, cast(g, exponent, base->type)), x->type);
}

static Value *clip_bound(Graph *g, Node *n, int at, const char *name) {
    return has_attr(n, name) ? like(g, input(n, 0), attr_real(n, name, 0)) : scalar_input(n, at);
}

static Value *lower_clip(Graph *g, Node *n) {
    Value *x = input(n, 0), *low = clip_bound(g, n, 1, "min"), *high = clip_bound(g, n, 2, "max");
    if (low) x = maximum(g, x, low);
    return high ? minimum(g, x, high) : x;
}

// An F8E8M0 number is a bare exponent, so rounding adds to the float's mantissa and lets it carry.
static Value *cast_to_exponent(Graph *g, Node *n, Value *x) {
    static const int carries[] = {0x7fffff, 0, 0x400000};
    Value *magnitude = unary(g, SCALAR_ABS, cast(g, x, TYPE_F32));
    Value *finite = less(g, magnitude, like(g, magnitude, INFINITY));
    Value *bits = bitcast(g, magnitude, TYPE_I32);
    Value *code = plus(g, bits, carries[ATTR_CHOICE(n, "round_mode", "up", "down", "nearest")]);
    code = binary(g, SCALAR_SHR, code, like(g, code, 23));
    code = or_zero(g, less(g, like(g, bits, 0x400000), bits), code);
    if (attr_flag(n, "saturate", true)) code = minimum(g, code, like(g, code, 254));
    return bitcast(g, cast(g, where(g, finite, code, like(g, code, 255)), TYPE_U8), TYPE_F8E8M0);
}

// The specification leaves numbers out of range undefined. ONNX's reference gives 0 for these types.
static Value *cast_to_few_bits(Graph *g, Value *x, DType type) {
    const DTypeInfo *info = dtype_info(type);
    Value *fits = both(g, less(g, like(g, x, info->lowest - 1), x), less(g, x, like(g, x, info->highest + 1)));
    return cast(g, or_zero(g, fits, x), type);
}

static Value *convert(Graph *g, Node *n, DType type) {
    Value *x = input(n, 0);
    if (x->type == type) return x;
    if (type == TYPE_F8E8M0) return cast_to_exponent(g, n, x);
    if (dtype_is_float(x->type) && !dtype_is_float(type) && type != TYPE_BOOL && dtype_info(type)->bits < 8)
        return cast_to_few_bits(g, widen(g, x), type);
    if (dtype_is_float(type) && dtype_info(type)->bits == 8 && attr_flag(n, "saturate", true))
        return saturate(g, to_float(g, x), type);
    return cast(g, x, type);
}

static Value *lower_cast(Graph *g, Node *n) { return convert(g, n, attr_type(n, "to", TYPE_NONE)); }
static Value *lower_cast_like(Graph *g, Node *n) { return convert(g, n, input(n, 1)->type); }
static Value *lower_bit_cast(Graph *g, Node *n) { return bitcast(g, input(n, 0), attr_type(n, "to", TYPE_NONE)); }

const Operator elementwise_operators[] = {
    OPERATOR("Abs", lower_unary, SCALAR_ABS),
    OPERATOR("Acos", lower_unary, SCALAR_ACOS),
    OPERATOR("Acosh", lower_unary, SCALAR_ACOSH),
    OPERATOR("Asin", lower_unary, SCALAR_ASIN),
    OPERATOR("Asinh", lower_unary, SCALAR_ASINH),
    OPERATOR("Atan", lower_unary, SCALAR_ATAN),
    OPERATOR("Atanh", lower_unary, SCALAR_ATANH),
    OPERATOR("Ceil", lower_unary, SCALAR_CEIL),
    OPERATOR("Cos", lower_unary, SCALAR_COS),
    OPERATOR("Cosh", lower_unary, SCALAR_COSH),
    OPERATOR("Erf", lower_unary, SCALAR_ERF),
    OPERATOR("Exp", lower_unary, SCALAR_EXP),
    OPERATOR("Expm1", lower_unary, SCALAR_EXPM1),
    OPERATOR("Floor", lower_unary, SCALAR_FLOOR),
    OPERATOR("Log1p", lower_unary, SCALAR_LOG1P),
    OPERATOR("Neg", lower_unary, SCALAR_NEG),
    OPERATOR("Round", lower_unary, SCALAR_ROUND),
    OPERATOR("Sigmoid", lower_unary, SCALAR_SIGMOID),
    OPERATOR("Sin", lower_unary, SCALAR_SIN),
    OPERATOR("Sinh", lower_unary, SCALAR_SINH),
    OPERATOR("Sqrt", lower_unary, SCALAR_SQRT),
    OPERATOR("Tan", lower_unary, SCALAR_TAN),
    OPERATOR("Tanh", lower_unary, SCALAR_TANH),
    OPERATOR("Add", lower_binary, SCALAR_ADD),
    OPERATOR("Sub", lower_binary, SCALAR_SUB),
    OPERATOR("Mul", lower_binary, SCALAR_MUL),
    OPERATOR("Div", lower_binary, SCALAR_DIV),
    OPERATOR("And", lower_binary, SCALAR_AND),
    OPERATOR("Or", lower_binary, SCALAR_OR),
    OPERATOR("Xor", lower_binary, SCALAR_XOR),
    OPERATOR("Equal", lower_binary, SCALAR_EQUAL),
    OPERATOR("Less", lower_binary, SCALAR_LESS),
    OPERATOR("BitwiseAnd", lower_binary, SCALAR_AND),
    OPERATOR("BitwiseOr", lower_binary, SCALAR_OR),
    OPERATOR("BitwiseXor", lower_binary, SCALAR_XOR),
    OPERATOR("LessOrEqual", lower_binary, SCALAR_AT_MOST),
    OPERATOR("Greater", lower_swapped, SCALAR_LESS),
    OPERATOR("GreaterOrEqual", lower_swapped, SCALAR_AT_MOST),
    OPERATOR("Sum", lower_variadic, SCALAR_ADD),
    OPERATOR("Min", lower_variadic, SCALAR_MIN),
    OPERATOR("Max", lower_variadic, SCALAR_MAX),
    OPERATOR("Mean", lower_mean, SCALAR_ADD),
    OPERATOR("Log", lower_log, SCALAR_LOG),
    OPERATOR("Where", lower_where),
    OPERATOR("Not", lower_not, .any_opset = true),
    OPERATOR("IsNaN", lower_is_nan),
    OPERATOR("IsInf", lower_is_inf),
    OPERATOR("Reciprocal", lower_reciprocal),
    OPERATOR("BitwiseNot", lower_bitwise_not),
    OPERATOR("BitShift", lower_bit_shift),
    OPERATOR("Sign", lower_sign),
    OPERATOR("Mod", lower_mod),
    OPERATOR("Pow", lower_pow),
    OPERATOR("Clip", lower_clip),
    OPERATOR("Cast", lower_cast),
    OPERATOR("CastLike", lower_cast_like),
    OPERATOR("BitCast", lower_bit_cast),
    {0},
};
