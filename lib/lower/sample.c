// Operators that sample an image at coordinates given as data.
#include "lower/families.h"
#include "lower/taps.h"
#include "lower/window.h"

#include <math.h>

static const Filter linear = {.kind = LINEAR};

// Samples start as one tap in each image, and gain an axis at a time. Their positions count pixels through the batch.
static Taps in_images(Graph *g, Value *image, DType type) {
    Value *position = insert_axis(g, cast(g, image, TYPE_I64), image->shape.rank);
    return (Taps){position, filled(g, type, position->shape, 1)};
}

static Taps add_axis(Graph *g, Taps samples, Taps along, Dim size) {
    int taps = last_axis(samples.position);
    Value *rows = multiply(g, insert_axis(g, samples.position, taps + 1), size_as(g, size, TYPE_I64));
    Value *position = add(g, rows, insert_axis(g, clamp_positions(g, along.position, size), taps));
    Value *weight = multiply(g, insert_axis(g, samples.weight, taps + 1), insert_axis(g, along.weight, taps));
    return (Taps){merge_axes(g, position, taps, taps + 2), merge_axes(g, weight, taps, taps + 2)};
}

// As [pixels, channels], from images whose channels are last.
static Value *pixels_of(Graph *g, Value *images) { return merge_axes(g, images, 0, last_axis(images)); }
static Value *sample(Graph *g, Value *images, Taps samples) { return sum_taps(g, pixels_of(g, images), 0, samples); }

// Grids run from -1 to 1, across the pixels' centres with `corners` and else across their edges.
static Value *grid_length(Graph *g, Dim size, bool corners, DType type) {
    return size_as(g, dim_addi(size, -corners), type);
}

static Value *reflect(Graph *g, Value *position, Dim size, bool corners) {
    double edge = corners ? 0 : -0.5;
    Value *period = times(g, grid_length(g, size, corners, position->type), 2);
    Value *phase = binary(g, SCALAR_REM, unary(g, SCALAR_ABS, plus(g, position, -edge)), period);
    return plus(g, minimum(g, phase, subtract(g, period, phase)), edge);
}

static Value *lower_grid_sample(Graph *g, Node *n) {
    static const Interpolation kinds[] = {LINEAR, LINEAR, NEAREST, CUBIC, CUBIC};
    enum { ZEROS, BORDER, REFLECTION };
    Value *x = ranked_input(n, 0, 3, MAX_RANK), *grid = widen(g, ranked_input(n, 1, x->shape.rank, x->shape.rank));
    Filter filter = {kinds[ATTR_CHOICE(n, "mode", "linear", "bilinear", "nearest", "cubic", "bicubic")], -0.75, NULL};
    int rank = x->shape.rank - 2, padding = ATTR_CHOICE(n, "padding_mode", "zeros", "border", "reflection");
    bool corners = attr_flag(n, "align_corners", false);
    require_same(g, last_size(grid), dim(g, rank), "the grid's last size and the number of spatial axes");
    require_same(g, grid->shape.dims[0], x->shape.dims[0], "the batch sizes");
    if (x->type == TYPE_F64) grid = cast(g, grid, TYPE_F64);
    Taps samples = in_images(g, along_axis(g, count_up(g, x->shape.dims[0], TYPE_I64), 0, rank + 1), grid->type);
    for (int k = 0; k < rank; k++) {
        Dim size = x->shape.dims[2 + k];
        Value *at = plus(g, pick(g, grid, rank + 1, dim(g, rank - 1 - k)), 1);
        at = times(g, plus(g, multiply(g, at, grid_length(g, size, corners, at->type)), corners - 1), 0.5);
        Taps along = taps_around(g, at, &filter);
        if (padding == ZEROS) along = zero_outside(g, along, size);
        if (padding == REFLECTION) along.position = reflect(g, along.position, size, corners);
        samples = add_axis(g, samples, along, size);
    }
    return channels_first(g, cast(g, sample(g, channels_last(g, x), samples), x->type));
}

// One coordinate's taps, [images, queries, heads, levels, points, 2], in maps whose sizes are data.
static Taps level_taps(Graph *g, Value *places, Value *size) {
    Value *length = along_axis(g, cast(g, size, places->type), 0, 2), *zero = like(g, places, 0);
    Taps taps = taps_around(g, plus(g, multiply(g, places, length), -0.5), &linear);
    Value *inside = both(g, at_most(g, zero, taps.position), less(g, taps.position, insert_axis(g, length, 2)));
    return (Taps){cast(g, or_zero(g, inside, taps.position), TYPE_I64), or_zero(g, inside, taps.weight)};
}

// Each head of each query sums a few samples of each level's map. The maps lie one after another along the values'
// second axis.
static Value *lower_deformable_attention(Graph *g, Node *n) {
    Value *values = ranked_input(n, 0, 4, 4), *places = widen(g, ranked_input(n, 3, 6, 6));
    const Dim *sizes = places->shape.dims;
    require_same(g, sizes[0], values->shape.dims[0], "the batch sizes");
    require_same(g, sizes[2], values->shape.dims[2], "the values' and the locations' numbers of heads");
    require_same(g, sizes[5], dim(g, 2), "the numbers given and needed for a location");
    Value *shapes = reshape(g, cast(g, input(n, 1), TYPE_I64), SHAPE(sizes[3], dim(g, 2)));
    Value *starts = reshape(g, cast(g, input(n, 2), TYPE_I64), SHAPE(sizes[3])),
          *widths = pick(g, shapes, 1, dim(g, 1));
    Taps down = level_taps(g, pick(g, places, 5, dim(g, 1)), pick(g, shapes, 1, dim(g, 0)));
    Taps across = level_taps(g, pick(g, places, 5, dim(g, 0)), widths);
    Value *rows = add(g, multiply(g, down.position, along_axis(g, widths, 0, 3)), along_axis(g, starts, 0, 3));
    Value *positions = add(g, insert_axis(g, rows, 6), insert_axis(g, across.position, 5));
    Value *weights = multiply(g, down.weight, insert_axis(g, cast(g, ranked_input(n, 4, 5, 5), places->type), 5));
    weights = multiply(g, insert_axis(g, weights, 6), insert_axis(g, across.weight, 5));
    positions = insert_axis(g, merge_axes(g, positions, 3, 7), 4);
    Shape shape = SHAPE(sizes[0], sizes[1], sizes[2], positions->shape.dims[3], last_size(values));
    Dim axes[MAX_RANK];
    shape_axes(&shape, axes);
    Value *samples =
        gather(g, values, 1, broadcast(g, positions, shape), (Dim[]){axes[0], dim(g, 0), axes[2], axes[4]});
    Value *terms = multiply(g, cast(g, samples, places->type), insert_axis(g, merge_axes(g, weights, 3, 7), 4));
    return cast(g, drop_axes(g, sum(g, terms, 1U << 3), 1U << 3), values->type);
}

static Value *lower_affine_grid(Graph *g, Node *n) {
    Value *theta = widen(g, ranked_input(n, 0, 3, 3));
    Shape size = sizes_shape(g, read_sizes(g, input(n, 1), 0));
    int rank = size.rank - 2;
    bool corners = attr_flag(n, "align_corners", false);
    if (rank != 2 && rank != 3) graph_fail(g, "size has %d numbers, and must have 4 or 5", size.rank);
    theta = reshape(g, theta, SHAPE(theta->shape.dims[0], dim(g, rank), dim(g, rank + 1)));
    for (int k = 0; k < rank; k++) theta = insert_axis(g, theta, 1);
    Value *grid = pick(g, theta, rank + 2, dim(g, rank));
    for (int k = 0; k < rank; k++) {
        Value *length = maximum(g, grid_length(g, size.dims[2 + k], corners, theta->type), like(g, theta, 1));
        Value *at = plus(g, times(g, count_up(g, size.dims[2 + k], theta->type), 2), !corners);
        at = along_axis(g, plus(g, divide(g, at, length), -1), 1 + k, rank + 2);
        grid = add(g, grid, multiply(g, at, pick(g, theta, rank + 2, dim(g, rank - 1 - k))));
    }
    return cast(g, grid, input(n, 0)->type);
}

// The samples [n, offset groups, taps, outputs] of a deformable convolution.
static Taps deformed_samples(Graph *g, const Window *window, Value *offsets, Shape shape) {
    Dim axes[MAX_RANK];
    shape_axes(&shape, axes);
    Value *image = index_value(g, shape, dim_add(dim_mul(axes[0], shape.dims[1]), axes[1]));
    Taps samples = in_images(g, image, offsets->type);
    offsets =
        reshape(g, offsets, SHAPE(shape.dims[0], shape.dims[1], shape.dims[2], dim(g, window->rank), shape.dims[3]));
    Dim tap_stride = shape.dims[2], output_stride = shape.dims[3];
    for (int k = 0; k < window->rank; k++) {
        tap_stride = dim_div(tap_stride, window->taps[k]);
        output_stride = dim_div(output_stride, window->output[k]);
        Dim plain = window_position(window, k, dim_mod(dim_div(axes[3], output_stride), window->output[k]),
                                    dim_mod(dim_div(axes[2], tap_stride), window->taps[k]));
        Value *at = add_optional(g, pick(g, offsets, 3, dim(g, k)), index_value(g, shape, plain));
        samples =
            add_axis(g, samples, zero_outside(g, taps_around(g, at, &linear), window->input[k]), window->input[k]);
    }
    return samples;
}

static Value *lower_deform_conv(Graph *g, Node *n) {
    Value *x = input(n, 0), *w = input(n, 1), *mask = optional_input(n, 4);
    Window window = conv_operands(n, &x, &w);
    Dim groups = dim(g, attr_count(n, "group", 1)), offset_groups = dim(g, attr_count(n, "offset_group", 1));
    Shape output = SHAPE(x->shape.dims[0]);
    for (int k = 0; k < window.rank; k++) push_size(g, &output, window.output[k]);
    Shape shape = SHAPE(x->shape.dims[0], offset_groups, size_product(g, &w->shape, 1, last_axis(w)),
                        size_product(g, &output, 1, output.rank));
    Value *images = move_axis(g, split_axis(g, x, last_axis(x), offset_groups), last_axis(x), 1);
    Value *columns = sample(g, images, deformed_samples(g, &window, widen(g, input(n, 2)), shape));
    if (mask) columns = multiply(g, columns, insert_axis(g, reshape(g, widen(g, mask), shape), 4));
    // From [n, offset groups, taps, outputs, c] to [groups, n * outputs, taps * c / groups].
    columns = merge_axes(g, merge_axes(g, permute(g, columns, (int[]){0, 3, 2, 1, 4}), 3, 5), 0, 2);
    columns = merge_axes(g, move_axis(g, split_axis(g, columns, 2, groups), 2, 0), 2, 4);
    Value *y = matmul(g, cast(g, columns, w->type), split_axis(g, merge_axes(g, w, 1, w->shape.rank), 0, groups));
    push_size(g, &output, w->shape.dims[0]);
    y = add_optional(g, reshape(g, move_axis(g, y, 0, 1), output), optional_input(n, 3));
    return channels_first(g, cast(g, y, x->type));
}

static Value *region_edge(Graph *g, const Node *n, int column) {
    Value *edge = pick(g, widen(g, ranked_input(n, 1, 2, 2)), 1, dim(g, column));
    return along_axis(g, times(g, edge, attr_real(n, "spatial_scale", 1)), 0, 5);
}

// Samples are laid out [regions, bins down, bins across, points down, points across].
typedef struct RegionAxis {
    Taps taps;
    Value *points, *used; // how many a bin of each region has, and which of the most that any has are among them
} RegionAxis;

static RegionAxis region_axis(Graph *g, const Node *n, int k, Dim size) {
    bool half_pixel =
        n->opset >= 16 && !ATTR_CHOICE(n, "coordinate_transformation_mode", "half_pixel", "output_half_pixel");
    int bins = attr_count(n, k ? "output_width" : "output_height", 1), ratio = (int)attr_int(n, "sampling_ratio", 0);
    Value *start = region_edge(g, n, 1 - k), *length = subtract(g, region_edge(g, n, 3 - k), start);
    Value *zero = like(g, start, 0), *one = like(g, start, 1);
    Value *bin = divide(g, half_pixel ? length : maximum(g, length, one), like(g, start, bins));
    RegionAxis axis = {.points = ratio > 0 ? like(g, bin, ratio) : maximum(g, unary(g, SCALAR_CEIL, bin), zero)};
    Dim most = ratio > 0 ? dim(g, ratio) : read_size(g, maximum(g, reduce(g, SCALAR_MAX, axis.points, 1), one), 1);
    Value *point = along_axis(g, count_up(g, most, bin->type), 3 + k, 5);
    Value *at = multiply(g, along_axis(g, count_up(g, dim(g, bins), bin->type), 1 + k, 5), bin);
    at = add(g, add(g, plus(g, start, half_pixel ? -0.5 : 0), at),
             divide(g, multiply(g, plus(g, point, 0.5), bin), axis.points));
    axis.used = less(g, point, axis.points);
    Value *near = both(g, at_most(g, like(g, at, -1), at), at_most(g, at, size_as(g, size, at->type)));
    axis.taps = taps_around(g, clip(g, at, zero, size_as(g, dim_addi(size, -1), at->type)), &linear);
    axis.taps.weight = or_zero(g, insert_axis(g, both(g, near, axis.used), 5), axis.taps.weight);
    return axis;
}

static Value *lower_roi_align(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 4, 4);
    RegionAxis down = region_axis(g, n, 0, x->shape.dims[2]), across = region_axis(g, n, 1, x->shape.dims[3]);
    Taps samples = in_images(g, along_axis(g, input(n, 2), 0, 5), down.points->type);
    samples = add_axis(g, add_axis(g, samples, down.taps, x->shape.dims[2]), across.taps, x->shape.dims[3]);
    Value *terms = weighted_taps(g, pixels_of(g, channels_last(g, x)), 0, samples), *y;
    Value *count = multiply(g, down.points, across.points);
    if (count->shape.rank) count = along_axis(g, count, 0, 7);
    if (ATTR_CHOICE(n, "mode", "avg", "max")) {
        Value *used = replace_axes(g, both(g, down.used, across.used), 5, 5, SHAPE(dim(g, 1), dim(g, 1)));
        y = reduce(g, SCALAR_MAX, where(g, used, terms, like(g, terms, -INFINITY)), axes_from(3, 6));
    } else {
        y = divide(g, sum(g, terms, axes_from(3, 6)), count);
    }
    y = or_zero(g, less(g, like(g, count, 0), count), y);
    return channels_first(g, cast(g, drop_axes(g, y, axes_from(3, 6)), x->type));
}

static Value *round_away(Graph *g, Value *x) {
    Value *magnitude = unary(g, SCALAR_FLOOR, plus(g, unary(g, SCALAR_ABS, x), 0.5));
    return where(g, is_negative(g, x), unary(g, SCALAR_NEG, magnitude), magnitude);
}

// Takes the largest of each bin along spatial axis k of x [regions, c, height, width].
static Value *pool_region_axis(Graph *g, const Node *n, Value *x, int k) {
    int axis = 2 + k, bins = window_attribute(n, "pooled_shape", k, 2, 1);
    Value *start = round_away(g, region_edge(g, n, 2 - k)), *end = round_away(g, region_edge(g, n, 4 - k));
    Value *bin = divide(g, maximum(g, plus(g, subtract(g, end, start), 1), like(g, end, 1)), like(g, end, bins));
    Value *number = along_axis(g, count_up(g, dim(g, bins), bin->type), axis, 5);
    Value *at = subtract(g, along_axis(g, count_up(g, x->shape.dims[axis], bin->type), axis + 1, 5), start);
    Value *inside = both(g, at_most(g, unary(g, SCALAR_FLOOR, multiply(g, number, bin)), at),
                         less(g, at, unary(g, SCALAR_CEIL, multiply(g, plus(g, number, 1), bin))));
    x = where(g, inside, insert_axis(g, x, axis), like(g, x, -INFINITY));
    return drop_axes(g, reduce(g, SCALAR_MAX, x, 2U << axis), 2U << axis);
}

static Value *lower_max_roi_pool(Graph *g, Node *n) {
    Value *images = cast(g, pick(g, ranked_input(n, 1, 2, 2), 1, dim(g, 0)), TYPE_I64);
    Value *y = pool_region_axis(g, n, pool_region_axis(g, n, take(g, ranked_input(n, 0, 4, 4), 0, images), 0), 1);
    return or_zero(g, less(g, like(g, y, -INFINITY), y), y);
}

const Operator sample_operators[] = {
    OPERATOR("GridSample", lower_grid_sample),
    OPERATOR("AffineGrid", lower_affine_grid),
    OPERATOR("DeformConv", lower_deform_conv),
    OPERATOR("RoiAlign", lower_roi_align),
    OPERATOR("MaxRoiPool", lower_max_roi_pool),
    OPERATOR(MICROSOFT "GridSample", lower_grid_sample),
    PLUGIN("MMCVModulatedDeformConv2d", lower_by_parts),
    PLUGIN("grid_sampler", lower_by_parts),
    PLUGIN("MultiscaleDeformableAttnPlugin_TRT", lower_deformable_attention),
    {0},
};
