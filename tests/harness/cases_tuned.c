// Cases for the GPU's tuned products and convolutions, each held to the tactic that it is about.
#include "layer.h"

#include <math.h>

// The norm has no gain and no bias, so its columns have no terms.
static void bare_norm(Test *t, const void *parameters) {
    Value *y = cast(t->g, layer_apply(t, parameters, layer_input(t, parameters), NULL), TYPE_F32);
    test_output(t, cast(t->g, test_norm(t->g, y, 1U << 1), TYPE_F16));
}

// Activations whose halving moves into their constants, beside ones whose input is read again. All share one scale.
static void activations(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Layer *c = parameters;
    double step = 4 / (sqrt(c->channels) * pow(range_of(c->type).high, 2));
    Value *scale = test_constant(t, TYPE_F32, SIZES(g, c->outputs), (Range){step, 2 * step, false});
    for (int kind = 0; kind < 4; kind++) {
        Value *y = binary(g, SCALAR_MUL, cast(g, layer_apply(t, c, layer_input(t, c), NULL), TYPE_F32), scale);
        if (kind != 1) y = binary(g, SCALAR_ADD, y, test_constant(t, TYPE_F32, scale->shape, (Range){-1, 1, false}));
        Value *active = unary(g, kind % 2 ? SCALAR_SILU : SCALAR_GELU, y);
        if (kind == 2) test_output(t, cast(g, y, TYPE_F16));
        test_output(t, cast(g, kind == 3 ? binary(g, SCALAR_ADD, active, scale) : active, TYPE_F16));
    }
}

// A 16-bit result that is an output in FP32, and whose first row is read again.
static void pooled_output(Test *t, const void *parameters) {
    Graph *g = t->g;
    Value *y = layer_apply(t, parameters, test_input(t, TYPE_F16, SIZES(g, 70, 64), range_of(TYPE_F16)), NULL);
    test_output(t, cast(g, y, TYPE_F32));
    test_output(t, unary(g, SCALAR_TANH, slice(g, y, 0, dim(g, 0), dim(g, 1), dim(g, 1))));
}

// What a transformer's layer does between two attentions. The layer is its first product, which reads `channels`.
typedef struct Stacked {
    Layer first;
    int hidden, next; // the widths of the feed-forward part and of a last product; 0 for none
    bool norms_first; // the residual sums pass the norms by
    bool shows_hidden, adds_other_rows;
} Stacked;

// Adds the product to the stream, and gives the stream's norm in the products' type.
static Value *add_and_norm(Test *t, const Stacked *c, Value *x, Value **stream) {
    Graph *g = t->g;
    Layer layer = c->first;
    layer.result = TYPE_F16;
    layer.skip = true;
    Value *sum = layer_apply(t, &layer, x, *stream);
    Value *y = test_norm(g, cast(g, sum, TYPE_F32), 1U << (sum->shape.rank - 1));
    y = binary(g, SCALAR_MUL, y, test_constant(t, TYPE_F32, SIZES(g, layer.outputs), (Range){0.5, 1, false}));
    *stream = c->norms_first ? sum : cast(g, y, TYPE_F16);
    if (dtype_bytes(layer.type) > 1) return cast(g, y, layer.type);
    return saturate(g, binary(g, SCALAR_MUL, y, real(g, TYPE_F32, range_of(layer.type).high / 4)), layer.type);
}

static void stacked(Test *t, const void *parameters) {
    const Stacked *c = parameters;
    Graph *g = t->g;
    Value *stream = NULL, *x = add_and_norm(t, c, layer_input(t, &c->first), &stream);
    if (c->adds_other_rows) {
        Dim rows = stream->shape.dims[0];
        stream = slice(g, stream, 0, dim_addi(rows, -1), rows, dim(g, -1));
    }
    if (c->hidden) {
        Value *hidden = layer_apply(t, &(Layer){c->first.type, .outputs = c->hidden}, x, NULL);
        if (c->shows_hidden) test_output(t, hidden);
        x = add_and_norm(t, c, hidden, &stream);
    }
    test_output(t,
                c->next ? layer_apply(t, &(Layer){c->first.type, .result = TYPE_F16, .outputs = c->next}, x, NULL) : x);
    test_output(t, stream);
}

void random_stack(Test *t) {
    Stacked c = {.first.type = ((DType[]){TYPE_I8, TYPE_U8, TYPE_F16, TYPE_BF16})[test_between(t, 0, 3)]};
    int step = 16 * test_between(t, 2, 4);
    c.first.batch = test_between(t, 1, 140);
    c.first.channels = 16 * test_between(t, 1, 20);
    c.first.outputs = step * test_between(t, 1, 4);
    c.hidden = step * test_between(t, 0, 7);
    c.next = step * test_between(t, 0, 5);
    c.norms_first = test_between(t, 0, 1);
    c.shows_hidden = !test_between(t, 0, 3);
    stacked(t, &c);
}

// Two products with no norm, as in the wide part of a convolutional block.
static void widened(Test *t, const void *parameters) {
    const Layer *c = parameters;
    Value *x = layer_input(t, c);
    test_output(t, layer_apply(t, &(Layer){c->type, .outputs = c->channels}, layer_apply(t, c, x, NULL), x));
}

// The end of a residual block, and the start of the next. The layer is the wide one.
typedef struct Bottleneck {
    Layer wide;
    bool head;
    int side_stride, tail_outputs; // 0 for no such layer
    bool projected;                // the wide result is read only by the tail and by a strided projection
} Bottleneck;

static void bottleneck(Test *t, const void *parameters) {
    const Bottleneck *c = parameters;
    Layer wide = c->wide;
    Value *x = layer_input(t, &wide), *y = x;
    if (c->head) y = layer_apply(t, &(Layer){wide.type, .outputs = wide.channels, .taps = 3}, x, NULL);
    wide.skip = !c->side_stride;
    y = layer_apply(t, &wide, y, NULL);
    if (c->side_stride) {
        Shape shape = x->shape;
        wide.stride = c->side_stride;
        for (int i = 1; i <= 2; i++) shape.dims[i] = dim_muli(shape.dims[i], wide.stride);
        y = layer_apply(t, &wide, test_input(t, wide.type, shape, range_of(wide.type)), y);
    }
    if (c->tail_outputs) test_output(t, layer_apply(t, &(Layer){wide.type, .outputs = c->tail_outputs}, y, NULL));
    test_output(t, c->projected ? layer_apply(t, &(Layer){wide.type, .outputs = 32, .stride = 2}, y, NULL) : y);
}

// Residual blocks, each of whose sums can be stored over the one before.
static void residuals(Test *t, const void *parameters) {
    const Layer *c = parameters;
    Value *x = layer_input(t, c);
    for (int i = 0; i < 3; i++) x = layer_apply(t, c, layer_apply(t, c, x, NULL), x);
    test_output(t, x);
}

typedef struct Stem {
    Layer conv;
    int pool, before;
} Stem;

// A float image in planes, converted, convolved and perhaps pooled.
static void stem(Test *t, const void *parameters) {
    const Stem *c = parameters;
    Graph *g = t->g;
    Layer image = c->conv;
    DType type = image.type;
    image.type = TYPE_F32;
    image.planes = true;
    Value *x = binary(g, SCALAR_MUL, layer_input(t, &image), real(g, TYPE_F32, dtype_is_float(type) ? 0.5 : 64));
    Value *y = layer_apply(t, &c->conv, dtype_is_float(type) ? cast(g, x, type) : saturate(g, x, type), NULL);
    if (c->pool) {
        Dim *sizes = y->shape.dims, taps = dim(g, c->pool), axes[6], index[4];
        Shape windows = SHAPE(sizes[0], NULL, NULL, taps, taps, sizes[3]);
        for (int i = 1; i <= 2; i++) windows.dims[i] = dim_divi(dim_addi(sizes[i], 2 * c->before - c->pool + 2), 2);
        shape_axes(&windows, axes);
        index[0] = axes[0];
        index[3] = axes[5];
        for (int i = 1; i <= 2; i++)
            index[i] = dim_clamp(dim_addi(dim_add(dim_muli(axes[i], 2), axes[i + 2]), -c->before), dim(g, 0),
                                 dim_addi(sizes[i], -1));
        y = reduce(g, SCALAR_MAX, view(g, y, windows, index), 3U << 3);
    }
    test_output(t, y);
}

// Weights of 4 bits, with a scale for each of the layer's `groups` of the sum. Unsigned ones have zero points.
static void four_bits(Test *t, const void *parameters) {
    const Layer *c = parameters;
    Graph *g = t->g;
    Shape shape = SIZES(g, c->outputs, c->channels), groups = SIZES(g, c->outputs, c->groups);
    Dim index[] = {dim_axis(0, shape.dims[0]), dim_divi(dim_axis(1, shape.dims[1]), c->channels / c->groups)};
    Value *scale = view(g, test_constant(t, TYPE_F32, groups, (Range){0.1, 0.3, false}), shape, index), *zero = NULL;
    if (c->weights == TYPE_U4) zero = view(g, test_constant(t, TYPE_U4, groups, (Range){6, 10, false}), shape, index);
    Value *w = dequantize(g, test_constant(t, c->weights, shape, range_of(c->weights)), scale, zero);
    test_output(t, layer_epilogue(t, c, matmul(g, layer_input(t, c), cast(g, w, c->type)), c->channels, NULL));
}

// One input in a few hundred is an infinity or NaN, which must reach only the sums that it is a term of.
static void spoilt(Test *t, const void *parameters) {
    Graph *g = t->g;
    Layer c = *(const Layer *)parameters, wide = c;
    wide.type = c.result = TYPE_F32;
    Value *x = layer_input(t, &wide);
    x = where(g, binary(g, SCALAR_LESS, x, real(g, TYPE_F32, -1.996)), real(g, TYPE_F32, NAN), x);
    x = where(g, binary(g, SCALAR_LESS, real(g, TYPE_F32, 1.996), x), real(g, TYPE_F32, INFINITY), x);
    test_output(t, layer_apply(t, &c, cast(g, x, c.type), NULL));
}

// clang-format off
#define TUNED(name, tactic, build, Parameters, ...) {"tuned-" name, build, &(const Parameters){__VA_ARGS__}, tactic, NULL}
#define ONE(name, tactic, TYPE, ...) TUNED(name, tactic, layer, Layer, TYPE_##TYPE, __VA_ARGS__)
#define CORES(name, ...) ONE(name, "^(wgmma|mma) ", __VA_ARGS__)
#define SPOILT(name, tactic, TYPE, ...) TUNED("conv-nan-" name, tactic, spoilt, Layer, TYPE_##TYPE, __VA_ARGS__)
#define SPARSE(name, tactic, ...) ONE("sparse-" name, "^sparse(-mma| " tactic ")", __VA_ARGS__, .sparse = true)
#define CHAIN(name, layers, ...) TUNED("chain-" name, "^chain " layers " ", bottleneck, Bottleneck, __VA_ARGS__)
#define STACK(name, tactic, ...) TUNED("stack-" name, "^stack " tactic, stacked, Stacked, __VA_ARGS__)
#define STEM(name, tactic, ...) TUNED("stem-" name, "^stem " tactic, stem, Stem, __VA_ARGS__)

const Case tuned_cases[] = {
    CORES("matmul", I8, MATMUL(133, 640, 192), .skip = true),
    CORES("matmul-odd", U8, TYPE_I8, TYPE_F32, MATMUL(77, 203, 255)),
    CORES("matmul-f16", F16, MATMUL(70, 328, 160), .skip = true),
    TUNED("matmul-activations", "^(wgmma|mma) ", activations, Layer, TYPE_I8, .result = TYPE_I32, MATMUL(70, 64, 64)),
    ONE("matmul-three-wide", "^wgmma 64x192x.* 3x1", I8, MATMUL(26001, 16, 192)),
    TUNED("matmul-pooled-output", "^(wgmma|mma) ", pooled_output, Layer, TYPE_F16, .outputs = 96),
    TUNED("matmul-bare-norm", "^wgmma \\+norm", bare_norm, Layer, TYPE_F16, MATMUL(70, 64, 64)),
    CORES("matmul-fp8-long", F8E4M3, .result = TYPE_F16, MATMUL(9, 8400, 64)),
    CORES("matmul-inputs", BF16, MATMUL(70, 40, 50), .weights_vary = true),
    ONE("matmul-split", "split-", I8, MATMUL(50, 1200, 96), .skip = true),
    ONE("matmul-long", "x64x128 1x1$", I8, MATMUL(50, 1280, 64)),
    ONE("matmul-multicast", "multicast", I8, MATMUL(8500, 16, 192)),
    ONE("matmul-flipped", "flipped .*[0-9]$", U8, TYPE_I8, TYPE_F32, MATMUL(277, 203, 255)),
    ONE("matmul-flipped-multicast", "flipped .*multicast", F16, MATMUL(401, 200, 328), .skip = true),
    ONE("matmul-resident", "resident", I8, MATMUL(18001, 16, 32), .skip = true),
    CORES("conv", I8, CONV(144, 64, 7, 9), .taps = 3, .skip = true),
    ONE("conv-shared-taps", "shared-taps", I8, CONV(32, 32, 19, 23), .taps = 3),
    CORES("conv-strided", U8, TYPE_I8, CONV(58, 80, 13, 8), .taps = 3, .stride = 2),
    CORES("conv-thin-strided", I8, CONV(32, 24, 11, 14), .taps = 3, .stride = 2),
    CORES("conv-thin-pixels", I8, CONV(8, 24, 5, 12), .skip = true),
    CORES("conv-dilated", F16, CONV(24, 48, 8, 11), .taps = 3, .dilation = 2),
    CORES("conv-unpadded", I8, CONV(16, 64, 9, 12), .taps = 4, .unpadded = true),
    CORES("conv-any-size", I8, CONV(32, 32, 7, 9), .taps = 3, .sizes_vary = true),
    CORES("conv-any-size-strided", F16, CONV(16, 24, 8, 9), .taps = 3, .stride = 2, .sizes_vary = true),
    CORES("conv-any-size-transposed", I8, CONV(16, 16, 4, 5), .taps = 4, .spread = 2, .sizes_vary = true),
    CORES("conv-1d", F16, CONV(80, 96, 51), .taps = 5),
    CORES("conv-3d", I8, CONV(48, 24, 3, 4, 5), .taps = 3),
    CORES("conv-grouped", I8, CONV(216, 216, 5, 7), .taps = 3, .groups = 9),
    CORES("conv-depthwise", I8, CONV(72, 72, 9, 7), .taps = 5, .groups = 72),
    CORES("conv-transposed", I8, CONV(32, 16, 9, 7), .taps = 3, .spread = 2),
    CORES("conv-transposed-grouped", F16, CONV(32, 16, 21), .taps = 8, .spread = 4, .groups = 2),
    CORES("conv-patches", F16, CONV(3, 40, 32, 48), .taps = 16, .stride = 16, .unpadded = true, .planes = true),
    CORES("conv-audio", F16, CONV(1, 32, 203), .taps = 10, .stride = 5),
    TUNED("conv-residuals", "^(wgmma|mma) ", residuals, Layer, TYPE_I8, CONV(32, 32, 9, 11), .taps = 3),
    SPOILT("grouped", "^(wgmma|mma) ", F16, CONV(72, 72, 9, 11), .taps = 3, .groups = 9),
    SPOILT("joined", "^(wgmma|mma) ", F16, CONV(16, 16, 4096), .taps = 3),
    SPOILT("depthwise", "^(wgmma|mma) ", BF16, CONV(46, 46, 90), .taps = 7, .groups = 46),
    SPOILT("fp8", "^(wgmma|mma) ", F8E4M3, CONV(96, 64, 9, 11), .groups = 2),
    SPOILT("transposed", "^(wgmma|mma) ", F16, CONV(16, 8, 9, 7), .taps = 4, .spread = 2),
    SPOILT("transposed-small", "^(warp|direct|tiled) ", F16, CONV(12, 6, 70), .taps = 3, .spread = 2, .groups = 2),
    SPOILT("thin-strided", "^(wgmma|mma) ", F16, CONV(16, 24, 11, 14), .taps = 3, .stride = 2),
    SPOILT("stem", "^stem ", F16, CONV(3, 16, 17, 41), .taps = 3, .stride = 2),
    SPARSE("sums", ".", I8, .result = TYPE_I32, MATMUL(133, 640, 192)),
    SPARSE("odd", ".*x256x.* 2x1$", U8, TYPE_I8, TYPE_F32, MATMUL(277, 203, 255)),
    SPARSE("f16", ".*x128x.* 3x1$", F16, MATMUL(401, 168, 136), .skip = true),
    SPARSE("bf16", ".*x384x", BF16, MATMUL(70, 64, 200)),
    SPARSE("fp8", ".", F8E4M3, .result = TYPE_F16, MATMUL(9, 1024, 64)),
    SPARSE("resident", ".*resident", I8, MATMUL(9001, 64, 256), .skip = true),
    SPARSE("multicast", ".*multicast$", I8, MATMUL(4501, 64, 256)),
    SPARSE("multicast-weights", ".*multicast-weights", I8, MATMUL(9001, 128, 64)),
    SPARSE("conv", ".", I8, CONV(58, 80, 13, 8), .taps = 3, .stride = 2, .skip = true),
    SPARSE("conv-shared-taps", ".*shared-taps", I8, CONV(144, 64, 7, 9), .taps = 3),
    SPARSE("conv-any-size", ".*shared-taps", F16, CONV(32, 128, 7, 9), .taps = 3, .dilation = 2, .sizes_vary = true),
    STACK("layer", "192n-384-192n-576 ", {TYPE_I8, MATMUL(133, 192, 192)}, .hidden = 384, .next = 576),
    STACK("norms-first", "128n-320-128n ", {TYPE_I8, MATMUL(70, 208, 128)}, .hidden = 320, .norms_first = true, .shows_hidden = true),
    STACK("f16", "96n-192-96n-96 ", {TYPE_F16, MATMUL(70, 72, 96)}, .hidden = 192, .next = 96),
    STACK("fp8", "64n-128 ", {TYPE_F8E4M3, MATMUL(9, 64, 64)}, .next = 128),
    STACK("many-rows", "32n-64-32n-32 ", {TYPE_I8, MATMUL(17001, 16, 32)}, .hidden = 64, .next = 32),
    STACK("other-rows", "", {TYPE_I8, MATMUL(133, 64, 64)}, .hidden = 128, .next = 64, .adds_other_rows = true),
    TUNED("stack-conv", "^stack 288-96 ", widened, Layer, TYPE_I8, CONV(96, 288, 7, 9), .sizes_vary = true),
    TUNED("matmul-norm-cluster", "^wgmma \\+norm .* cluster", stacked, Stacked, .first = {TYPE_I8, MATMUL(133, 80, 384)}),
    TUNED("matmul-norm-l2", "^wgmma \\+norm .*x[0-9]$", stacked, Stacked, .first = {TYPE_I8, MATMUL(133, 80, 384)}),
    CHAIN("all", "head.side.main.tail", {TYPE_I8, CONV(64, 128, 9, 14)}, true, 1, 64, false),
    CHAIN("any-size", "head.side.main.tail", {TYPE_I8, CONV(64, 64, 5, 6), .sizes_vary = true}, true, 1, 64, true),
    CHAIN("head", "head.main", {TYPE_F16, CONV(64, 128, 5, 7)}, true, 0, 0, false),
    CHAIN("tail", "main.tail", {TYPE_I8, CONV(128, 256, 7, 9)}, false, 0, 128, false),
    CHAIN("side", "side.main", {TYPE_U8, CONV(128, 192, 7, 9)}, false, 2, 0, false),
    CHAIN("projected", "main.tail", {TYPE_I8, CONV(64, 128, 7, 10)}, false, 0, 64, true),
    STEM("plain", "input.*[0-9]$", {TYPE_I8, CONV(3, 32, 17, 141), .taps = 3, .stride = 2}, 0, 0),
    STEM("pool", "input.*pool", {TYPE_I8, CONV(3, 64, 13, 121), .taps = 7, .stride = 2}, 3, 1),
    STEM("pool-f16", "input.*pool", {TYPE_F16, CONV(3, 24, 9, 70), .taps = 3}, 2, 0),
    STEM("any-size", "input.*pool", {TYPE_I8, CONV(3, 16, 10, 23), .taps = 5, .stride = 2, .sizes_vary = true}, 3, 1),
    ONE("stem-alone", "^stem", U8, CONV(1, 16, 11, 67), .taps = 5),
    ONE("depthwise", "^depthwise", I8, CONV(58, 58, 7, 19), .taps = 3, .groups = 58, .skip = true),
    ONE("depthwise-thin", "^depthwise.* across", I8, CONV(8, 8, 7, 19), .taps = 3, .groups = 8),
    ONE("depthwise-strided", "^depthwise", U8, CONV(40, 40, 14, 23), .taps = 5, .stride = 2, .groups = 40),
    ONE("depthwise-any-size", "^depthwise", I8, CONV(24, 24, 6, 9), .taps = 3, .groups = 24, .sizes_vary = true),
    ONE("depthwise-dilated", "^depthwise", I8, TYPE_U8, CONV(12, 12, 9, 21), .taps = 7, .dilation = 2, .groups = 12),
    ONE("depthwise-1d", "^depthwise", F16, CONV(72, 72, 77), .taps = 15, .groups = 72),
    ONE("depthwise-3d", "^depthwise", F32, CONV(12, 12, 4, 5, 9), .taps = 3, .dilation = 2, .groups = 12),
    TUNED("int4", "^few-rows int4", four_bits, Layer, TYPE_F16, TYPE_I4, MATMUL(16, 4096, 40), .groups = 32),
    TUNED("int4-zeros", "^few-rows int4", four_bits, Layer, TYPE_F16, TYPE_U4, MATMUL(3, 1120, 64), .groups = 35),
    TUNED("int4-bf16", "^few-rows int4", four_bits, Layer, TYPE_BF16, TYPE_U4, MATMUL(1, 576, 100), .groups = 9),
    TUNED("int4-unpacked", "^(wgmma|mma) ", four_bits, Layer, TYPE_F16, TYPE_I4, MATMUL(16, 2048, 40), .groups = 32),
    TUNED("int4-unpacked-zeros", "^tiled ", four_bits, Layer, TYPE_F16, TYPE_U4, MATMUL(3, 1120, 72), .groups = 35),
    {0}};
// clang-format on
