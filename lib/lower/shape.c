// Operators that report a tensor's shape, or give its elements another.
#include "lower/families.h"

static Value *lower_identity(Graph *g, Node *n) {
    (void)g;
    n->outputs.items[0] = input_item(n, 0);
    return NULL;
}

static int shape_bound(const Node *n, const char *name, int otherwise, int rank) {
    int64_t bound = attr_int(n, name, otherwise);
    return (int)(bound < 0 ? MAX(bound + rank, 0) : MIN(bound, rank));
}

static Value *lower_shape(Graph *g, Node *n) {
    const Shape *shape = &input(n, 0)->shape;
    int start = shape_bound(n, "start", 0, shape->rank), end = shape_bound(n, "end", shape->rank, shape->rank);
    return dims_value(g, shape->dims + start, MAX(end - start, 0));
}

static Value *lower_size(Graph *g, Node *n) { return size_as(g, value_count(g, input(n, 0)), TYPE_I64); }

// What the other sizes of `to` leave for the one at `open`. Sizes that both shapes have are cancelled before dividing,
// which keeps the quotient simple, and right for an empty batch.
static Dim remaining_size(Graph *g, Shape from, const Shape *to, int open) {
    Dim divisor = dim(g, 1);
    for (int k = 0; k < to->rank; k++) {
        if (k == open) continue;
        int twin = 0;
        while (twin < from.rank && from.dims[twin] != to->dims[k]) twin++;
        if (twin < from.rank)
            from.dims[twin] = dim(g, 1);
        else
            divisor = dim_mul(divisor, to->dims[k]);
    }
    return dim_div(shape_count(g->dims, &from), divisor);
}

// Any size read from data may turn out to be the 0 that copies or the -1 that takes the rest.
static Shape shape_from_data(Graph *g, const Value *x, Shape shape) {
    Dim others = dim(g, 1), open[MAX_RANK];
    for (int k = 0; k < shape.rank; k++) {
        open[k] = dim_negative(shape.dims[k]);
        others = dim_mul(others, dim_max(shape.dims[k], open[k]));
    }
    Dim rest = dim_div(value_count(g, x), others);
    for (int k = 0; k < shape.rank; k++) shape.dims[k] = dim_max(shape.dims[k], dim_mul(open[k], rest));
    require(g, dim_equal(value_count(g, x), shape_count(g->dims, &shape)),
            "a tensor of shape %s does not fit the shape that the data gives", shape_text(g->dims, &x->shape));
    return shape;
}

static Value *lower_reshape(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Sizes sizes = read_sizes(g, input(n, 1), -1);
    Shape shape = sizes_shape(g, sizes);
    for (int k = 0; k < MIN(shape.rank, x->shape.rank) && !attr_flag(n, "allowzero", false); k++)
        if (sizes.from_data || dim_is_constant(shape.dims[k]))
            shape.dims[k] =
                dim_max(shape.dims[k], dim_select(dim_equal(shape.dims[k], dim(g, 0)), x->shape.dims[k], dim(g, -1)));
    if (sizes.from_data) return reshape(g, x, shape_from_data(g, x, shape));
    for (int k = 0, open = 0; k < shape.rank; k++) {
        if (dim_is(shape.dims[k], -1) && open++) graph_fail(g, "the new shape has more than one -1");
        if (!dim_is_constant(shape.dims[k]))
            require(g, dim_at_most(dim(g, 0), shape.dims[k]), "the size %s is negative", dim_text(shape.dims[k]));
    }
    for (int k = 0; k < shape.rank; k++)
        if (dim_is(shape.dims[k], -1)) shape.dims[k] = remaining_size(g, x->shape, &shape, k);
    return reshape(g, x, shape);
}

static Value *lower_flatten(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int rank = x->shape.rank, axis = attr_int(n, "axis", 1) == rank ? rank : attr_axis(n, "axis", 1, rank);
    return reshape(g, x, SHAPE(size_product(g, &x->shape, 0, axis), size_product(g, &x->shape, axis, rank)));
}

// With no axes given, a size that is not fixed is taken not to be 1, as the rank must be known.
static Value *squeeze_all(Graph *g, Value *x) {
    unsigned ones = 0;
    for (int k = 0; k < x->shape.rank; k++) {
        Dim size = x->shape.dims[k];
        if (dim_is(size, 1))
            ones |= 1U << k;
        else
            require(g, dim_sub(dim(g, 1), dim_equal(size, dim(g, 1))),
                    "Squeeze names no axes, so its rank changes when %s is 1: build with that size fixed",
                    dim_text(size));
    }
    return drop_axes(g, x, ones);
}

static Value *lower_squeeze(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Sizes axes = sizes_operand(n, 1, "axes");
    if (!axes.count) return squeeze_all(g, x);
    AxisSet set = axis_set(g, axes, x->shape.rank);
    return reshape(g, x, without_axes(g, &x->shape, &set));
}

static Value *lower_unsqueeze(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Sizes axes = sizes_operand(n, 1, "axes");
    if (!axes.count) return x;
    Shape shape = x->shape;
    for (int i = 0; i < axes.count; i++) push_size(g, &shape, dim(g, 1));
    AxisSet set = axis_set(g, axes, shape.rank);
    Dim source = dim(g, 0); // the next axis of x
    for (int k = 0; k < shape.rank; k++) {
        Dim size = dim(g, 1);
        for (int j = 0; j < x->shape.rank; j++) size = dim_select(dim_equal(source, dim(g, j)), x->shape.dims[j], size);
        shape.dims[k] = dim_select(set.has[k], dim(g, 1), size);
        source = dim_sub(dim_addi(source, 1), set.has[k]);
    }
    return reshape(g, x, shape);
}

static Value *lower_transpose(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Integers given = attr_ints(n, "perm");
    int rank = x->shape.rank, order[MAX_RANK];
    if (given.count && given.count != rank)
        graph_fail(g, "perm lists %d axes, and the input has %d", given.count, rank);
    unsigned seen = 0;
    for (int k = 0; k < rank; k++) {
        order[k] = given.count ? checked_axis(g, given.at[k], rank) : rank - 1 - k;
        seen |= 1U << order[k];
    }
    if (seen != axes_from(0, rank)) graph_fail(g, "perm lists an axis twice");
    return permute(g, x, order);
}

static Value *lower_expand(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Shape asked = sizes_shape(g, read_sizes(g, input(n, 1), 0));
    return broadcast(g, x, broadcast_shapes(g, &x->shape, &asked));
}

static Value *lower_tile(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Sizes repeats = read_sizes(g, input(n, 1), 0);
    if (repeats.count != x->shape.rank) graph_fail(g, "%d repeats are given for %d axes", repeats.count, x->shape.rank);
    for (int k = 0; k < repeats.count; k++) {
        Dim old = x->shape.dims[k], size = dim_mul(old, repeats.at[k]);
        if (size != old) x = remap_axis(g, x, k, size, dim_mod(dim_axis(k, size), old));
    }
    return x;
}

static Value *lower_concat(Graph *g, Node *n) {
    Values parts = all_inputs(n);
    return concat(g, parts.items, parts.count, attr_axis(n, "axis", 0, parts.items[0]->shape.rank));
}

static Value *lower_depth_to_space(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 4, 4);
    Dim block = dim(g, attr_count(n, "blocksize", 0)), depth = dim_div(x->shape.dims[1], dim_mul(block, block));
    if (ATTR_CHOICE(n, "mode", "DCR", "CRD"))
        x = permute(g, replace_axes(g, x, 1, 2, SHAPE(depth, block, block)), (int[]){0, 1, 4, 2, 5, 3});
    else
        x = permute(g, replace_axes(g, x, 1, 2, SHAPE(block, block, depth)), (int[]){0, 3, 4, 1, 5, 2});
    return merge_axes(g, merge_axes(g, x, 4, 6), 2, 4);
}

static Value *lower_space_to_depth(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 4, 4);
    Dim block = dim(g, attr_count(n, "blocksize", 0));
    x = replace_axes(g, x, 2, 4,
                     SHAPE(dim_div(x->shape.dims[2], block), block, dim_div(x->shape.dims[3], block), block));
    bool depth_first = ATTR_CHOICE(n, "mode", "DCR", "CRD");
    return merge_axes(g, permute(g, x, depth_first ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 3, 5, 1, 2, 4}), 1, 4);
}

const Operator shape_operators[] = {
    OPERATOR("Identity", lower_identity),
    OPERATOR("Shape", lower_shape),
    OPERATOR("Size", lower_size),
    OPERATOR("Reshape", lower_reshape),
    OPERATOR("Flatten", lower_flatten),
    OPERATOR("Squeeze", lower_squeeze, .note = "with no axes given, a size that is not fixed must not be 1"),
    OPERATOR("Unsqueeze", lower_unsqueeze),
    OPERATOR("Transpose", lower_transpose),
    OPERATOR("Expand", lower_expand),
    OPERATOR("Tile", lower_tile),
    OPERATOR("Concat", lower_concat),
    OPERATOR("DepthToSpace", lower_depth_to_space),
    OPERATOR("SpaceToDepth", lower_space_to_depth),
    {0},
};
