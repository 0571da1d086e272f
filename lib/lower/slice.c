// Operators that cut a tensor, pad it or mask it by position.
#include "lower/families.h"

static void require_length(Graph *g, Sizes sizes, int count, const char *name) {
    if (sizes.count != count) graph_fail(g, "%s has %d numbers, and must have %d", name, sizes.count, count);
}

// Where a bound falls on the axis: from 0 to the size going forwards, and one less at each end going backwards.
static Dim slice_bound(Graph *g, Dim bound, Dim size, Dim backwards) {
    Dim low = dim_sub(dim(g, 0), backwards), high = dim_sub(size, backwards);
    if (bound->low >= INT32_MAX && (size->high <= bound->low || bound->low >= SIZE_LIMIT)) return high;
    if (bound->high <= -SIZE_LIMIT) return low;
    return dim_clamp(dim_from_end(bound, size), low, high);
}

static Value *slice_axis(Graph *g, Value *x, int axis, Dim start, Dim end, Dim step) {
    Dim size = x->shape.dims[axis], backwards = dim_negative(step), stride = dim_max(step, dim_muli(step, -1));
    require(g, dim_min(stride, dim(g, 1)), "a step is 0");
    start = slice_bound(g, start, size, backwards);
    start = dim_select(backwards, dim_min(dim_at_least_zero(start), dim_addi(size, -1)), start);
    Dim forwards = dim_sub(slice_bound(g, end, size, backwards), start);
    Dim distance = dim_at_least_zero(dim_select(backwards, dim_muli(forwards, -1), forwards));
    return slice(g, x, axis, start, dim_ceil_div(distance, stride), step);
}

static Value *lower_slice(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Sizes starts = sizes_operand(n, 1, "starts"), ends = sizes_operand(n, 2, "ends");
    Sizes given_axes = sizes_operand(n, 3, "axes"), steps = sizes_operand(n, 4, NULL);
    Sizes axes = checked_axes(g, given_axes, x->shape.rank);
    if (!given_axes.count) axes.count = MIN(axes.count, starts.count);
    require_length(g, starts, axes.count, "starts");
    require_length(g, ends, axes.count, "ends");
    if (steps.count) require_length(g, steps, axes.count, "steps");
    for (int k = 0; k < x->shape.rank; k++) {
        Dim step = steps.count ? value_for_axis(axes, steps.at, k, dim(g, 1)) : dim(g, 1);
        x = slice_axis(g, x, k, value_for_axis(axes, starts.at, k, dim(g, 0)),
                       value_for_axis(axes, ends.at, k, dim(g, SIZE_LIMIT)), step);
    }
    return x;
}

Values split_by_sizes(Graph *g, Value *x, int axis, Sizes sizes) {
    Dim start = dim(g, 0), total = start;
    for (int i = 0; i < sizes.count; i++) total = dim_add(total, dim_at_least_zero(sizes.at[i]));
    require_same(g, total, x->shape.dims[axis], "the sum of the parts and the size of the axis");
    Values parts = {0};
    for (int i = 0; i < sizes.count; i++) {
        Dim size = dim_at_least_zero(sizes.at[i]);
        LIST_PUSH(&g->arena, parts, span(g, x, axis, start, size));
        start = dim_add(start, size);
    }
    return parts;
}

static Value *lower_split(Graph *g, Node *n) {
    Value *x = input(n, 0);
    int axis = attr_axis(n, "axis", 0, x->shape.rank), count = n->outputs.count;
    Sizes sizes = sizes_operand(n, 1, "split");
    if (!sizes.count && count) {
        Dim whole = x->shape.dims[axis], part = dim_ceil_divi(whole, count);
        sizes = new_sizes(g, count);
        for (int i = 0; i < count; i++) sizes.at[i] = part;
        if (n->opset >= 18) sizes.at[count - 1] = dim_sub(whole, dim_muli(part, count - 1));
    }
    require_length(g, sizes, count, "split");
    Values parts = split_by_sizes(g, x, axis, sizes);
    for (int i = 0; i < count; i++) set_output(n, i, parts.items[i]);
    return NULL;
}

typedef enum PadMode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

// Mirrors a position about the first and last elements, as often as it takes.
static Dim reflected(Dim position, Dim size, Dim reach) {
    Dim last = dim_addi(size, -1);
    if (!dim_known_nonnegative(dim_sub(last, reach))) position = dim_mod(position, dim_max(dim_muli(last, 2), size));
    position = dim_max(position, dim_muli(position, -1));
    return dim_min(position, dim_sub(dim_muli(last, 2), position));
}

// Negative amounts cut first, and what is left is then repeated.
static Value *pad_by_copies(Graph *g, Value *x, int axis, Dim before, Dim after, PadMode mode) {
    Dim zero = dim(g, 0), cut_before = dim_min(before, zero), cut_after = dim_min(after, zero);
    Dim old = dim_add(x->shape.dims[axis], dim_add(cut_before, cut_after));
    Dim size = dim_add(x->shape.dims[axis], dim_add(before, after));
    require(g, dim_less(zero, dim_select(dim_equal(old, size), dim_addi(old, 1), old)),
            "axis %d has no elements left to pad with", axis);
    Dim position = dim_sub(dim_axis(axis, size), dim_sub(before, cut_before));
    position = mode == PAD_WRAP      ? dim_mod(position, old)
               : mode == PAD_REFLECT ? reflected(position, old, dim_max(before, after))
                                     : dim_clamp(position, zero, dim_addi(old, -1));
    return remap_axis(g, x, axis, size, dim_sub(position, cut_before));
}

static Value *lower_pad(Graph *g, Node *n) {
    Value *x = input(n, 0), *fill = optional_input(n, 2);
    fill = fill && !dim_is(value_count(g, fill), 0) ? scalar_input(n, 2) : like(g, x, attr_real(n, "value", 0));
    Sizes pads = sizes_operand(n, 1, "pads"), axes = checked_axes(g, sizes_operand(n, 3, NULL), x->shape.rank);
    require_length(g, pads, 2 * axes.count, "pads");
    PadMode mode = ATTR_CHOICE(n, "mode", "constant", "reflect", "edge", "wrap");
    for (int k = 0; k < x->shape.rank; k++) {
        Dim before = value_for_axis(axes, pads.at, k, dim(g, 0));
        Dim after = value_for_axis(axes, pads.at + axes.count, k, dim(g, 0));
        if (dim_is(before, 0) && dim_is(after, 0)) continue;
        x = mode == PAD_CONSTANT ? pad(g, x, k, before, after, fill) : pad_by_copies(g, x, k, before, after, mode);
    }
    return x;
}

static Value *lower_center_crop_pad(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Sizes sizes = read_sizes(g, input(n, 1), 0), axes = checked_axes(g, sizes_operand(n, 2, "axes"), x->shape.rank);
    require_length(g, sizes, axes.count, "shape");
    for (int k = 0; k < x->shape.rank; k++) {
        Dim growth = dim_sub(value_for_axis(axes, sizes.at, k, x->shape.dims[k]), x->shape.dims[k]);
        Dim before = dim_divi(dim_add(growth, dim_negative(growth)), 2); // rounded towards 0
        x = pad(g, x, k, before, dim_sub(growth, before), like(g, x, 0));
    }
    return x;
}

static Value *lower_trilu(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 2, MAX_RANK), *diagonal = scalar_input(n, 1);
    Shape plane = SHAPE(x->shape.dims[last_axis(x) - 1], last_size(x));
    Value *above = subtract(g, iota(g, plane, 1), iota(g, plane, 0));
    if (!diagonal) diagonal = like(g, above, 0);
    return or_zero(g, attr_flag(n, "upper", true) ? at_most(g, diagonal, above) : at_most(g, above, diagonal), x);
}

Value *reverse_within(Graph *g, Value *x, int time_axis, int batch_axis, Value *lengths) {
    Value *steps = iota(g, x->shape, time_axis);
    lengths = along_axis(g, cast(g, lengths, TYPE_I64), batch_axis, x->shape.rank);
    Value *mirrored = subtract(g, plus(g, lengths, -1), steps);
    return take_along(g, x, time_axis, where(g, less(g, steps, lengths), mirrored, steps));
}

static Value *lower_reverse_sequence(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 2, MAX_RANK);
    int time_axis = attr_axis(n, "time_axis", 0, 2);
    if (attr_axis(n, "batch_axis", 1, 2) == time_axis) graph_fail(g, "time_axis and batch_axis are the same");
    return reverse_within(g, x, time_axis, !time_axis, input(n, 1));
}

const Operator slice_operators[] = {
    OPERATOR("Slice", lower_slice),
    OPERATOR("Split", lower_split),
    OPERATOR("Pad", lower_pad),
    OPERATOR("CenterCropPad", lower_center_crop_pad),
    OPERATOR("Trilu", lower_trilu),
    OPERATOR("ReverseSequence", lower_reverse_sequence),
    {0},
};
