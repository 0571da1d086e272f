// Reductions, running totals and softmax.
#include "lower/families.h"
#include "lower/repeat.h"

#include <math.h>

typedef enum ReduceKind { SUM, PRODUCT, SMALLEST, LARGEST, MEAN, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP } ReduceKind;

static Value *finite_or_zero(Graph *g, Value *x) {
    return or_zero(g, less(g, unary(g, SCALAR_ABS, x), like(g, x, INFINITY)), x);
}

static Value *log_sum_exp(Graph *g, Value *x, unsigned axes) {
    Value *shift = finite_or_zero(g, reduce(g, SCALAR_MAX, x, axes));
    return add(g, unary(g, SCALAR_LOG, sum(g, unary(g, SCALAR_EXP, subtract(g, x, shift)), axes)), shift);
}

static Value *reduce_by(Graph *g, ReduceKind kind, Value *x, unsigned axes) {
    switch (kind) {
    case SUM: return sum(g, x, axes);
    case PRODUCT: return reduce(g, SCALAR_MUL, x, axes);
    case SMALLEST: return reduce(g, SCALAR_MIN, x, axes);
    case LARGEST: return reduce(g, SCALAR_MAX, x, axes);
    case MEAN: return mean(g, widen(g, x), axes);
    case L1: return sum(g, unary(g, SCALAR_ABS, x), axes);
    case L2: return unary(g, SCALAR_SQRT, sum(g, square(g, to_float(g, x)), axes));
    case SUM_SQUARE: return sum(g, square(g, widen(g, x)), axes);
    case LOG_SUM: return unary(g, SCALAR_LOG, sum(g, to_float(g, x), axes));
    default: return log_sum_exp(g, to_float(g, x), axes);
    }
}

// An axis that may or may not be reduced becomes two, a kept and a reduced one, of which one has size 1.
static Value *reduce_axis_set(Graph *g, ReduceKind kind, Value *x, const AxisSet *set) {
    Shape split = {0}, kept = x->shape;
    Dim index[MAX_RANK];
    unsigned axes = 0;
    for (int k = 0; k < x->shape.rank; k++) {
        Dim size = x->shape.dims[k], has = set->has[k];
        kept.dims[k] = dim_select(has, dim(g, 1), size);
        index[k] = dim(g, 0);
        for (int reduced = 0; reduced < 2; reduced++) {
            if (dim_is(has, !reduced)) continue;
            Dim part = reduced ? dim_select(has, size, dim(g, 1)) : kept.dims[k];
            push_size(g, &split, part);
            index[k] = dim_add(index[k], dim_axis(split.rank - 1, part));
            axes |= (unsigned)reduced << (split.rank - 1);
        }
    }
    return reshape(g, reduce_by(g, kind, view(g, x, split, index), axes), kept);
}

static Value *lower_reduce(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Sizes axes = sizes_operand(n, 1, "axes");
    if (!axes.count && attr_flag(n, "noop_with_empty_axes", false))
        return cast(g, reduce_by(g, n->variant, x, 0), x->type);
    AxisSet set = axis_set(g, axes, x->shape.rank);
    Value *y = cast(g, reduce_axis_set(g, n->variant, x, &set), x->type);
    return attr_flag(n, "keepdims", true) ? y : reshape(g, y, without_axes(g, &x->shape, &set));
}

static Value *lower_arg_extreme(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int axis = attr_axis(n, "axis", 0, x->shape.rank);
    Value *found = find_extreme(g, n->variant, x, axis, attr_flag(n, "select_last_index", false));
    return attr_flag(n, "keepdims", true) ? found : drop_axes(g, found, 1U << axis);
}

static Value *running_total(Graph *g, Node *n, Value *x, int axis) {
    bool reverse = attr_flag(n, "reverse", false);
    Value *y = widen(g, reverse ? flip(g, x, axis) : x);
    if (attr_flag(n, "exclusive", false))
        y = pad(g, y, axis, dim(g, 1), dim(g, -1), like(g, y, n->variant == SCALAR_MUL));
    y = cast(g, scan(g, n->variant, y, axis), x->type);
    return reverse ? flip(g, y, axis) : y;
}

static Value *lower_cumulative(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Dim axis = checked_axes(g, read_sizes(g, reshape(g, input(n, 1), (Shape){0}), -MAX_RANK), x->shape.rank).at[0];
    if (dim_is_constant(axis)) return running_total(g, n, x, (int)axis->value);
    return reshape(g, running_total(g, n, around_axis(g, x, axis), 1), x->shape);
}

static Value *log_add_exp(Graph *g, Value *a, Value *b) {
    Value *larger = maximum(g, a, b), *gap = subtract(g, minimum(g, a, b), finite_or_zero(g, larger));
    return add(g, larger, unary(g, SCALAR_LOG1P, unary(g, SCALAR_EXP, gap)));
}

// Each pass doubles the reach of the running totals along axis 0, and carries that reach.
static void double_reach(Graph *g, Iteration *iteration) {
    Value *x = iteration->carried.items[0], *reach = iteration->carried.items[1];
    Value *source = subtract(g, iota(g, x->shape, 0), reach);
    Value *earlier = take_along(g, x, 0, maximum(g, source, like(g, source, 0)));
    iteration->carried.items[0] = where(g, is_negative(g, source), x, log_add_exp(g, x, earlier));
    iteration->carried.items[1] = times(g, reach, 2);
}

static Value *lower_log_cum_sum_exp(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int axis = attr_axis(n, "axis", 0, x->shape.rank);
    Dim passes = dim(g, 0);
    for (int64_t reach = 1; reach < MIN(x->shape.dims[axis]->high, SIZE_LIMIT); reach *= 2)
        passes = dim_add(passes, dim_less(dim(g, reach), x->shape.dims[axis]));
    Values start = VALUES(g, move_axis(g, widen(g, x), axis, 0), integer(g, TYPE_I64, 1));
    return cast(g, move_axis(g, repeat(g, passes, start, double_reach, NULL).items[0], 0, axis), x->type);
}

// Before opset 13 these three treat all axes from the given one on as one.
static unsigned softmax_axes(const Node *n, const Value *x) {
    int axis = attr_axis(n, "axis", n->opset < 13 ? MIN(1, last_axis(x)) : -1, x->shape.rank);
    return axes_from(axis, n->opset < 13 ? x->shape.rank : axis + 1);
}

static Value *lower_softmax(Graph *g, Node *n) { return softmax(g, input(n, 0), softmax_axes(n, input(n, 0))); }
static Value *lower_log_softmax(Graph *g, Node *n) { return log_softmax(g, input(n, 0), softmax_axes(n, input(n, 0))); }

static Value *lower_hardmax(Graph *g, Node *n) {
    Value *x = input(n, 0);
    unsigned axes = softmax_axes(n, x);
    int axis = __builtin_ctz(axes);
    Value *rows = merge_axes(g, x, axis, axis + __builtin_popcount(axes));
    Value *hot = equal(g, iota(g, rows->shape, axis), find_extreme(g, SCALAR_MAX, rows, axis, false));
    return reshape(g, cast(g, hot, x->type), x->shape);
}

const Operator reduce_operators[] = {
    OPERATOR("ReduceSum", lower_reduce, SUM),
    OPERATOR("ReduceProd", lower_reduce, PRODUCT),
    OPERATOR("ReduceMin", lower_reduce, SMALLEST),
    OPERATOR("ReduceMax", lower_reduce, LARGEST),
    OPERATOR("ReduceMean", lower_reduce, MEAN),
    OPERATOR("ReduceL1", lower_reduce, L1),
    OPERATOR("ReduceL2", lower_reduce, L2),
    OPERATOR("ReduceSumSquare", lower_reduce, SUM_SQUARE),
    OPERATOR("ReduceLogSum", lower_reduce, LOG_SUM),
    OPERATOR("ReduceLogSumExp", lower_reduce, LOG_SUM_EXP),
    OPERATOR("ArgMax", lower_arg_extreme, SCALAR_MAX),
    OPERATOR("ArgMin", lower_arg_extreme, SCALAR_MIN),
    OPERATOR("CumSum", lower_cumulative, SCALAR_ADD),
    OPERATOR("CumProd", lower_cumulative, SCALAR_MUL),
    OPERATOR("LogCumSumExp", lower_log_cum_sum_exp),
    OPERATOR("Softmax", lower_softmax),
    OPERATOR("LogSoftmax", lower_log_softmax),
    OPERATOR("Hardmax", lower_hardmax),
    {0},
};
