// Operators that read or write at positions given as data.
#include "lower/families.h"

// One known position, or several evenly spaced, is a view. NULL for other indices.
static Value *gather_as_view(Graph *g, Value *x, int axis, Value *indices) {
    Sizes known;
    if (indices->shape.rank > 1 || !known_sizes(g, indices, &known) || !known.count) return NULL;
    Dim size = x->shape.dims[axis], first = dim_from_end(known.at[0], size);
    Dim step = known.count > 1 ? dim_sub(dim_from_end(known.at[1], size), first) : dim(g, 1);
    for (int i = 1; i < known.count; i++)
        if (dim_from_end(known.at[i], size) != dim_add(first, dim_muli(step, i))) return NULL;
    for (int i = 0; i < known.count; i += MAX(known.count - 1, 1)) {
        Dim position = dim_add(first, dim_muli(step, i));
        require(g, dim_min(dim_less(dim(g, -1), position), dim_less(position, size)),
                "index %s is out of range for a size of %s", dim_text(known.at[i]), dim_text(size));
    }
    if (!indices->shape.rank) return pick(g, x, axis, first);
    return slice(g, x, axis, first, dim(g, known.count), step);
}

static Value *lower_gather(Graph *g, Node *n) {
    Value *x = input(n, 0), *indices = input(n, 1);
    int axis = attr_axis(n, "axis", 0, x->shape.rank);
    Value *viewed = gather_as_view(g, x, axis, indices);
    return viewed ? viewed : take(g, x, axis, from_end(g, indices, x->shape.dims[axis]));
}

static Value *lower_gather_elements(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int axis = attr_axis(n, "axis", 0, x->shape.rank);
    return take_along(g, x, axis, from_end(g, input(n, 1), x->shape.dims[axis]));
}

// Appends a coordinate to a row-major position. One out of range makes it negative for good, which fails the run.
static Value *extend_position(Graph *g, Value *position, Value *coordinate, Dim size) {
    coordinate = from_end(g, cast(g, coordinate, TYPE_I64), size);
    Value *extended = add(g, multiply(g, position, size_as(g, size, TYPE_I64)), coordinate);
    return where(g, within(g, coordinate, size), extended, like(g, extended, -1));
}

static int tuple_length(Graph *g, const Value *indices, int most) {
    Dim length = last_size(indices);
    if (!dim_is_constant(length) || length->value > most)
        graph_fail(g, "the last size of the indices is %s, and must be fixed and at most %d", dim_text(length), most);
    return (int)length->value;
}

// Turns each tuple of coordinates along axes `first` and on into one position among all those axes.
static Value *tuple_positions(Graph *g, Value *indices, const Shape *shape, int first, int length) {
    Shape tuples = indices->shape;
    tuples.rank--;
    Value *position = filled(g, TYPE_I64, tuples, 0);
    for (int k = 0; k < length; k++)
        position = extend_position(g, position, pick(g, indices, tuples.rank, dim(g, k)), shape->dims[first + k]);
    return position;
}

static Value *lower_gather_nd(Graph *g, Node *n) {
    Value *x = input(n, 0), *indices = ranked_input(n, 1, 1, MAX_RANK);
    int batch = attr_axis(n, "batch_dims", 0, MIN(x->shape.rank, indices->shape.rank));
    int length = tuple_length(g, indices, x->shape.rank - batch);
    Value *positions = tuple_positions(g, indices, &x->shape, batch, length);
    x = merge_axes(g, x, batch, batch + length);
    Shape shape = positions->shape;
    push_sizes(g, &shape, &x->shape, batch + 1, x->shape.rank);
    Dim axes[MAX_RANK], index[MAX_RANK];
    shape_axes(&shape, axes);
    for (int k = 0; k < batch; k++) require_same(g, x->shape.dims[k], shape.dims[k], "the batch sizes");
    for (int k = 0; k < x->shape.rank; k++)
        index[k] = k < batch ? axes[k] : k == batch ? dim(g, 0) : axes[k + shape.rank - x->shape.rank];
    return gather(g, x, batch, view(g, positions, shape, axes), index);
}

static Value *scatter_reducing(Graph *g, Node *n, Value *x, int axis, Value *positions, Value *updates) {
    static const Scalar reductions[] = {SCALAR_CAST, SCALAR_ADD, SCALAR_MUL, SCALAR_MAX, SCALAR_MIN};
    int choice = ATTR_CHOICE(n, "reduction", "none", "add", "mul", "max", "min", "mean");
    if (choice < COUNT_OF(reductions)) return scatter(g, reductions[choice], x, axis, positions, updates);
    DType wide = dtype_is_float(x->type) ? widen(g, x)->type : x->type == TYPE_U64 ? TYPE_U64 : TYPE_I64;
    Value *total = scatter(g, SCALAR_ADD, cast(g, x, wide), axis, positions, cast(g, updates, wide));
    Value *count =
        scatter(g, SCALAR_ADD, filled(g, wide, x->shape, 1), axis, positions, filled(g, wide, updates->shape, 1));
    return cast(g, dtype_is_float(wide) ? divide(g, total, count) : floor_divide(g, total, count), x->type);
}

static Value *lower_scatter_elements(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int rank = x->shape.rank, axis = attr_axis(n, "axis", 0, rank);
    Value *indices = cast(g, ranked_input(n, 1, rank, rank), TYPE_I64);
    Value *updates = reshape(g, input(n, 2), indices->shape);
    Shape aligned = x->shape;
    aligned.dims[axis] = indices->shape.dims[axis];
    if (shape_equal(&aligned, &indices->shape))
        return scatter_reducing(g, n, x, axis, from_end(g, indices, x->shape.dims[axis]), updates);
    Value *positions = like(g, indices, 0);
    for (int k = 0; k < rank; k++)
        positions = extend_position(g, positions, k == axis ? indices : iota(g, indices->shape, k), x->shape.dims[k]);
    return reshape(g, scatter_reducing(g, n, flatten(g, x), 0, flatten(g, positions), flatten(g, updates)), x->shape);
}

static Value *lower_scatter_nd(Graph *g, Node *n) {
    Value *x = input(n, 0), *indices = ranked_input(n, 1, 1, MAX_RANK);
    int length = tuple_length(g, indices, x->shape.rank);
    Value *positions = flatten(g, tuple_positions(g, indices, &x->shape, 0, length));
    Dim inner = size_product(g, &x->shape, length, x->shape.rank);
    Value *rows = reshape(g, x, SHAPE(size_product(g, &x->shape, 0, length), inner));
    Value *updates = reshape(g, input(n, 2), SHAPE(positions->shape.dims[0], inner));
    positions = broadcast(g, insert_axis(g, positions, 1), updates->shape);
    return reshape(g, scatter_reducing(g, n, rows, 0, positions, updates), x->shape);
}

static Value *lower_tensor_scatter(Graph *g, Node *n) {
    Value *cache = ranked_input(n, 0, 2, MAX_RANK), *starts = optional_input(n, 2);
    int rank = cache->shape.rank, axis = attr_axis(n, "axis", -2, rank);
    Value *update = ranked_input(n, 1, rank, rank), *positions = iota(g, update->shape, axis);
    if (starts) positions = add_optional(g, positions, along_axis(g, starts, 0, rank));
    if (ATTR_CHOICE(n, "mode", "linear", "circular"))
        positions = binary(g, SCALAR_REM, positions, size_as(g, cache->shape.dims[axis], TYPE_I64));
    return scatter(g, SCALAR_CAST, cache, axis, positions, update);
}

static Value *lower_one_hot(Graph *g, Node *n) {
    Value *indices = cast(g, input(n, 0), TYPE_I64), *values = reshape(g, input(n, 2), SHAPE(dim(g, 2)));
    Dim depth = read_size(g, input(n, 1), 0);
    int rank = indices->shape.rank + 1, axis = attr_axis(n, "axis", -1, rank);
    Value *hot = insert_axis(g, from_end(g, indices, depth), axis);
    hot = equal(g, hot, along_axis(g, count_up(g, depth, TYPE_I64), axis, rank));
    return where(g, hot, pick(g, values, 0, dim(g, 1)), pick(g, values, 0, dim(g, 0)));
}

const Operator index_operators[] = {
    OPERATOR("Gather", lower_gather),
    OPERATOR("GatherElements", lower_gather_elements),
    OPERATOR("GatherND", lower_gather_nd),
    OPERATOR("Scatter", lower_scatter_elements),
    OPERATOR("ScatterElements", lower_scatter_elements),
    OPERATOR("ScatterND", lower_scatter_nd),
    OPERATOR("TensorScatter", lower_tensor_scatter),
    OPERATOR("OneHot", lower_one_hot),
    {0},
};
