// Pools: a reduction over a windowed view [n, output.., taps.., c].
#include "lower/families.h"
#include "lower/window.h"

typedef struct Windows {
    Window window;
    Value *elements; // positions outside the input repeat its edge
    Value *inside;   // false at those positions; NULL when there are none
    Dim positions[MAX_SPATIAL];
    unsigned tap_axes;
} Windows;

static Windows view_windows(Graph *g, const Node *n) {
    Value *x = ranked_input(n, 0, 3, 2 + MAX_SPATIAL);
    int rank = x->shape.rank - 2;
    Windows all = {.window = sliding_window(n, x->shape.dims + 2, NULL, rank),
                   .tap_axes = axes_from(1 + rank, 1 + 2 * rank)};
    const Window *window = &all.window;
    Shape shape = SHAPE(x->shape.dims[0]);
    for (int k = 0; k < 2 * rank; k++) push_size(g, &shape, k < rank ? window->output[k] : window->taps[k - rank]);
    push_size(g, &shape, x->shape.dims[1]);
    Dim axes[MAX_RANK], index[MAX_RANK];
    shape_axes(&shape, axes);
    index[0] = axes[0];
    index[1 + rank] = axes[1 + 2 * rank];
    for (int k = 0; k < rank; k++) {
        Dim position = window_position(window, k, axes[1 + k], axes[1 + rank + k]);
        bool overhangs =
            !dim_is(window->before[k], 0) || !dim_is(window->after[k], 0) || attr_flag(n, "ceil_mode", false);
        index[1 + k] = overhangs ? dim_clamp(position, dim(g, 0), dim_addi(window->input[k], -1)) : position;
        all.positions[k] = index[1 + k];
        if (index[1 + k] == position) continue;
        require(g, dim_at_most(dim_min(window->output[k], dim(g, 1)), window->input[k]), "the input is empty");
        Value *inside = within(g, index_value(g, shape, position), window->input[k]);
        all.inside = all.inside ? both(g, all.inside, inside) : inside;
    }
    all.elements = view(g, channels_last(g, x), shape, index);
    return all;
}

static Value *masked(Graph *g, const Windows *all, Value *x, Value *fill) {
    return all->inside ? where(g, all->inside, x, fill) : x;
}

static Value *finish(Graph *g, const Windows *all, Value *reduced, DType type) {
    return channels_first(g, cast(g, drop_axes(g, reduced, all->tap_axes), type));
}

// Where each window's first largest element is, counted through the whole input.
static Value *largest_positions(Graph *g, const Node *n, const Windows *all, Value *largest) {
    const Shape *shape = &all->elements->shape;
    int rank = all->window.rank;
    bool column_major = attr_flag(n, "storage_order", false);
    Dim channels = last_size(all->elements);
    Dim position = dim_add(dim_mul(dim_axis(0, shape->dims[0]), channels), dim_axis(shape->rank - 1, channels));
    for (int i = 0; i < rank; i++) {
        int k = column_major ? rank - 1 - i : i;
        position = dim_add(dim_mul(position, all->window.input[k]), all->positions[k]);
    }
    Value *found = masked(g, all, equal(g, all->elements, largest), real(g, TYPE_BOOL, 0));
    Value *tap = find_extreme(g, SCALAR_MAX, merge_axes(g, found, 1 + rank, 1 + 2 * rank), 1 + rank, false);
    Value *positions = merge_axes(g, index_value(g, *shape, position), 1 + rank, 1 + 2 * rank);
    return channels_first(g, drop_axes(g, take_along(g, positions, 1 + rank, tap), 1U << (1 + rank)));
}

// A repeated edge changes no maximum, unless dilation steps over the edge itself.
static Value *lower_max_pool(Graph *g, Node *n) {
    Windows all = view_windows(g, n);
    Value *x = all.elements;
    for (int k = 0; k < all.window.rank; k++)
        if (all.window.dilation[k] > 1)
            x = masked(g, &all, all.elements, literal(g, x->type, scalar_identity(SCALAR_MAX, x->type)));
    Value *largest = reduce(g, SCALAR_MAX, x, all.tap_axes);
    if (wants_output(n, 1)) set_output(n, 1, largest_positions(g, n, &all, largest));
    return finish(g, &all, largest, x->type);
}

// How many of a window's taps on one axis fall from `low` to below `high`.
static Dim taps_between(const Window *window, int k, Dim low, Dim high) {
    Dim start = window_position(window, k, dim_axis(1 + k, window->output[k]), dim_int(low->pool, 0));
    Dim first = dim_at_least_zero(dim_ceil_divi(dim_sub(low, start), window->dilation[k]));
    return dim_sub(dim_min(window->taps[k], dim_ceil_divi(dim_sub(high, start), window->dilation[k])), first);
}

// The specification does not say whether taps that ceil_mode puts past the padding count as padding. PyTorch leaves
// them out, and has no dilation; ONNX's test of a dilated window counts them. Each is followed where it speaks.
static Value *lower_average_pool(Graph *g, Node *n) {
    Windows all = view_windows(g, n);
    const Window *window = &all.window;
    Value *x = widen(g, all.elements), *total = sum(g, masked(g, &all, x, like(g, x, 0)), all.tap_axes);
    bool with_padding = attr_flag(n, "count_include_pad", false);
    Dim count = dim(g, 1);
    for (int k = 0; k < window->rank; k++) {
        Dim low = with_padding ? dim_muli(window->before[k], -1) : dim(g, 0);
        Dim high = with_padding ? dim_add(window->input[k], window->after[k]) : window->input[k];
        bool whole = !all.inside || (with_padding && window->dilation[k] > 1);
        count = dim_mul(count, whole ? window->taps[k] : taps_between(window, k, low, high));
    }
    Value *divisor = count->axes ? cast(g, index_value(g, total->shape, count), x->type) : size_as(g, count, x->type);
    return finish(g, &all, divide(g, total, divisor), all.elements->type);
}

static Value *lower_lp_pool(Graph *g, Node *n) {
    Windows all = view_windows(g, n);
    Value *x = masked(g, &all, all.elements, like(g, all.elements, 0));
    return finish(g, &all, lp_length(g, x, attr_count(n, "p", 2), all.tap_axes), x->type);
}

enum { AVERAGE, LARGEST, LP_LENGTH };

static Value *lower_global_pool(Graph *g, Node *n) {
    Value *x = channels_last(g, ranked_input(n, 0, 2, MAX_RANK));
    unsigned axes = axes_from(1, last_axis(x));
    Value *y = n->variant == AVERAGE   ? mean(g, widen(g, x), axes)
               : n->variant == LARGEST ? reduce(g, SCALAR_MAX, x, axes)
                                       : lp_length(g, x, attr_count(n, "p", 2), axes);
    return channels_first(g, cast(g, y, x->type));
}

static Value *lower_nhwc_max_pool(Graph *g, Node *n) {
    return channels_last(g, LOWER_AS(n, "MaxPool", channels_first(g, ranked_input(n, 0, 3, MAX_RANK))));
}

static Value *lower_max_unpool(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 3, MAX_RANK);
    Window window = read_window(n, x->shape.dims + 2, NULL, x->shape.rank - 2);
    Shape shape = x->shape;
    for (int k = 0; k < window.rank; k++) {
        Dim end = window_position(&window, k, dim_addi(window.input[k], -1), window.taps[k]);
        shape.dims[2 + k] = dim_at_least_zero(dim_sub(end, window.after[k]));
    }
    if (optional_input(n, 2)) shape = sizes_shape(g, read_sizes(g, input(n, 2), 0));
    Value *zeros = flatten(g, filled(g, x->type, shape, 0));
    return reshape(g, scatter(g, SCALAR_CAST, zeros, 0, flatten(g, input(n, 1)), flatten(g, x)), shape);
}

const Operator pool_operators[] = {
    OPERATOR("MaxPool", lower_max_pool),
    OPERATOR("AveragePool", lower_average_pool,
             .note = "count_include_pad counts what ceil_mode adds only along dilated axes"),
    OPERATOR("LpPool", lower_lp_pool),
    OPERATOR("GlobalAveragePool", lower_global_pool, AVERAGE),
    OPERATOR("GlobalMaxPool", lower_global_pool, LARGEST),
    OPERATOR("GlobalLpPool", lower_global_pool, LP_LENGTH),
    OPERATOR("MaxUnpool", lower_max_unpool),
    OPERATOR(MICROSOFT "NhwcMaxPool", lower_nhwc_max_pool),
    {0},
};
