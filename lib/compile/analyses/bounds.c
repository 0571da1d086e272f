// Proves bounds of a value from those of its operands.
#include "compile/analyses/bounds.h"

#include <math.h>

static const Bounds anything = {-INFINITY, INFINITY}, unit = {0, 1};

Bounds type_bounds(DType type) {
    const DTypeInfo *info = dtype_info(type);
    return info->is_float && info->bits > 8 ? anything : (Bounds){info->lowest, info->highest};
}

Bounds bounds_union(Bounds a, Bounds b) { return (Bounds){fmin(a.low, b.low), fmax(a.high, b.high)}; }

static Bounds negated(Bounds a) { return (Bounds){-a.high, -a.low}; }
static Bounds added(Bounds a, Bounds b) { return (Bounds){a.low + b.low, a.high + b.high}; }
static Bounds absolute(Bounds a) { return (Bounds){fmax(0, fmax(a.low, -a.high)), bounds_peak(a)}; }
static double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

static Bounds multiplied(Bounds a, Bounds b) {
    double corners[] = {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)};
    Bounds all = {corners[0], corners[0]};
    for (int i = 1; i < COUNT_OF(corners); i++) all = bounds_union(all, (Bounds){corners[i], corners[i]});
    return all;
}

// Whether `total` repeats the reduction of x along some of its axes.
static bool is_reduction_of(Value *total, Scalar op, const Value *x) {
    const Value *base = value_base(total);
    if (base->op != OP_REDUCE || base->attributes.scalar != op || base->inputs[0] != x) return false;
    if (total->op != OP_VIEW) return true;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(base->attributes.axes >> axis & 1) && total->index[axis] != dim_axis(axis, x->shape.dims[axis]))
            return false;
    return true;
}

// Whether `whole` is x rounded, plus an offset.
static bool is_near(const ValueRanges *ranges, Value *whole, Value *x, Bounds *offset) {
    *offset = (Bounds){-1, 1};
    if (value_is(whole, SCALAR_ADD)) {
        *offset = added(*offset, value_range(ranges, whole->inputs[1]).bounds);
        whole = whole->inputs[0];
    }
    whole = value_base(whole);
    bool rounds = value_is(whole, SCALAR_FLOOR) || value_is(whole, SCALAR_CEIL) || value_is(whole, SCALAR_ROUND);
    return rounds && value_base(whole->inputs[0]) == value_base(x);
}

bool is_fraction(const ValueRanges *ranges, const Value *x, Bounds *bounds) {
    if (!value_is(x, SCALAR_SUB)) return false;
    if (is_near(ranges, x->inputs[0], x->inputs[1], bounds)) return true;
    if (!is_near(ranges, x->inputs[1], x->inputs[0], bounds)) return false;
    *bounds = negated(*bounds);
    return true;
}

static Bounds quotient_bounds(const Value *x, Bounds a, Bounds b) {
    if (a.low >= 0 && is_reduction_of(x->inputs[1], SCALAR_ADD, x->inputs[0])) return unit;
    if (b.low <= 0 && b.high >= 0) return anything;
    Bounds exact = multiplied(a, (Bounds){1 / b.high, 1 / b.low});
    return dtype_is_float(x->type) ? exact : (Bounds){trunc(exact.low), trunc(exact.high)};
}

static Bounds pointwise_bounds(const ValueRanges *ranges, const Value *x) {
    Bounds a = value_range(ranges, x->inputs[0]).bounds, b = value_range(ranges, x->inputs[x->input_count - 1]).bounds;
    Bounds fraction;
    if (is_fraction(ranges, x, &fraction)) return fraction;
    switch (x->attributes.scalar) {
    case SCALAR_CAST:
        return dtype_is_float(x->type) ? a : x->type == TYPE_BOOL ? unit : (Bounds){trunc(a.low), trunc(a.high)};
    case SCALAR_NEG: return negated(a);
    case SCALAR_ABS: return absolute(a);
    case SCALAR_FLOOR:
    case SCALAR_CEIL:
    case SCALAR_ROUND: return (Bounds){floor(a.low), ceil(a.high)};
    case SCALAR_SQRT: return (Bounds){sqrt(fmax(a.low, 0)), sqrt(fmax(a.high, 0))};
    case SCALAR_EXP: return (Bounds){exp(a.low), exp(a.high)};
    case SCALAR_EXPM1: return (Bounds){expm1(a.low), expm1(a.high)};
    case SCALAR_SIGMOID: return unit;
    case SCALAR_SIN:
    case SCALAR_COS:
    case SCALAR_TANH:
    case SCALAR_ERF: return (Bounds){-1, 1};
    case SCALAR_ASIN:
    case SCALAR_ACOS:
    case SCALAR_ATAN: return (Bounds){-M_PI, M_PI};
    case SCALAR_ADD: return added(a, b);
    case SCALAR_SUB:
        return is_reduction_of(x->inputs[1], SCALAR_MAX, x->inputs[0]) ? (Bounds){a.low - a.high, 0}
                                                                       : added(a, negated(b));
    case SCALAR_MUL: return x->inputs[0] == x->inputs[1] ? multiplied(absolute(a), absolute(a)) : multiplied(a, b);
    case SCALAR_DIV: return quotient_bounds(x, a, b);
    case SCALAR_REM: return (Bounds){-bounds_peak(b), bounds_peak(b)};
    case SCALAR_MIN: return (Bounds){fmin(a.low, b.low), fmin(a.high, b.high)};
    case SCALAR_MAX: return (Bounds){fmax(a.low, b.low), fmax(a.high, b.high)};
    case SCALAR_WHERE: return bounds_union(value_range(ranges, x->inputs[1]).bounds, b);
    default: return anything;
    }
}

static Bounds total_bounds(const ValueRanges *ranges, const Value *x) {
    const Value *input = x->inputs[0];
    Bounds each = value_range(ranges, x->inputs[0]).bounds;
    if (x->attributes.scalar == SCALAR_MIN || x->attributes.scalar == SCALAR_MAX) return each;
    if (x->attributes.scalar != SCALAR_ADD) return anything;
    unsigned axes = x->op == OP_SCAN ? 1U << 1 : x->attributes.axes;
    double most = 1;
    for (int axis = 0; axis < input->shape.rank; axis++)
        if (axes >> axis & 1) most *= (double)input->shape.dims[axis]->high;
    return multiplied(each, (Bounds){0, most});
}

static Bounds unchecked_bounds(const ValueRanges *ranges, const Value *x) {
    Bounds all = {INFINITY, -INFINITY};
    switch (x->op) {
    case OP_POINTWISE: return pointwise_bounds(ranges, x);
    case OP_GATHER: return value_range(ranges, x->inputs[0]).bounds;
    case OP_CONCAT:
        for (int i = 0; i < x->input_count; i++) all = bounds_union(all, value_range(ranges, x->inputs[i]).bounds);
        return all;
    case OP_REDUCE:
    case OP_SCAN: return total_bounds(ranges, x);
    case OP_SORT: return (Bounds){0, (double)x->inputs[0]->shape.dims[1]->high};
    case OP_SCATTER:
        if (x->attributes.scalar != SCALAR_CAST) return anything;
        return bounds_union(value_range(ranges, x->inputs[0]).bounds, value_range(ranges, x->inputs[2]).bounds);
    default: return anything;
    }
}

// An integer that may have wrapped could be anything, and so could what is left of infinity less infinity.
Bounds prove_bounds(const ValueRanges *ranges, const Value *x) {
    Bounds bounds = unchecked_bounds(ranges, x), limits = type_bounds(x->type);
    return bounds.low >= limits.low && bounds.high <= limits.high && bounds.low <= bounds.high ? bounds : limits;
}
