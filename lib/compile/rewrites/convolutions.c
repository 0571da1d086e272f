// Restates the convolutions that tensor cores would do badly as ones that they do well.
#include "compile/rewrites/thin.h"

enum {
    MOST_PHASES = 64,
    MOST_BANDS = 3,
};
// What pays for two more launches with smaller tiles: a share of the multiply-adds, and some 5 microseconds of them.
static const double LEAST_SAVED_SHARE = 0.25, LEAST_SAVED_WORK = 3e9;

// Gives the weights' `axis` of taps a filter for each phase, as two axes: the phases, then their taps. Sets the window.
static Value *split_taps(Graph *g, const Value *x, int spatial, Value *w, int axis, Conv *window) {
    int64_t spread = window->spread[spatial], before = window->before[spatial]->value, taps = taps_along(x, spatial);
    int64_t first = -rounded_down(before, spread), last = rounded_down(spread - 1 + taps - 1 - before, spread);
    Shape shape = {w->shape.rank + 1, {0}};
    Dim axes[MAX_RANK], index[MAX_RANK];
    for (int i = 0; i < w->shape.rank; i++) shape.dims[i + (i > axis)] = w->shape.dims[i];
    shape.dims[axis] = dim(g, spread);
    shape.dims[axis + 1] = dim(g, last - first + 1);
    shape_axes(&shape, axes);
    for (int i = 0; i < w->shape.rank; i++) index[i] = axes[i + (i > axis)];
    // Output `spread * u + phase` reads input `u + first + j` through this tap, counted in the padded filter.
    index[axis] = dim_addi(dim_sub(dim_muli(axes[axis + 1], spread), axes[axis]), first * spread + before + spread);
    window->before[spatial] = dim(g, -first);
    window->spread[spatial] = 1;
    window->has_gaps |= dtype_is_float(w->type) && (last - first + 1) * spread > taps;
    return view(g, pad(g, w, axis, dim(g, spread), dim(g, spread), real(g, w->type, -0.0)), shape, index);
}

// From [n, coarse.., groups * phases.. * channels] to [n, coarse * phase.., groups * channels], cut to x's shape.
static Value *interleave_phases(Graph *g, const Value *x, Value *coarse) {
    int spatial = x->shape.rank - 2, groups = x->attributes.conv.groups, order[MAX_RANK] = {0};
    Shape split = coarse->shape, whole = x->shape;
    split.rank = 2 * spatial + 3;
    split.dims[spatial + 1] = dim(g, groups);
    split.dims[2 * spatial + 2] = dim_divi(x->shape.dims[spatial + 1], groups);
    for (int i = 0; i < spatial; i++) {
        split.dims[spatial + 2 + i] = dim(g, x->attributes.conv.spread[i]);
        whole.dims[1 + i] = dim_mul(coarse->shape.dims[1 + i], split.dims[spatial + 2 + i]);
        order[1 + 2 * i] = 1 + i;
        order[2 + 2 * i] = spatial + 2 + i;
    }
    order[2 * spatial + 1] = spatial + 1;
    order[2 * spatial + 2] = 2 * spatial + 2;
    Value *y = reshape(g, permute(g, reshape(g, coarse, split), order), whole);
    for (int i = 1; i <= spatial; i++) y = slice(g, y, i, dim(g, 0), x->shape.dims[i], dim(g, 1));
    return y;
}

// A transposed convolution is an ordinary one for each phase of its outputs, and those share their input.
static Value *transposed_as_phases(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!is_tensor_core_conv(x) || phase_count(x) == 1 || phase_count(x) > MOST_PHASES) return NULL;
    int spatial = x->shape.rank - 2;
    Conv window = x->attributes.conv;
    for (int i = 0; i < spatial; i++)
        if (window.stride[i] > 1 || window.dilation[i] > 1 || !dim_is_constant(window.before[i])) return NULL;
    Value *w = without_negative_zeros(g, x->inputs[1]);
    if (w->type == TYPE_F8E4M3FNUZ || w->type == TYPE_F8E5M2FNUZ) return NULL; // they have no -0 to mark gaps with
    Shape shape = {w->shape.rank + 1, {dim(g, window.groups), dim_divi(w->shape.dims[0], window.groups)}};
    for (int i = 1; i < w->shape.rank; i++) shape.dims[i + 1] = w->shape.dims[i];
    Shape filters = w->shape;
    Dim sizes[MAX_SPATIAL];
    w = reshape(g, w, shape);
    for (int i = 0; i < spatial; i++) { // w is [groups, phases so far.., channels, taps.., input channels]
        sizes[i] = dim_ceil_divi(x->shape.dims[1 + i], window.spread[i]);
        w = move_axis(g, split_taps(g, x, i, w, 2 + 2 * i, &window), 2 + 2 * i, 1 + i);
        filters.dims[1 + i] = w->shape.dims[3 + 2 * i];
    }
    filters.dims[0] = dim_muli(filters.dims[0], phase_count(x));
    return interleave_phases(g, x, conv(g, x->inputs[0], reshape(g, w, filters), &window, sizes));
}

// Outputs along an axis that meet the input with the same taps.
typedef struct Band {
    int64_t first, count, first_tap, taps;
} Band;

// Gives their number, or 0 when there are too many or some outputs meet only padding.
static int find_bands(const Value *x, int axis, Band bands[MOST_BANDS]) {
    const Conv *window = &x->attributes.conv;
    Dim size = x->inputs[0]->shape.dims[1 + axis], outputs = x->shape.dims[1 + axis], before = window->before[axis];
    if (!dim_is_constant(size) || !dim_is_constant(outputs) || !dim_is_constant(before)) return 0;
    int count = 0;
    for (int64_t at = 0; at < outputs->value; at++) {
        int64_t start = at * window->stride[axis] - before->value, dilation = window->dilation[axis];
        int64_t first_tap = MAX(-rounded_down(start, dilation), 0);
        int64_t taps = MIN(rounded_down(size->value - 1 - start, dilation) + 1, taps_along(x, axis)) - first_tap;
        bool is_new = !count || bands[count - 1].first_tap != first_tap || bands[count - 1].taps != taps;
        if (taps < 1 || (is_new && count == MOST_BANDS)) return 0;
        if (is_new) bands[count++] = (Band){at, 0, first_tap, taps};
        bands[count - 1].count++;
    }
    return count;
}

static Value *convolve_band(Graph *g, const Value *x, int axis, Band band) {
    Conv window = x->attributes.conv;
    Shape shape = x->shape;
    shape.dims[1 + axis] = dim(g, band.count);
    int64_t skipped = band.first * window.stride[axis] + band.first_tap * window.dilation[axis];
    int64_t reach = (band.count - 1) * window.stride[axis] + (band.taps - 1) * window.dilation[axis] + 1;
    Dim start = dim(g, skipped - window.before[axis]->value), one = dim(g, 1);
    window.before[axis] = dim(g, 0);
    return conv(g, slice(g, x->inputs[0], 1 + axis, start, dim(g, reach), one),
                slice(g, x->inputs[1], 1 + axis, dim(g, band.first_tap), dim(g, band.taps), one), &window,
                shape.dims + 1);
}

// A wide dilation over a small map puts most taps in the padding. Each band of outputs gets a convolution of only the
// taps that it uses. That is done down the map, and across it only where one band is all, so that tiles stay full.
static Value *skip_outside_taps(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!is_tensor_core_conv(x) || phase_count(x) > 1 || x->attributes.conv.has_gaps) return NULL;
    double work = (double)dim_typical(value_count(g, x)) * (double)value_count(g, x->inputs[1])->value /
                  (double)MAX(x->inputs[1]->shape.dims[0]->value, 1);
    for (int axis = 0; axis < x->shape.rank - 2; axis++) {
        Band bands[MOST_BANDS];
        Value *parts[MOST_BANDS];
        int count = find_bands(x, axis, bands);
        double used = 0;
        for (int i = 0; i < count; i++) used += (double)(bands[i].count * bands[i].taps);
        double saved = count ? 1 - used / (double)(x->shape.dims[1 + axis]->value * taps_along(x, axis)) : 0;
        if (saved <= 0 || (count > 1 && (axis > 0 || saved < LEAST_SAVED_SHARE || saved * work < LEAST_SAVED_WORK)))
            continue;
        for (int i = 0; i < count; i++) parts[i] = convolve_band(g, x, axis, bands[i]);
        return concat(g, parts, count, 1 + axis);
    }
    return NULL;
}

void restate_convolutions(Compiler *compiler) {
    static const Rule rules[] = {transposed_as_phases, skip_outside_taps, one_tap_as_factors, frames_as_images,
                                 windows_as_channels};
    if (compiler->options->sm) rewrite(compiler, rules, COUNT_OF(rules), NULL);
}
