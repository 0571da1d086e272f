// Compositions for arithmetic, views, reductions and indexing.
#include "lower/compose.h"

Value *plus(Graph *g, Value *x, double number) { return number == 0 ? x : add(g, x, like(g, x, number)); }
Value *times(Graph *g, Value *x, double number) { return number == 1 ? x : multiply(g, x, like(g, x, number)); }
Value *add_optional(Graph *g, Value *x, Value *term) { return term ? add(g, x, cast(g, term, x->type)) : x; }
Value *clip(Graph *g, Value *x, Value *low, Value *high) { return minimum(g, maximum(g, x, low), high); }

Value *power(Graph *g, Value *x, double exponent) {
    if (exponent == 1) return x;
    if (exponent == 2) return square(g, x);
    if (exponent == 3) return multiply(g, square(g, x), x);
    if (exponent == 0.5) return unary(g, SCALAR_SQRT, x);
    return binary(g, SCALAR_POW, x, like(g, x, exponent));
}

Value *lp_length(Graph *g, Value *x, int p, unsigned axes) {
    return power(g, sum(g, power(g, unary(g, SCALAR_ABS, widen(g, x)), p), axes), 1.0 / p);
}

Value *floor_divide(Graph *g, Value *a, Value *b) {
    Value *below = is_negative(g, binary(g, SCALAR_REM, a, b));
    return subtract(g, divide(g, a, b), cast(g, below, a->type));
}

Value *within(Graph *g, Value *x, Dim size) {
    return both(g, at_most(g, like(g, x, 0), x), less(g, x, size_as(g, size, x->type)));
}

Value *widen(Graph *g, Value *x) { return dtype_is_float(x->type) && x->type != TYPE_F64 ? cast(g, x, TYPE_F32) : x; }
Value *to_float(Graph *g, Value *x) { return dtype_is_float(x->type) ? widen(g, x) : cast(g, x, TYPE_F64); }

Value *size_as(Graph *g, Dim size, DType type) {
    if (dim_is_constant(size)) return integer(g, type, size->value);
    return cast(g, index_value(g, (Shape){0}, size), type);
}

Value *vector_constant(Graph *g, DType type, const void *data, size_t count) {
    return constant(g, &(Tensor){type, 1, {(int64_t)count}, (void *)data});
}

Value *filled(Graph *g, DType type, Shape shape, double number) { return broadcast(g, real(g, type, number), shape); }
Value *count_up(Graph *g, Dim count, DType type) { return cast(g, iota(g, SHAPE(count), 0), type); }

void push_size(Graph *g, Shape *shape, Dim size) {
    if (shape->rank == MAX_RANK) graph_fail(g, "a tensor would have more than %d axes, which is the limit", MAX_RANK);
    shape->dims[shape->rank++] = size;
}

void push_sizes(Graph *g, Shape *shape, const Shape *from, int first, int end) {
    for (int k = first; k < end; k++) push_size(g, shape, from->dims[k]);
}

Dim size_product(Graph *g, const Shape *shape, int first, int end) {
    Shape part = {0};
    push_sizes(g, &part, shape, first, end);
    return shape_count(g->dims, &part);
}

void require_same(Graph *g, Dim a, Dim b, const char *what) {
    if (a != b) require(g, dim_equal(a, b), "%s differ: %s and %s", what, dim_text(a), dim_text(b));
}

Dim dim_from_end(Dim position, Dim size) { return dim_add(position, dim_mul(dim_negative(position), size)); }

Value *replace_axes(Graph *g, Value *x, int first, int end, Shape sizes) {
    if (first < 0 || end > x->shape.rank)
        graph_fail(g, "a tensor of shape [%s] has too few axes", shape_text(g->dims, &x->shape));
    Shape shape = {0};
    push_sizes(g, &shape, &x->shape, 0, first);
    push_sizes(g, &shape, &sizes, 0, sizes.rank);
    push_sizes(g, &shape, &x->shape, end, x->shape.rank);
    return reshape(g, x, shape);
}

Value *insert_axis(Graph *g, Value *x, int axis) { return replace_axes(g, x, axis, axis, SHAPE(dim(g, 1))); }
Value *flatten(Graph *g, Value *x) { return merge_axes(g, x, 0, x->shape.rank); }

Value *drop_axes(Graph *g, Value *x, unsigned axes) {
    Shape shape = {0};
    for (int k = 0; k < x->shape.rank; k++)
        if (!(axes >> k & 1)) push_size(g, &shape, x->shape.dims[k]);
    return reshape(g, x, shape);
}

Value *merge_axes(Graph *g, Value *x, int first, int end) {
    return replace_axes(g, x, first, end, SHAPE(size_product(g, &x->shape, first, MIN(end, x->shape.rank))));
}

Value *split_axis(Graph *g, Value *x, int axis, Dim outer) {
    return replace_axes(g, x, axis, axis + 1, SHAPE(outer, dim_div(x->shape.dims[axis], outer)));
}

Value *along_axis(Graph *g, Value *x, int axis, int rank) {
    Shape shape = {0};
    for (int k = 0; k < rank; k++) push_size(g, &shape, k == axis ? value_count(g, x) : dim(g, 1));
    return reshape(g, x, shape);
}

Value *span(Graph *g, Value *x, int axis, Dim start, Dim count) {
    Dim size = x->shape.dims[axis], end = dim_add(start, count);
    if (dim_is_constant(end) && dim_is_constant(size) && (end->value > size->value || start->low < 0))
        graph_fail(g, "a tensor of shape [%s] is too short on axis %d", shape_text(g->dims, &x->shape), axis);
    return slice(g, x, axis, start, count, dim(g, 1));
}

Value *pick(Graph *g, Value *x, int axis, Dim position) {
    return drop_axes(g, span(g, x, axis, position, dim(g, 1)), 1U << axis);
}

Value *remap_axis(Graph *g, Value *x, int axis, Dim size, Dim position) {
    Shape shape = x->shape;
    Dim index[MAX_RANK];
    shape.dims[axis] = size;
    shape_axes(&shape, index);
    index[axis] = position;
    return view(g, x, shape, index);
}

Value *flip(Graph *g, Value *x, int axis) {
    Dim size = x->shape.dims[axis];
    return slice(g, x, axis, dim_addi(size, -1), size, dim(g, -1));
}

Value *repeat_each(Graph *g, Value *x, int axis, Dim size) {
    Dim old = x->shape.dims[axis], copies = dim_div(size, old);
    if (old == size) return x;
    require(g, dim_equal(dim_mul(copies, old), size), "%s is not a multiple of %s", dim_text(size), dim_text(old));
    return remap_axis(g, x, axis, size, dim_div(dim_axis(axis, size), copies));
}

Value *stack(Graph *g, Value *const *parts, int count, int axis) {
    Value **raised = NEW_ARRAY(&g->arena, Value *, count);
    for (int i = 0; i < count; i++) raised[i] = insert_axis(g, parts[i], axis);
    return concat(g, raised, count, axis);
}

Value *mean(Graph *g, Value *x, unsigned axes) {
    Dim count = dim(g, 1);
    for (int k = 0; k < x->shape.rank; k++)
        if (axes >> k & 1) count = dim_mul(count, x->shape.dims[k]);
    return divide(g, sum(g, x, axes), size_as(g, count, x->type));
}

Value *softmax(Graph *g, Value *x, unsigned axes) {
    Value *wide = widen(g, x);
    Value *e = unary(g, SCALAR_EXP, subtract(g, wide, reduce(g, SCALAR_MAX, wide, axes)));
    return cast(g, divide(g, e, sum(g, e, axes)), x->type);
}

// The largest term, which is 1, stays out of the sum, so that a probability near 1 keeps its small logarithm.
Value *log_sum_of_shifted(Graph *g, Value *shifted, unsigned axes) {
    Value *largest = is_zero(g, shifted);
    Value *others = sum(g, where(g, largest, like(g, shifted, 0), unary(g, SCALAR_EXP, shifted)), axes);
    Value *ties = plus(g, sum(g, cast(g, largest, shifted->type), axes), -1);
    return unary(g, SCALAR_LOG1P, add(g, others, ties));
}

Value *log_softmax(Graph *g, Value *x, unsigned axes) {
    Value *wide = widen(g, x), *shifted = subtract(g, wide, reduce(g, SCALAR_MAX, wide, axes));
    return cast(g, subtract(g, shifted, log_sum_of_shifted(g, shifted, axes)), x->type);
}

Value *find_extreme(Graph *g, Scalar op, Value *x, int axis, bool last) {
    Value *found = equal(g, x, reduce(g, op, x, 1U << axis));
    if (dtype_is_float(x->type)) found = either(g, found, is_nan(g, x));
    Value *beaten = size_as(g, last ? dim(g, 0) : dim_addi(x->shape.dims[axis], -1), TYPE_I64);
    return reduce(g, last ? SCALAR_MAX : SCALAR_MIN, where(g, found, iota(g, x->shape, axis), beaten), 1U << axis);
}

Value *take(Graph *g, Value *x, int axis, Value *positions) {
    int added = positions->shape.rank;
    Shape shape = {0};
    push_sizes(g, &shape, &x->shape, 0, axis);
    push_sizes(g, &shape, &positions->shape, 0, added);
    push_sizes(g, &shape, &x->shape, axis + 1, x->shape.rank);
    Dim axes[MAX_RANK], index[MAX_RANK];
    shape_axes(&shape, axes);
    for (int k = 0; k < x->shape.rank; k++) index[k] = k == axis ? dim(g, 0) : axes[k < axis ? k : k + added - 1];
    return gather(g, x, axis, view(g, positions, shape, axes + axis), index);
}

Value *take_along(Graph *g, Value *x, int axis, Value *positions) {
    if (positions->shape.rank != x->shape.rank)
        graph_fail(g, "the indices have %d axes and the data has %d", positions->shape.rank, x->shape.rank);
    Dim index[MAX_RANK];
    shape_axes(&positions->shape, index);
    for (int k = 0; k < x->shape.rank; k++)
        if (k != axis)
            require(g, dim_at_most(positions->shape.dims[k], x->shape.dims[k]),
                    "the indices are larger than the data on axis %d", k);
    index[axis] = dim(g, 0);
    return gather(g, x, axis, positions, index);
}

Value *from_end(Graph *g, Value *positions, Dim size) {
    if (dtype_is_float(positions->type)) graph_fail(g, "indices are %s, not integers", dtype_name(positions->type));
    if (positions->type != TYPE_I32) positions = cast(g, positions, TYPE_I64);
    return where(g, is_negative(g, positions), add(g, positions, size_as(g, size, positions->type)), positions);
}

// Each true element goes to its running count, and every false one to a slot in front, which is then cut off.
Value *true_positions(Graph *g, Value *mask) {
    Dim length = mask->shape.dims[0];
    Value *ones = cast(g, mask, TYPE_I64);
    Dim count = read_size(g, sum(g, ones, 1), 0);
    Value *slots = or_zero(g, mask, scan(g, SCALAR_ADD, ones, 0));
    Value *room = filled(g, TYPE_I64, SHAPE(dim_addi(count, 1)), 0);
    return span(g, scatter(g, SCALAR_CAST, room, 0, slots, count_up(g, length, TYPE_I64)), 0, dim(g, 1), count);
}
