// Cases for what networks do to feature maps between their products: norms, shuffles, pads, pools and resizes.
#include "layer.h"

static const Range positive = {0.5, 1.5, false};

static Value *channel_terms(Test *t, Value *x, Range range) {
    return test_constant(t, TYPE_F32, SHAPE(x->shape.dims[x->shape.rank - 1]), range);
}

// The input of a product of that type, with a factor and a shift for each channel.
static Value *narrowed(Test *t, Value *x, DType type) {
    Graph *g = t->g;
    x = binary(g, SCALAR_MUL, cast(g, x, TYPE_F32), channel_terms(t, x, positive));
    x = binary(g, SCALAR_ADD, x, channel_terms(t, x, range_of(TYPE_F32)));
    return dtype_bytes(type) == 1 ? saturate(g, x, type) : cast(g, x, type);
}

static Value *channels(Graph *g, Value *x, int first, int count) {
    return slice(g, x, x->shape.rank - 1, dim(g, first), dim(g, count), dim(g, 1));
}

// The layer's `groups` are the norm's. The mean is far from 0, as one sum of squares would not survive.
static void group_norm(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Value *x = cast(g, layer_input(t, c), TYPE_F32);
    x = binary(g, SCALAR_ADD, x, real(g, TYPE_F32, c->type == TYPE_F32 ? 300 : 0));
    x = move_axis(g, x, x->shape.rank - 1, 1);
    Dim terms = dim(g, c->channels / c->groups);
    for (int axis = 2; axis < x->shape.rank; axis++) terms = dim_mul(terms, x->shape.dims[axis]);
    Value *y = test_norm(g, reshape(g, x, SHAPE(x->shape.dims[0], dim(g, c->groups), terms)), 1U << 2);
    test_output(t, narrowed(t, move_axis(g, reshape(g, y, x->shape), 1, x->shape.rank - 1), c->type));
}

// A norm of tokens that come in shifted windows, and go in others.
static void windows(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Value *x = layer_input(t, c);
    Shape split = SIZES(g, 0, c->sizes[0] / c->taps, c->sizes[1] / c->taps, c->taps, c->taps, c->channels);
    split.dims[0] = x->shape.dims[0];
    Value *y = reshape(g, move_axis(g, reshape(g, x, split), 2, 3), x->shape);
    for (int axis = 1; axis <= 2; axis++) {
        Dim one = dim(g, 1), rest = dim_addi(x->shape.dims[axis], -1);
        y = concat(g, (Value *[]){slice(g, y, axis, one, rest, one), slice(g, y, axis, dim(g, 0), one, one)}, 2, axis);
    }
    y = cast(g, test_norm(g, cast(g, y, TYPE_F32), 1U << 3), c->type);
    y = move_axis(g, reshape(g, move_axis(g, y, 1, 2), split), 2, 3);
    y = reshape(g, y, SHAPE(dim_div(value_count(g, y), dim(g, c->channels)), dim(g, c->channels)));
    test_output(t, layer_apply(t, &(Layer){c->type, .outputs = c->outputs}, y, NULL));
}

// Each layer reads all the maps before it, through terms of its own.
static void dense_block(Test *t, const void *parameters) {
    enum { LAYERS = 6 };
    const Layer *c = parameters;
    Value *maps[LAYERS + 1] = {layer_input(t, &(Layer){TYPE_F16, CONV(c->channels, 0, c->sizes[0], c->sizes[1])})};
    for (int i = 1; i <= LAYERS; i++) {
        Value *all = concat(t->g, maps, i, 3), *y = layer_apply(t, c, narrowed(t, all, c->type), NULL);
        maps[i] = cast(t->g, y, TYPE_F16);
    }
    test_output(t, maps[LAYERS]);
}

// A product of a map that a gate for each image scales, or else that `result` says is stored as another type.
static void gated(Test *t, const void *parameters) {
    Graph *g = t->g;
    Layer c = *(const Layer *)parameters, stored = c;
    stored.type = c.result ?: c.type;
    Value *x = cast(g, layer_input(t, &stored), TYPE_F32);
    Shape gate = SHAPE(x->shape.dims[0], dim(g, 1), dim(g, 1), dim(g, c.channels));
    if (!c.result) x = binary(g, SCALAR_MUL, x, test_input(t, TYPE_F32, gate, (Range){0, 1, false}));
    c.result = TYPE_NONE;
    test_output(t, layer_apply(t, &c, narrowed(t, x, c.type), NULL));
}

static Value *shuffled(Graph *g, Value *x) {
    Shape split = SHAPE(x->shape.dims[0], x->shape.dims[1], x->shape.dims[2], dim(g, 2), dim_divi(x->shape.dims[3], 2));
    return reshape(g, move_axis(g, reshape(g, x, split), 3, 4), x->shape);
}

// Units that each pass half of their channels on, work on the others, and shuffle the two halves.
static void shuffles(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    int half = c->outputs;
    Value *x = layer_input(t, c), *parts[] = {layer_apply(t, c, x, NULL), layer_apply(t, c, x, NULL)};
    for (int unit = 0; unit < 2; unit++) {
        x = shuffled(g, concat(g, parts, 2, 3));
        parts[0] = channels(g, x, 0, half);
        parts[1] = layer_apply(t, c, narrowed(t, channels(g, x, half, half), c->type), NULL);
    }
    x = shuffled(g, concat(g, parts, 2, 3));
    x = layer_apply(t, &(Layer){c->type, .outputs = 2 * half, .taps = 3, .groups = 2 * half}, x, NULL);
    test_output(t, layer_apply(t, c, x, NULL));
}

// Slices of an odd width, each through a layer of its own but the last, joined again with a skip connection.
static void odd_parts(Test *t, const void *parameters) {
    Graph *g = t->g;
    Layer c = *(const Layer *)parameters, wide = c;
    wide.outputs = 3 * c.outputs;
    Value *x = layer_apply(t, &wide, layer_input(t, &c), NULL), *parts[3];
    for (int i = 0; i < 3; i++) parts[i] = channels(g, x, i * c.outputs, c.outputs);
    for (int i = 0; i < 2; i++) parts[i] = layer_apply(t, &c, parts[i], NULL);
    for (int i = 0; i < 3; i++) parts[i] = cast(g, parts[i], TYPE_F32);
    Value *y = binary(g, SCALAR_ADD, concat(g, parts, 3, 3), cast(g, x, TYPE_F32));
    test_output(t, layer_apply(t, &c, narrowed(t, y, c.type), NULL));
}

// Each unit adds its first channels to a residual, and appends the rest to the others so far.
static void dual_paths(Test *t, const void *parameters) {
    enum { UNITS = 6, RESIDUAL = 32 };
    Graph *g = t->g;
    const Layer *c = parameters;
    Value *x = cast(g, layer_input(t, c), TYPE_F16);
    for (int unit = 0; unit < UNITS; unit++) {
        Value *y = cast(g, layer_apply(t, c, narrowed(t, x, c->type), NULL), TYPE_F16);
        Value *parts[] = {binary(g, SCALAR_ADD, channels(g, x, 0, RESIDUAL), channels(g, y, 0, RESIDUAL)),
                          channels(g, x, RESIDUAL, (int)x->shape.dims[3]->value - RESIDUAL),
                          channels(g, y, RESIDUAL, c->outputs - RESIDUAL)};
        x = concat(g, parts, COUNT_OF(parts), 3);
    }
    test_output(t, layer_apply(t, c, narrowed(t, x, c->type), NULL));
}

// A slice of an odd width passes by, and each of two others goes through a depthwise filter.
static void odd_slices(Test *t, const void *parameters) {
    const Layer *c = parameters;
    int width = c->outputs / 8;
    Value *x = layer_apply(t, c, layer_input(t, c), NULL), *parts[3] = {channels(t->g, x, 0, 6 * width)};
    for (int i = 1; i < 3; i++)
        parts[i] = layer_apply(t, &(Layer){c->type, .outputs = width, .taps = 2 * i - 1, .groups = width},
                               channels(t->g, x, (5 + i) * width, width), NULL);
    test_output(t, layer_apply(t, c, concat(t->g, parts, 3, 3), NULL));
}

// A norm of an odd number of channels, between two layers.
static void odd_norm(Test *t, const void *parameters) {
    const Layer *c = parameters;
    Value *x = cast(t->g, layer_apply(t, c, layer_input(t, c), NULL), TYPE_F32);
    test_output(t, layer_apply(t, c, narrowed(t, test_norm(t->g, x, 1U << 3), c->type), NULL));
}

// A thin layer's result beside a filter of it. Pixels go in pairs, so a run of results may straddle two.
static void ghosts(Test *t, const void *parameters) {
    const Layer *c = parameters;
    Value *x = layer_apply(t, c, layer_input(t, c), NULL);
    Value *filtered =
        layer_apply(t, &(Layer){c->type, .outputs = c->outputs, .taps = 3, .groups = c->outputs}, x, NULL);
    test_output(t, layer_apply(t, c, concat(t->g, (Value *[]){x, filtered}, 2, 3), NULL));
}

// Two layers that mix the tokens of each sequence, between two that mix channels, with a skip connection around them.
static void token_mixing(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Layer plain = {c->type, c->weights, .outputs = c->channels};
    Value *x = layer_apply(t, &plain, layer_input(t, c), NULL);
    const Dim *sizes = x->shape.dims;
    Value *rows = reshape(g, move_axis(g, x, 1, 2), SHAPE(dim_mul(sizes[0], sizes[2]), sizes[1]));
    Value *y = layer_apply(t, &(Layer){c->type, c->weights, .outputs = c->outputs}, rows, NULL);
    y = layer_apply(t, &(Layer){c->type, c->weights, .outputs = c->sizes[0]}, y, rows);
    y = move_axis(g, reshape(g, y, SHAPE(sizes[0], sizes[2], sizes[1])), 1, 2);
    test_output(t, layer_apply(t, &plain, y, NULL));
}

// Two layers side by side, on a map so large that each gets spare channels. A stride keeps the rest of it cheap.
static void large_parts(Test *t, const void *parameters) {
    const Layer *c = parameters;
    Value *x = test_input(t, c->type, SIZES(t->g, 1, c->sizes[0], c->sizes[1], c->channels), range_of(c->type));
    Value *parts[] = {layer_apply(t, c, x, NULL), layer_apply(t, c, x, NULL)};
    test_output(t, layer_apply(t, &(Layer){c->type, .outputs = 16, .stride = 7}, concat(t->g, parts, 2, 3), NULL));
}

// One half of a layer's channels gates the other.
static void gated_halves(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    int half = c->outputs / 2;
    Value *x = cast(g, layer_apply(t, c, layer_input(t, c), NULL), TYPE_F32);
    Value *y = binary(g, SCALAR_MUL, channels(g, x, 0, half), unary(g, SCALAR_SIGMOID, channels(g, x, half, half)));
    test_output(t, cast(g, y, TYPE_F16));
}

// Each pixel's channels become four pixels, with a channel's four values side by side.
static void pixel_shuffle(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Value *x = layer_apply(t, c, layer_input(t, c), NULL);
    const Dim *sizes = x->shape.dims;
    Dim two = dim(g, 2), channels = dim(g, c->outputs / 4);
    x = permute(g, reshape(g, x, SHAPE(sizes[0], sizes[1], sizes[2], channels, two, two)), (int[]){0, 1, 4, 2, 5, 3});
    x = reshape(g, x, SHAPE(sizes[0], dim_muli(sizes[1], 2), dim_muli(sizes[2], 2), channels));
    test_output(t, layer_apply(t, c, x, NULL));
}

// Every second pixel from each of four starts, joined as channels. With `skip`, one start comes twice.
static Value *joined_blocks(Graph *g, const Layer *c, Value *x) {
    Value *parts[4];
    for (int i = 0; i < 4; i++) {
        parts[i] = slice(g, x, 1, dim(g, i % 2), dim(g, c->sizes[0] / 2), dim(g, 2));
        parts[i] = slice(g, parts[i], 2, dim(g, c->skip ? i == 2 : i / 2), dim(g, c->sizes[1] / 2), dim(g, 2));
        parts[i] = move_axis(g, parts[i], 3, 1);
    }
    return move_axis(g, concat(g, parts, 4, 1), 1, 3);
}

static void blocks(Test *t, const void *parameters) {
    Layer c = *(const Layer *)parameters;
    Value *x = joined_blocks(t->g, &c, layer_input(t, &c));
    c.skip = false;
    test_output(t, layer_apply(t, &c, x, NULL));
}

// The same of an image that is quantized first, with a zero point at the end of its range.
static void quantized_blocks(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Value *scale = real(g, TYPE_F32, 1.0 / 64), *zero = integer(g, TYPE_I8, -128);
    Value *x = dequantize(g, quantize(g, layer_input(t, c), scale, zero, TYPE_I8), scale, zero);
    x = quantize(g, joined_blocks(g, c, x), scale, zero, TYPE_I8);
    Value *w = test_constant(t, TYPE_I8, SIZES(g, c->outputs, 3, 3, 4L * c->channels), range_of(TYPE_I8));
    Conv window = {1, {1, 1}, {1, 1}, .before = {dim(g, 1), dim(g, 1)}};
    test_output(t, conv(g, dequantize(g, x, scale, zero), dequantize(g, w, scale, NULL), &window, x->shape.dims + 1));
}

// With `skip`, the channels get shifts after the pad, so that it is not the convolution's own.
static void explicit_pad(Test *t, const void *parameters) {
    Graph *g = t->g;
    Layer c = *(const Layer *)parameters;
    Value *x = cast(g, layer_input(t, &c), TYPE_F32), *zero = real(g, TYPE_F32, 0);
    x = pad(g, pad(g, x, 1, dim(g, 0), dim(g, 1), zero), 2, dim(g, 2), dim(g, 1), zero);
    x = c.skip ? narrowed(t, x, c.type) : saturate(g, binary(g, SCALAR_MUL, x, channel_terms(t, x, positive)), c.type);
    test_output(t, layer_apply(t, &c, x, NULL));
}

// A depthwise filter whose input has a zero point, of which each border owes another share.
static void borders(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Value *x = dequantize(g, layer_input(t, c), real(g, TYPE_F32, 0.5), integer(g, c->type, 37));
    Value *w = test_constant(t, TYPE_I8, SIZES(g, c->channels, c->taps, c->taps, 1), range_of(TYPE_I8));
    Dim before = dim(g, c->taps / 2 * c->dilation);
    Conv window = {c->channels, {c->stride, c->stride}, {c->dilation, c->dilation}, .before = {before, before}};
    Dim sizes[] = {dim_ceil_divi(x->shape.dims[1], c->stride), dim_ceil_divi(x->shape.dims[2], c->stride)};
    Value *sums = conv(g, x, dequantize(g, w, real(g, TYPE_F32, 2), NULL), &window, sizes);
    test_output(t, layer_epilogue(t, c, sums, c->taps * c->taps, NULL));
}

// As ONNX's AveragePool is lowered: positions outside repeat the edge, and are masked.
static void padded_average(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Value *x = cast(g, layer_input(t, c), TYPE_F32), *inside = integer(g, TYPE_BOOL, 1);
    if (dtype_bytes(c->type) == 1) x = narrowed(t, x, TYPE_F32);
    Shape shape = SHAPE(x->shape.dims[0], NULL, NULL, dim(g, c->taps), dim(g, c->taps), x->shape.dims[3]);
    Dim axes[MAX_RANK], index[4];
    for (int i = 1; i <= 2; i++) shape.dims[i] = dim_ceil_divi(x->shape.dims[i], c->stride);
    shape_axes(&shape, axes);
    for (int i = 1; i <= 2; i++) {
        Dim at = dim_addi(dim_add(dim_muli(axes[i], c->stride), axes[i + 2]), -c->taps / 2);
        index[i] = dim_clamp(at, dim(g, 0), dim_addi(x->shape.dims[i], -1));
        Value *position = index_value(g, shape, at), *size = index_value(g, shape, x->shape.dims[i]);
        inside = binary(g, SCALAR_AND, inside, binary(g, SCALAR_AT_MOST, integer(g, TYPE_I64, 0), position));
        inside = binary(g, SCALAR_AND, inside, binary(g, SCALAR_LESS, position, size));
    }
    index[0] = axes[0];
    index[3] = axes[5];
    Value *terms = where(g, inside, view(g, x, shape, index), real(g, TYPE_F32, 0));
    test_output(t, binary(g, SCALAR_DIV, reduce(g, SCALAR_ADD, terms, 3U << 3), real(g, TYPE_F32, c->taps * c->taps)));
}

// Two weighted taps along each axis in turn, at positions of any order.
static void linear_resize(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Value *x = narrowed(t, layer_input(t, c), TYPE_F32);
    for (int axis = 1; axis <= 2; axis++) {
        Shape shape = x->shape, table = SIZES(g, 1, 1, 1, 1);
        Dim index[MAX_RANK];
        table.dims[axis] = shape.dims[axis] = dim(g, 2 * c->sizes[axis - 1] + 1);
        shape_axes(&shape, index);
        Value *taps[2];
        for (int i = 0; i < 2; i++) {
            Value *at = test_constant(t, TYPE_I64, table, (Range){0, c->sizes[axis - 1] - 1, false});
            taps[i] = binary(g, SCALAR_MUL, gather(g, x, axis, broadcast(g, at, shape), index),
                             test_constant(t, TYPE_F32, table, positive));
        }
        x = binary(g, SCALAR_ADD, taps[0], taps[1]);
    }
    test_output(t, cast(g, x, TYPE_F16));
}

// A pool over the sum of two halves of the channels.
static void pooled_branches(Test *t, const void *parameters) {
    Graph *g = t->g;
    Value *x = narrowed(t, layer_input(t, parameters), TYPE_F32);
    Shape half = x->shape;
    half.dims[3] = dim_divi(half.dims[3], 2);
    x = reshape(g, x, SHAPE(half.dims[0], half.dims[1], half.dims[2], dim(g, 2), half.dims[3]));
    test_output(t, reduce(g, SCALAR_ADD, reshape(g, reduce(g, SCALAR_ADD, x, 1U << 3), half), 3U << 1));
}

// Each position weighs its window by a filter of its own. With `skip`, the table of windows is not evenly spaced.
static void own_filters(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Value *x = layer_input(t, c);
    int count = c->sizes[0] - c->taps + 1;
    int64_t *positions = NEW_ARRAY(&g->arena, int64_t, (size_t)count * c->taps);
    for (int i = 0; i < count * c->taps; i++) positions[i] = i / c->taps + i % c->taps;
    positions[count * c->taps - 2] -= c->skip;
    Value *table = constant(g, &(Tensor){TYPE_I64, 3, {count, 1, c->taps}, positions});
    Shape shape = SHAPE(x->shape.dims[0], dim(g, count), x->shape.dims[2], dim(g, c->taps));
    Dim axes[MAX_RANK];
    shape_axes(&shape, axes);
    Value *windows = gather(g, x, 1, broadcast(g, table, shape), axes);
    shape.dims[2] = dim(g, 1);
    test_output(t, matmul(g, windows, test_input(t, c->type, shape, range_of(c->type))));
}

// A filter that takes each frame of a clip by itself.
static void frames(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Dim pad = dim(g, c->taps / 2);
    Conv window = {.groups = 1, .stride = {1, 2, 2}, .dilation = {1, 1, 1}, .before = {dim(g, 0), pad, pad}};
    Value *w = test_constant(t, c->type, SIZES(g, c->outputs, 1, c->taps, c->taps, c->channels), range_of(c->type));
    Value *sums = conv(g, layer_input(t, c), w, &window, SIZES(g, c->sizes[0], c->sizes[1] / 2, c->sizes[2] / 2).dims);
    test_output(t, layer_epilogue(t, c, sums, c->taps * c->taps * c->channels, NULL));
}

// Each column of ids has a table of its own. The first is the shortest, and `outputs` is the largest id.
static void tables(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    Dim rows = test_size(t, 40, 41, 42);
    Value *ids = test_input(t, TYPE_I64, SHAPE(rows, dim(g, c->groups)), (Range){0, c->outputs, false});
    Value **parts = NEW_ARRAY(&g->arena, Value *, c->groups);
    Shape shape = SHAPE(rows, dim(g, c->channels));
    for (int i = 0; i < c->groups; i++) {
        Value *table = test_constant(t, c->type, SIZES(g, c->batch + i, c->channels), range_of(c->type));
        Value *column = view(g, ids, shape, (Dim[]){dim_axis(0, rows), dim(g, i)});
        parts[i] = gather(g, table, 0, column, (Dim[]){dim(g, 0), dim_axis(1, shape.dims[1])});
    }
    test_output(t, concat(g, parts, c->groups, 1));
}

// clang-format off
#define MAP(name, tactic, build, TYPE, ...) {"map-" name, build, &(const Layer){TYPE_##TYPE, __VA_ARGS__}, tactic, NULL}

const Case map_cases[] = {
    MAP("group-norm", NULL, group_norm, F16, CONV(80, 0, 12, 16), .groups = 8),
    MAP("group-norm-far-mean", NULL, group_norm, F32, CONV(12, 0, 11, 13), .groups = 3),
    MAP("group-norm-any-size", NULL, group_norm, F32, CONV(32, 0, 9, 10), .groups = 2, .sizes_vary = true),
    MAP("group-norm-by-image", "by image", group_norm, F16, CONV(64, 0, 40, 40), .groups = 64),
    MAP("group-norm-planes", NULL, group_norm, F32, CONV(8, 0, 64, 72), .groups = 2, .planes = true),
    MAP("windows", NULL, windows, F16, CONV(32, 16, 6, 6), .taps = 3),
    MAP("fed-dense-block", "^fed ", dense_block, I8, CONV(32, 32, 7, 9)),
    MAP("fed-gate", "^fed ", gated, I8, CONV(200, 40, 13, 17), .skip = true),
    MAP("fed-deep", "^fed ", gated, U8, TYPE_I8, TYPE_F16, CONV(416, 300, 9, 11)),
    MAP("fed-ragged", "^fed ", gated, I8, TYPE_I8, TYPE_I8, CONV(75, 24, 30, 31)),
    MAP("fed-f16", "^fed ", gated, F16, CONV(72, 96, 11, 9), .skip = true),
    MAP("fed-fp8", "^fed ", gated, F8E4M3, .result = TYPE_F32, CONV(96, 64, 5, 7)),
    MAP("shuffles", "^fed ", shuffles, I8, CONV(16, 58, 5, 6)),
    MAP("shuffles-in-runs", "^fed ", shuffles, I8, CONV(16, 88, 3, 4)),
    MAP("shuffles-f16", NULL, shuffles, F16, CONV(16, 24, 4, 5)),
    MAP("odd-parts", NULL, odd_parts, I8, CONV(16, 26, 5, 6), .taps = 3),
    MAP("odd-parts-f16", NULL, odd_parts, F16, CONV(16, 13, 5, 6)),
    MAP("dual-paths", NULL, dual_paths, I8, CONV(48, 48, 19, 19)),
    MAP("odd-slices", NULL, odd_slices, I8, CONV(16, 88, 4, 5)),
    MAP("odd-slices-f16", NULL, odd_slices, F16, CONV(16, 80, 14, 15)),
    MAP("odd-norm", NULL, odd_norm, F16, CONV(16, 20, 4, 5)),
    MAP("one-tap", NULL, layer, U8, TYPE_I8, CONV(24, 24, 4, 5), .groups = 24),
    MAP("ghosts", "^(wg)?mma [0-9]+x(64|128)x", ghosts, I8, CONV(16, 24, 5, 6)),
    MAP("tokens", "^down ", token_mixing, I8, CONV(48, 70, 49)),
    MAP("tokens-deep", "^down ", token_mixing, U8, TYPE_I8, CONV(32, 300, 9)),
    MAP("large-parts", NULL, large_parts, I8, CONV(1, 48, 220, 220)),
    MAP("gated-halves", "mix", gated_halves, F16, CONV(64, 256, 70)),
    MAP("pixel-shuffle", NULL, pixel_shuffle, I8, CONV(16, 64, 4, 5), .taps = 3),
    MAP("blocks", "^stem ", blocks, I8, CONV(3, 16, 13, 10), .taps = 3, .planes = true),
    MAP("blocks-quantized", "^stem ", quantized_blocks, F32, CONV(3, 16, 12, 10), .planes = true),
    MAP("blocks-f16", NULL, blocks, F16, CONV(16, 16, 8, 11), .taps = 3, .stride = 2),
    MAP("blocks-repeated", NULL, blocks, I8, CONV(3, 16, 8, 10), .taps = 3, .planes = true, .skip = true),
    MAP("pad", NULL, explicit_pad, I8, CONV(32, 16, 8, 9), .taps = 3, .stride = 2, .unpadded = true),
    MAP("pad-any-size", NULL, explicit_pad, I8, CONV(16, 16, 5, 6), .taps = 3, .sizes_vary = true),
    MAP("pad-shifted", NULL, explicit_pad, I8, CONV(16, 16, 14, 15), .taps = 3, .unpadded = true, .skip = true),
    MAP("borders", "^depthwise", borders, I8, CONV(16, 0, 5, 19), .taps = 3, .stride = 1, .dilation = 1),
    MAP("borders-large", "^depthwise", borders, I8, CONV(8, 0, 6, 13), .taps = 9, .stride = 1, .dilation = 1, .skip = true),
    MAP("borders-even", "^depthwise", borders, U8, CONV(8, 0, 7, 29), .taps = 4, .stride = 3, .dilation = 1),
    MAP("borders-dilated", "^depthwise", borders, I8, CONV(8, 0, 7, 29), .taps = 6, .stride = 3, .dilation = 2),
    MAP("average", "^depthwise", padded_average, I8, CONV(32, 0, 7, 9), .taps = 3, .stride = 1),
    MAP("average-f16", "^depthwise", padded_average, F16, CONV(24, 0, 8, 6), .taps = 3, .stride = 2, .sizes_vary = true),
    MAP("dilated", NULL, layer, I8, CONV(32, 16, 5, 9), .taps = 3, .dilation = 6),
    MAP("resize", NULL, linear_resize, I8, CONV(32, 0, 5, 4)),
    MAP("pooled-branches", NULL, pooled_branches, I8, CONV(32, 0, 9, 11)),
    MAP("own-filters", NULL, own_filters, F16, CONV(16, 0, 20), .taps = 5),
    MAP("own-filters-uneven", NULL, own_filters, F16, CONV(16, 0, 20), .taps = 5, .skip = true),
    MAP("thin-frames", "^stem ", frames, I8, CONV(3, 16, 3, 8, 10), .taps = 5),
    MAP("thin-clip", NULL, layer, I8, CONV(3, 16, 5, 6, 7), .taps = 5, .stride = 2, .planes = true),
    MAP("thin-large-filter", NULL, layer, F16, CONV(3, 16, 13, 15), .taps = 9, .planes = true),
    MAP("joined", NULL, layer, I8, CONV(16, 16, 64, 128), .taps = 3, .skip = true),
    MAP("joined-f16", NULL, layer, F16, CONV(16, 16, 4096), .taps = 5),
    MAP("joined-few-outputs", NULL, layer, U8, TYPE_I8, TYPE_F32, CONV(32, 3, 8200), .taps = 9, .unpadded = true),
    MAP("tables", NULL, tables, F16, MATMUL(9, 16, 8), .groups = 4),
    {"map-tables-outside", tables, &(const Layer){TYPE_F16, MATMUL(2, 16, 2), .groups = 4}, NULL, "out of range"},
    {0}};
// clang-format on
