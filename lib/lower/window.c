// Reads a sliding window's strides, dilations and padding, and works out its output sizes.
#include "lower/window.h"

#include <inttypes.h>

AutoPad auto_pad(const Node *n) { return ATTR_CHOICE(n, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"); }

int window_attribute(const Node *n, const char *name, int at, int count, int least) {
    Integers list = attr_ints(n, name);
    if (!list.count) return least;
    if (list.count != count) graph_fail(n->g, "%s has %d numbers, and must have %d", name, list.count, count);
    if (list.at[at] < least || list.at[at] > 1 << 24)
        graph_fail(n->g, "%s holds %" PRId64 ", which is not from %d to %d", name, list.at[at], least, 1 << 24);
    return (int)list.at[at];
}

Window read_window(const Node *n, const Dim *input, const Dim *taps, int rank) {
    Graph *g = n->g;
    if (rank < 1 || rank > MAX_SPATIAL) graph_fail(g, "it has %d spatial axes, not 1 to %d", rank, MAX_SPATIAL);
    if (!taps && !has_attr(n, "kernel_shape")) graph_fail(g, "the attribute kernel_shape is missing");
    Window window = {.rank = rank};
    bool padded = auto_pad(n) == PAD_GIVEN;
    for (int k = 0; k < rank; k++) {
        window.input[k] = input[k];
        window.taps[k] = taps ? taps[k] : dim(g, window_attribute(n, "kernel_shape", k, rank, 1));
        window.stride[k] = window_attribute(n, "strides", k, rank, 1);
        window.dilation[k] = window_attribute(n, "dilations", k, rank, 1);
        window.before[k] = dim(g, padded ? window_attribute(n, "pads", k, 2 * rank, 0) : 0);
        window.after[k] = dim(g, padded ? window_attribute(n, "pads", rank + k, 2 * rank, 0) : 0);
    }
    return window;
}

Dim window_extent(const Window *window, int axis) {
    return dim_addi(dim_muli(dim_addi(window->taps[axis], -1), window->dilation[axis]), 1);
}

Dim window_position(const Window *window, int axis, Dim output, Dim tap) {
    Dim start = dim_sub(dim_muli(output, window->stride[axis]), window->before[axis]);
    return dim_add(start, dim_muli(tap, window->dilation[axis]));
}

static void pad_to_same(Window *window, int k, AutoPad mode) {
    window->output[k] = dim_ceil_divi(window->input[k], window->stride[k]);
    Dim covered = dim_add(dim_muli(dim_addi(window->output[k], -1), window->stride[k]), window_extent(window, k));
    Dim total = dim_at_least_zero(dim_sub(covered, window->input[k]));
    window->before[k] = mode == PAD_SAME_UPPER ? dim_divi(total, 2) : dim_ceil_divi(total, 2);
    window->after[k] = dim_sub(total, window->before[k]);
}

static void count_windows(Graph *g, Window *window, int k, bool round_up) {
    int stride = window->stride[k];
    Dim filled_end = dim_add(window->input[k], window->before[k]);
    Dim room = dim_sub(dim_add(filled_end, window->after[k]), window_extent(window, k));
    Dim count = dim_addi(round_up ? dim_ceil_divi(room, stride) : dim_divi(room, stride), 1);
    if (round_up) count = dim_min(count, dim_ceil_divi(filled_end, stride)); // none starts in the padding after
    require(g, dim_less(dim(g, -1), count), "the window of %s is larger than the input of %s on spatial axis %d",
            dim_text(window_extent(window, k)), dim_text(window->input[k]), k);
    window->output[k] = dim_at_least_zero(count);
}

Window sliding_window(const Node *n, const Dim *input, const Dim *taps, int rank) {
    Window window = read_window(n, input, taps, rank);
    AutoPad mode = auto_pad(n);
    for (int k = 0; k < rank; k++)
        if (mode >= PAD_SAME_UPPER)
            pad_to_same(&window, k, mode);
        else
            count_windows(n->g, &window, k, attr_flag(n, "ceil_mode", false));
    return window;
}
