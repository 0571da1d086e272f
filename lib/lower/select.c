// Operators that select elements by their values, so that the size of an output may depend on data.
#include "lower/families.h"
#include "lower/repeat.h"

static Value *lower_top_k(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int axis = attr_axis(n, "axis", -1, x->shape.rank);
    Dim k = n->opset < 10 ? dim(g, attr_count(n, "k", 0)) : read_size(g, input(n, 1), 0);
    require(g, dim_at_most(k, x->shape.dims[axis]), "k is %s, and the axis has only %s elements", dim_text(k),
            dim_text(x->shape.dims[axis]));
    Value *positions = sort(g, x, axis, k, attr_flag(n, "largest", true));
    set_output(n, 1, positions);
    return take_along(g, x, axis, positions);
}

Value *coordinate(Graph *g, Value *positions, const Shape *shape, int axis) {
    positions = divide(g, positions, size_as(g, size_product(g, shape, axis + 1, shape->rank), TYPE_I64));
    return axis ? binary(g, SCALAR_REM, positions, size_as(g, shape->dims[axis], TYPE_I64)) : positions;
}

static Value *lower_non_zero(Graph *g, Node *n) {
    Value *x = input(n, 0), *positions = true_positions(g, flatten(g, cast(g, x, TYPE_BOOL))), *rows[MAX_RANK];
    if (!x->shape.rank) return filled(g, TYPE_I64, SHAPE(dim(g, 0), last_size(positions)), 0);
    for (int k = 0; k < x->shape.rank; k++) rows[k] = coordinate(g, positions, &x->shape, k);
    return stack(g, rows, x->shape.rank, 0);
}

// With no axis, these operators work on the flattened input.
static int optional_axis(const Node *n, Value **x) {
    if (!has_attr(n, "axis")) *x = flatten(n->g, *x);
    return attr_axis(n, "axis", 0, (*x)->shape.rank);
}

static Value *lower_compress(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int axis = optional_axis(n, &x);
    return take(g, x, axis, true_positions(g, cast(g, ranked_input(n, 1, 1, 1), TYPE_BOOL)));
}

// Stable sorts by each column, from the last to the first, put the rows in lexical order.
static void sort_by_column(Graph *g, Iteration *iteration) {
    Value *rows = iteration->context, *order = iteration->carried.items[0];
    Value *keys = take(g, pick(g, rows, 1, dim_sub(dim_addi(last_size(rows), -1), iteration->number)), 0, order);
    iteration->carried.items[0] = take(g, order, 0, sort(g, keys, 0, last_size(keys), false));
}

static Value *inverse_permutation(Graph *g, Value *order) {
    Value *numbers = count_up(g, last_size(order), TYPE_I64);
    return scatter(g, SCALAR_CAST, numbers, 0, order, numbers);
}

// Whether each of the sorted rows differs from the one before.
static Value *starts_group(Graph *g, Value *rows) {
    Dim count = rows->shape.dims[0];
    Value *before = remap_axis(g, rows, 0, count, dim_at_least_zero(dim_addi(dim_axis(0, count), -1)));
    Value *same = either(g, equal(g, rows, before), both(g, is_nan(g, rows), is_nan(g, before)));
    return either(g, flatten(g, reduce(g, SCALAR_MAX, is_zero(g, same), 1U << 1)),
                  is_zero(g, count_up(g, count, TYPE_I64)));
}

static Value *lower_unique(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int axis = optional_axis(n, &x);
    Value *rows = merge_axes(g, move_axis(g, x, axis, 0), 1, x->shape.rank);
    Values start = VALUES(g, count_up(g, rows->shape.dims[0], TYPE_I64));
    Value *order = repeat(g, last_size(rows), start, sort_by_column, rows).items[0];
    Value *starts = starts_group(g, take(g, rows, 0, order)), *first = take(g, order, 0, true_positions(g, starts));
    Value *group = plus(g, scan(g, SCALAR_ADD, cast(g, starts, TYPE_I64), 0), -1);
    group = take(g, group, 0, inverse_permutation(g, order));
    if (!attr_flag(n, "sorted", true)) {
        Value *by_appearance = sort(g, first, 0, last_size(first), false);
        first = take(g, first, 0, by_appearance);
        group = take(g, inverse_permutation(g, by_appearance), 0, group);
    }
    Value *zeros = filled(g, TYPE_I64, first->shape, 0), *ones = filled(g, TYPE_I64, group->shape, 1);
    set_output(n, 1, first);
    set_output(n, 2, group);
    set_output(n, 3, scatter(g, SCALAR_ADD, zeros, 0, group, ones));
    return take(g, x, axis, first);
}

const Operator select_operators[] = {
    OPERATOR("TopK", lower_top_k),
    OPERATOR("NonZero", lower_non_zero),
    OPERATOR("Compress", lower_compress),
    OPERATOR("Unique", lower_unique),
    {0},
};
