// Convolutions. The primitive is channels last; the compiler cancels the permutes between layers.
#include "lower/families.h"
#include "lower/window.h"

Value *convolve(Graph *g, Value *x, Value *w, const Window *window, int groups) {
    Conv how = {.groups = groups};
    for (int k = 0; k < window->rank; k++) {
        how.stride[k] = window->stride[k];
        how.dilation[k] = window->dilation[k];
        how.spread[k] = 1;
        how.before[k] = window->before[k];
    }
    return conv(g, x, w, &how, window->output);
}

static int spatial_rank(Graph *g, const Value *x, const Value *w) {
    if (x->shape.rank < 3) graph_fail(g, "the input has %d axes, and must have at least 3", x->shape.rank);
    if (w->shape.rank != x->shape.rank)
        graph_fail(g, "the kernel has %d axes and the input has %d spatial ones", w->shape.rank - 2, x->shape.rank - 2);
    return x->shape.rank - 2;
}

Window conv_operands(const Node *n, Value **x, Value **w) {
    int rank = spatial_rank(n->g, *x, *w);
    Window window = sliding_window(n, (*x)->shape.dims + 2, (*w)->shape.dims + 2, rank);
    *x = channels_last(n->g, *x);
    *w = channels_last(n->g, *w);
    return window;
}

static Value *finish(Graph *g, Value *sums, Value *bias, DType type) {
    if (bias) bias = reshape(g, bias, SHAPE(last_size(sums)));
    return channels_first(g, add_optional(g, cast(g, sums, type), bias));
}

static Value *lower_conv(Graph *g, Node *n) {
    Value *x = input(n, 0), *w = input(n, 1);
    Window window = conv_operands(n, &x, &w);
    return finish(g, convolve(g, x, w, &window, attr_count(n, "group", 1)), optional_input(n, 2), x->type);
}

// A transposed convolution's padding cuts its output. Where the output size is set instead, the padding follows.
static void size_transposed(const Node *n, Window *window, int k) {
    Graph *g = n->g;
    Integers asked = attr_ints(n, "output_shape");
    Dim full = dim_add(dim_muli(dim_addi(window->input[k], -1), window->stride[k]), window_extent(window, k));
    full = dim_addi(full, window_attribute(n, "output_padding", k, window->rank, 0));
    if (!asked.count && auto_pad(n) < PAD_SAME_UPPER) {
        window->output[k] = dim_at_least_zero(dim_sub(full, dim_add(window->before[k], window->after[k])));
        return;
    }
    int count = asked.count == window->rank + 2 ? asked.count : window->rank;
    window->output[k] = asked.count ? dim(g, window_attribute(n, "output_shape", count - window->rank + k, count, 0))
                                    : dim_muli(window->input[k], window->stride[k]);
    Dim total = dim_at_least_zero(dim_sub(full, window->output[k]));
    window->before[k] = auto_pad(n) == PAD_SAME_UPPER ? dim_divi(total, 2) : dim_ceil_divi(total, 2);
}

static Value *lower_conv_transpose(Graph *g, Node *n) {
    Value *x = input(n, 0), *w = input(n, 1);
    int rank = spatial_rank(g, x, w);
    Window window = read_window(n, x->shape.dims + 2, w->shape.dims + 2, rank);
    Conv how = {.groups = attr_count(n, "group", 1)};
    // From [groups * c, o, taps..] to [groups * o, taps reversed.., c].
    w = merge_axes(g, move_axis(g, split_axis(g, w, 0, dim(g, how.groups)), 1, rank + 2), 0, 2);
    for (int k = 0; k < rank; k++) {
        size_transposed(n, &window, k);
        w = flip(g, w, 1 + k);
        how.stride[k] = 1;
        how.dilation[k] = window.dilation[k];
        how.spread[k] = window.stride[k];
        how.before[k] = dim_sub(dim_addi(window_extent(&window, k), -1), window.before[k]);
    }
    return finish(g, conv(g, channels_last(g, x), w, &how, window.output), optional_input(n, 2), x->type);
}

static Value *lower_causal_conv(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 3, 3), *w = ranked_input(n, 1, 3, 3), *past = optional_input(n, 3);
    Dim channels = w->shape.dims[0], length = last_size(x);
    if (!dim_is_constant(channels) || channels->value > INT32_MAX) graph_fail(g, "the channel count is not fixed");
    Window window = {.rank = 1, .stride = {1}, .dilation = {attr_count(n, "dilation", 1)}, .taps = {last_size(w)}};
    window.before[0] = dim(g, 0);
    window.output[0] = length;
    Dim history = dim_addi(window_extent(&window, 0), -1);
    Value *all = past ? concat(g, (Value *[]){past, x}, 2, 2) : pad(g, x, 2, history, dim(g, 0), like(g, x, 0));
    require_same(g, last_size(all), dim_add(length, history), "the lengths given and needed, with the past state,");
    set_output(n, 1, span(g, all, 2, length, history));
    Value *sums = convolve(g, channels_last(g, all), channels_last(g, w), &window, (int)channels->value);
    Value *y = finish(g, sums, optional_input(n, 2), sums->type);
    return cast(g, ATTR_CHOICE(n, "activation", "none", "silu", "swish") ? unary(g, SCALAR_SILU, y) : y, x->type);
}

// Each pixel sums, over the taps, the column whose window has that tap on it.
static Value *lower_col2im(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 3, 3);
    Sizes image = read_sizes(g, input(n, 1), 0), block = read_sizes(g, input(n, 2), 1);
    if (image.count != block.count) graph_fail(g, "the image has %d axes and the block %d", image.count, block.count);
    Window window = sliding_window(n, image.at, block.at, image.count);
    int rank = window.rank;
    Dim taps = dim(g, 1), windows = taps, tap = dim(g, 0), column = tap, covered = taps, axes[MAX_RANK];
    for (int k = 0; k < rank; k++) taps = dim_mul(taps, block.at[k]);
    Shape shape = SHAPE(x->shape.dims[0], dim_div(x->shape.dims[1], taps));
    for (int k = 0; k < 2 * rank; k++) push_size(g, &shape, k < rank ? image.at[k] : block.at[k - rank]);
    shape_axes(&shape, axes);
    for (int k = 0; k < rank; k++) {
        Dim own_tap = axes[2 + rank + k],
            offset = dim_sub(axes[2 + k], window_position(&window, k, dim(g, 0), own_tap));
        Dim own = dim_clamp(dim_divi(offset, window.stride[k]), dim(g, 0), dim_addi(window.output[k], -1));
        covered = dim_min(covered, dim_equal(dim_muli(own, window.stride[k]), offset));
        tap = dim_add(dim_mul(tap, block.at[k]), own_tap);
        column = dim_add(dim_mul(column, window.output[k]), own);
        windows = dim_mul(windows, window.output[k]);
    }
    require_same(g, last_size(x), windows, "the numbers of columns and of windows");
    require(g, dim_min(windows, dim(g, 1)), "no block fits the image");
    Value *terms = view(g, x, shape, (Dim[]){axes[0], dim_add(dim_mul(axes[1], taps), tap), column});
    terms = or_zero(g, cast(g, index_value(g, shape, covered), TYPE_BOOL), terms);
    return drop_axes(g, sum(g, terms, axes_from(2 + rank, shape.rank)), axes_from(2 + rank, shape.rank));
}

const Operator conv_operators[] = {
    OPERATOR("Conv", lower_conv),
    OPERATOR("ConvTranspose", lower_conv_transpose),
    OPERATOR("CausalConvWithState", lower_causal_conv),
    OPERATOR("Col2Im", lower_col2im),
    OPERATOR(MICROSOFT "FusedConv", lower_by_parts),
    {0},
};
