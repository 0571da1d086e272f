// Gives convolutions over few channels wider pixels, as a load or an instruction takes as long for a thin one.
#include "compile/rewrites/thin.h"

enum {
    COMMON_STEM_TAPS = 56, // up to which the stem's kernel beats writing out even windows that overlap little
    SLICE_BYTES = 128,     // the most of a pixel that one load takes
    VECTOR_BYTES = 16,
    MOST_OVERLAP = 4,
    MOST_JOINED_OUTPUTS = 256,
    FEW_OUTPUTS = 4,           // which are stored one by one in any case
    FEWEST_JOINED_ROWS = 4096, // with fewer tiles than these make, latency counts for more than loads
};
static const double MOST_JOINED_TIME = 0.75; // as a share of the time before, to pay for a copy that it may need

// Whether each output along the spatial axis reads only the input at its own place.
static bool passes_along(const Value *x, int axis) {
    const Conv *window = &x->attributes.conv;
    return taps_along(x, axis) == 1 && window->stride[axis] == 1 && dim_is(window->before[axis], 0) &&
           x->shape.dims[1 + axis] == x->inputs[0]->shape.dims[1 + axis];
}

bool suits_stem(const Value *x) {
    const Conv *window = &x->attributes.conv;
    int across = x->shape.rank - 3, down = across - 1;
    return pixel_bytes(x) <= STEM_CHANNEL_BYTES && x->inputs[1]->shape.dims[0]->value <= STEM_COLUMNS &&
           window->dilation[down] == 1 && window->dilation[across] == 1 &&
           stem_steps(taps_along(x, down), taps_along(x, across), pixel_bytes(x)) <= STEM_STEPS;
}

static bool passes_along_all(const Value *x) {
    for (int axis = 0; axis < x->shape.rank - 2; axis++)
        if (!passes_along(x, axis)) return false;
    return true;
}

bool only_mixes_channels(const Value *x) { return is_plain_conv(x) && passes_along_all(x); }

// A depthwise filter of one tap is a factor for each channel, which needs no kernel of its own.
Value *one_tap_as_factors(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!is_tensor_core_conv(x) || phase_count(x) > 1 || x->attributes.conv.has_gaps) return NULL;
    Dim channels = x->shape.dims[x->shape.rank - 1];
    if (!dim_is(channels, x->attributes.conv.groups) || value_count(g, x->inputs[1]) != channels) return NULL;
    if (!passes_along_all(x)) return NULL;
    Value *factors = reshape(g, x->inputs[1], SHAPE(channels));
    return binary(g, SCALAR_MUL, cast(g, x->inputs[0], x->type), cast(g, factors, x->type));
}

static Value *merge_axes(Graph *g, Value *x, int first) {
    Shape shape = {x->shape.rank - 1, {0}};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = x->shape.dims[i + (i > first)];
    shape.dims[first] = dim_mul(shape.dims[first], x->shape.dims[first + 1]);
    return reshape(g, x, shape);
}

// A video's first layer often filters each frame by itself.
Value *frames_as_images(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!is_plain_conv(x) || x->shape.rank != 5 || !passes_along(x, 0) || !suits_stem(x)) return NULL;
    const Conv *clip = &x->attributes.conv;
    Conv window = {.groups = 1};
    for (int i = 0; i < 2; i++) {
        window.stride[i] = clip->stride[i + 1];
        window.dilation[i] = clip->dilation[i + 1];
        window.before[i] = clip->before[i + 1];
    }
    Value *images = merge_axes(g, x->inputs[0], 0), *w = merge_axes(g, x->inputs[1], 0);
    return reshape(g, conv(g, images, w, &window, x->shape.dims + 2), x->shape);
}

// The spatial axes along which it pays to write out the windows: all, where those are small or overlap little, and
// else as many as one load takes.
static unsigned axes_to_write_out(const Value *x) {
    int spatial = x->shape.rank - 2;
    int64_t bytes = pixel_bytes(x), taps = 1, strides = 1;
    for (int i = 0; i < spatial; i++) {
        taps *= taps_along(x, i);
        strides *= x->attributes.conv.stride[i];
    }
    bool is_stem = spatial == 2 && suits_stem(x);
    if (bytes > STEM_CHANNEL_BYTES || taps == 1 || (is_stem && taps <= COMMON_STEM_TAPS)) return 0;
    if (taps * bytes <= SLICE_BYTES || taps <= MOST_OVERLAP * strides) return (1U << spatial) - 1;
    unsigned axes = 0;
    for (int i = spatial - 1; i >= 0 && !is_stem; i--) {
        if (taps_along(x, i) == 1 || bytes * taps_along(x, i) > SLICE_BYTES) continue;
        bytes *= taps_along(x, i);
        axes |= 1U << i;
    }
    return axes;
}

// The input as [n, spatial.., channels, taps..], with the outputs' sizes and the taps for each of those axes.
static Value *windows_of(Graph *g, const Value *x, unsigned written) {
    const Conv *window = &x->attributes.conv;
    Value *input = x->inputs[0];
    Shape shape = input->shape;
    Dim index[MAX_RANK];
    shape_axes(&shape, index);
    for (int i = 0; i < x->shape.rank - 2; i++) {
        if (!(written >> i & 1)) continue;
        Dim outputs = shape.dims[1 + i] = x->shape.dims[1 + i], taps = dim(g, taps_along(x, i));
        Dim end =
            dim_addi(dim_muli(dim_addi(outputs, -1), window->stride[i]), (taps->value - 1) * window->dilation[i] + 1);
        Dim after = dim_max(dim_sub(end, dim_add(window->before[i], input->shape.dims[1 + i])), dim(g, 0));
        input = pad(g, input, 1 + i, window->before[i], after, real(g, input->type, 0));
        index[1 + i] = dim_add(dim_muli(dim_axis(1 + i, outputs), window->stride[i]),
                               dim_muli(dim_axis(shape.rank, taps), window->dilation[i]));
        shape.dims[shape.rank++] = taps;
    }
    return view(g, input, shape, index);
}

// Such as a vision transformer's patches. A pixel has each channel's window in turn, as an image's planes have them.
Value *windows_as_channels(Pass *pass, Value *x) {
    Graph *g = pass->g;
    unsigned written = is_plain_conv(x) ? axes_to_write_out(x) : 0;
    if (!written) return NULL;
    int spatial = x->shape.rank - 2, last = spatial + 1;
    Conv window = x->attributes.conv;
    Value *w = x->inputs[1], *pixels = windows_of(g, x, written);
    Shape filters = w->shape;
    for (int i = 0, moved = 0; i < spatial; i++) {
        if (!(written >> i & 1)) continue;
        w = move_axis(g, w, 1 + i - moved++, last);
        filters.dims[last] = dim_mul(filters.dims[last], filters.dims[1 + i]);
        filters.dims[1 + i] = dim(g, 1);
        window.stride[i] = window.dilation[i] = 1;
        window.before[i] = dim(g, 0);
    }
    while (pixels->shape.rank > x->shape.rank) pixels = merge_axes(g, pixels, last);
    if (written == (1U << spatial) - 1)
        return matmul(g, pixels, reshape(g, w, SHAPE(filters.dims[0], filters.dims[last])));
    return conv(g, pixels, reshape(g, w, filters), &window, x->shape.dims + 1);
}

// So many neighbours along the last spatial axis as one pixel.
static Value *wider_pixels(Graph *g, Value *x, int64_t joined) {
    Shape shape = x->shape;
    shape.dims[shape.rank - 2] = dim_divi(shape.dims[shape.rank - 2], joined);
    shape.dims[shape.rank - 1] = dim_muli(shape.dims[shape.rank - 1], joined);
    return reshape(g, x, shape);
}

// TMA and the tensor cores take thin pixels as slowly as those of 32 bytes. So where a convolution only mixes channels,
// neighbours go as one pixel, with a copy of the weights for each. Integers have no NaN for the zeros to spread.
static Value *join_thin_pixels(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!only_mixes_channels(x) || x->type != TYPE_I32) return NULL;
    Value *w = x->inputs[1];
    int last = x->shape.rank - 1;
    int64_t channels = w->shape.dims[last]->value, outputs = w->shape.dims[0]->value;
    int64_t joined = channels > 0 && STEP_BYTES % channels == 0 ? STEP_BYTES / channels : 1;
    if (joined == 1 || joined * outputs > MOST_JOINED_OUTPUTS || !dim_known_multiple(x->shape.dims[last - 1], joined))
        return NULL;
    Shape filters = w->shape;
    filters.dims[0] = dim(g, joined * outputs);
    filters.dims[last] = dim(g, STEP_BYTES);
    Value *input = wider_pixels(g, x->inputs[0], joined);
    w = block_diagonal(g, w, filters, outputs);
    return reshape(g, conv(g, input, w, &x->attributes.conv, input->shape.dims + 1), x->shape);
}

// A filter's row, over pixels of so many neighbours.
typedef struct WideRow {
    int64_t joined, before, taps;
} WideRow;

static WideRow wide_row(const Value *x, int64_t joined) {
    int axis = x->shape.rank - 3;
    int64_t before = x->attributes.conv.before[axis]->value, wide_before = CEIL_DIV(before, joined);
    return (WideRow){joined, wide_before, wide_before + (joined + taps_along(x, axis) - 2 - before) / joined + 1};
}

// For one pixel and one row of the filter, whose taps share a load.
static double row_cycles(const Value *x, WideRow row) {
    enum { INSTRUCTION_ROWS = 64, NARROWEST_TILE = 16 };
    int64_t bytes = row.joined * pixel_bytes(x), steps = row.taps * CEIL_DIV(bytes, STEP_BYTES);
    int64_t columns = ROUND_UP(row.joined * x->inputs[1]->shape.dims[0]->value, NARROWEST_TILE);
    int64_t loads = CEIL_DIV(bytes, SLICE_BYTES);
    double multiplying = (double)steps * wgmma_step_cycles((double)columns) / INSTRUCTION_ROWS;
    return MAX((double)loads * CYCLES_A_PIXEL, multiplying) / (double)row.joined;
}

static WideRow best_row(Graph *g, const Value *x) {
    int width = x->shape.rank - 2;
    Dim outputs = x->shape.dims[width + 1];
    WideRow best = wide_row(x, 1);
    for (int64_t joined = 2; joined * pixel_bytes(x) <= SLICE_BYTES; joined *= 2) {
        if (!dim_known_multiple(x->shape.dims[width], joined) ||
            !dim_known_multiple(x->inputs[0]->shape.dims[width], joined) ||
            dim_typical(dim_div(value_count(g, x), outputs)) < joined * FEWEST_JOINED_ROWS)
            break;
        if (row_cycles(x, wide_row(x, joined)) <= MOST_JOINED_TIME * row_cycles(x, best)) best = wide_row(x, joined);
    }
    return best;
}

// The weights as [neighbours * outputs, taps.., wide taps, neighbours * channels], with -0 where there is no tap.
static Value *wide_filters(Graph *g, const Value *x, WideRow row) {
    int taps = x->shape.rank - 2;
    Dim margin = dim(g, 2 * row.joined), axes[MAX_RANK], index[MAX_RANK];
    Value *w = without_negative_zeros(g, x->inputs[1]);
    Shape shape = {taps + 4, {dim(g, row.joined)}};
    for (int i = 0; i < taps; i++) shape.dims[1 + i] = w->shape.dims[i];
    shape.dims[taps + 1] = dim(g, row.taps);
    shape.dims[taps + 2] = dim(g, row.joined);
    shape.dims[taps + 3] = w->shape.dims[taps + 1];
    shape_axes(&shape, axes);
    for (int i = 0; i < taps; i++) index[i] = axes[1 + i];
    Dim input = dim_add(dim_muli(dim_addi(axes[taps + 1], -row.before), row.joined), axes[taps + 2]);
    index[taps] = dim_add(dim_sub(input, axes[0]), dim_add(x->attributes.conv.before[taps - 1], margin));
    index[taps + 1] = axes[taps + 3];
    w = view(g, pad(g, w, taps, margin, margin, real(g, w->type, -0.0)), shape, index);
    return merge_axes(g, merge_axes(g, w, taps + 2), 0);
}

// A filter over thin pixels, or with few outputs, leaves Hopper's tensor cores waiting for TMA. Over wider pixels it
// has fewer loads and fuller instructions, though some of its weights are zeros.
static Value *join_filtered_pixels(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (pass->compiler->options->sm != 90 || !is_plain_conv(x)) return NULL;
    if (x->inputs[0]->op == OP_VIEW && !x->inputs[0]->inverse) return NULL; // a slice's pixels do not lie end to end
    int axis = x->shape.rank - 3;
    Conv window = x->attributes.conv;
    DType type = x->inputs[1]->type;
    int64_t outputs = x->inputs[1]->shape.dims[0]->value, taps = taps_along(x, axis);
    Dim before = window.before[axis];
    if ((x->type != TYPE_I32 && dtype_bytes(type) == 1) || !pixel_bytes(x) || pixel_bytes(x) % VECTOR_BYTES ||
        !outputs || (outputs > FEW_OUTPUTS && outputs * dtype_bytes(type) % VECTOR_BYTES) || taps == 1 ||
        window.stride[axis] > 1 || window.dilation[axis] > 1 || !dim_is_constant(before) || before->value < 0 ||
        before->value >= taps)
        return NULL;
    WideRow row = best_row(g, x);
    if (row.joined == 1) return NULL;
    Shape shape = x->shape;
    shape.dims[1 + axis] = dim_divi(shape.dims[1 + axis], row.joined);
    window.before[axis] = dim(g, row.before);
    window.has_gaps = dtype_is_float(type);
    Value *input = wider_pixels(g, x->inputs[0], row.joined);
    return reshape(g, conv(g, input, wide_filters(g, x, row), &window, shape.dims + 1), x->shape);
}

// This comes after the passes that look at channels, and once each input is as it will be stored.
void join_pixels(Compiler *compiler) {
    static const Rule rules[] = {join_thin_pixels, join_filtered_pixels};
    if (compiler->options->sm) rewrite(compiler, rules, COUNT_OF(rules), NULL);
}
