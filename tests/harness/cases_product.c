// Cases for matrix products and convolutions, with the epilogues that networks give them.
#include "harness.h"

#include <math.h>

// One convolution, or with no spatial sizes a matmul. Zeros stand for the plain choice.
typedef struct Layer {
    DType type, weights, result;
    int batch, sizes[3], channels, outputs;
    int taps, stride, dilation, groups, spread;
    bool unpadded, skip, weights_vary, planes; // `planes`: the input is stored channels first
} Layer;

// Scales the sums to the result's range, adds a bias and a skip, rectifies and narrows.
static Value *epilogue(Test *t, const Layer *c, Value *sums, double length) {
    Graph *g = t->g;
    DType type = c->result ? c->result : c->type;
    if (!dtype_is_float(type) && dtype_bytes(type) > 1) return sums;
    DType wide = type == TYPE_F64 ? type : TYPE_F32;
    Shape columns = SHAPE(sums->shape.dims[sums->shape.rank - 1]);
    double top = range_of(type).high, scale = top / (sqrt(length + 1) * pow(range_of(c->type).high, 2));
    Value *y =
        binary(g, SCALAR_MUL, cast(g, sums, wide), test_constant(t, wide, columns, (Range){scale, 2 * scale, false}));
    y = binary(g, SCALAR_ADD, y, test_constant(t, wide, columns, (Range){-top / 4, top / 4, false}));
    if (c->skip)
        y = binary(g, SCALAR_ADD, y, cast(g, test_input(t, type, y->shape, (Range){-top / 2, top / 2, false}), wide));
    y = binary(g, SCALAR_MAX, y, real(g, wide, -top / 2));
    return dtype_bytes(type) == 1 ? saturate(g, y, type) : cast(g, y, type);
}

static void layer(Test *t, const void *parameters) {
    const Layer *c = parameters;
    Graph *g = t->g;
    Conv window = {.groups = MAX(c->groups, 1)};
    Shape shape = SHAPE(test_size(t, 0, c->batch, c->batch + 1)), filters = SIZES(g, c->outputs);
    Dim sizes[MAX_SPATIAL];
    for (int i = 0, taps = MAX(c->taps, 1); i < COUNT_OF(c->sizes) && c->sizes[i]; i++) {
        window.stride[i] = MAX(c->stride, 1), window.dilation[i] = MAX(c->dilation, 1),
        window.spread[i] = MAX(c->spread, 1);
        int reach = (taps - 1) * window.dilation[i], before = c->unpadded ? 0 : (reach + 1) / 2;
        window.before[i] = dim(g, before);
        sizes[i] = dim(g, CEIL_DIV(c->sizes[i] * window.spread[i] + 2 * before - reach, window.stride[i]));
        shape.dims[shape.rank++] = dim(g, c->sizes[i]);
        filters.dims[filters.rank++] = dim(g, taps);
    }
    filters.dims[filters.rank++] = dim(g, c->channels / window.groups);
    for (int axis = shape.rank++; c->planes && axis > 1; axis--) shape.dims[axis] = shape.dims[axis - 1];
    shape.dims[c->planes ? 1 : shape.rank - 1] = dim(g, c->channels);
    Value *x = test_input(t, c->type, shape, range_of(c->type));
    if (c->planes) x = move_axis(g, x, 1, shape.rank - 1);
    DType type = c->weights ? c->weights : c->type;
    Value *w = (c->weights_vary ? test_input : test_constant)(t, type, filters, range_of(type));
    Value *sums = shape.rank > 2 ? conv(g, x, w, &window, sizes) : matmul(g, x, w);
    test_output(t, epilogue(t, c, sums, (double)value_count(g, w)->value / c->outputs));
}

// Both operands are inputs, one is transposed, and each repeats along an axis.
static void batched(Test *t, const void *parameters) {
    Graph *g = t->g;
    DType type = *(const DType *)parameters;
    Dim depth = test_size(t, 0, 37, 64), columns = test_size(t, 1, 70, 96);
    Value *a = test_input(t, type, SHAPE(dim(g, 3), dim(g, 1), dim(g, 2), dim(g, 13), depth), range_of(type));
    Value *b = test_input(t, type, SHAPE(dim(g, 2), dim(g, 1), depth, columns), range_of(type));
    test_output(t, matmul(g, a, move_axis(g, b, 2, 3)));
    test_output(t, move_axis(g, matmul(g, a, a), 3, 0));
}

// Zero points, and a scale for each output channel, as other tools write them.
static void dequantized(Test *t, const void *parameters) {
    Graph *g = t->g;
    DType type = *(const DType *)parameters;
    Range zeros = {100, 120, false};
    Value *x = test_input(t, type, SHAPE(test_size(t, 1, 2, 3), dim(g, 9), dim(g, 11), dim(g, 20)), range_of(type));
    x = dequantize(g, x, real(g, TYPE_F32, 0.02), test_constant(t, type, (Shape){0}, zeros));
    Value *w = dequantize(g, test_constant(t, type, SIZES(g, 24, 3, 3, 20), range_of(type)),
                          test_constant(t, TYPE_F32, SIZES(g, 24, 1, 1, 1), (Range){0.001, 0.002, false}),
                          test_constant(t, type, SIZES(g, 24, 1, 1, 1), zeros));
    Conv window = {1, {1, 1}, {1, 1}, {1, 1}, {dim(g, 1), dim(g, 1)}};
    test_output(t, conv(g, x, w, &window, x->shape.dims + 1));
}

// clang-format off
#define LAYER(name, TYPE, ...) {name, layer, .parameters = &(const Layer){TYPE_##TYPE, __VA_ARGS__}}
#define TYPED(prefix, build, TYPE) {prefix "-" #TYPE, build, .parameters = &(const DType){TYPE_##TYPE}}
#define MATMUL(rows, depth, columns) .batch = (rows), .channels = (depth), .outputs = (columns)
#define CONV(in, out, ...) .batch = 2, .sizes = {__VA_ARGS__}, .channels = (in), .outputs = (out)

const Case product_cases[] = {
    LAYER("matmul-f32", F32, MATMUL(103, 67, 150), .skip = true),
    LAYER("matmul-deep", F32, MATMUL(8, 1301, 33)),
    LAYER("matmul-vector", F32, MATMUL(1, 300, 1), .weights_vary = true),
    LAYER("matmul-f64", F64, MATMUL(7, 19, 21)),
    LAYER("matmul-f16", F16, MATMUL(37, 72, 96), .skip = true),
    LAYER("matmul-bf16", BF16, MATMUL(5, 24, 10)),
    LAYER("matmul-fp8", F8E4M3, .result = TYPE_F16, MATMUL(35, 128, 48)),
    LAYER("matmul-i8", I8, MATMUL(99, 128, 80), .skip = true),
    LAYER("matmul-i8-deep", I8, .result = TYPE_I32, MATMUL(9, 4501, 19)),
    LAYER("matmul-u8-i8", U8, TYPE_I8, TYPE_I32, MATMUL(11, 203, 70)),
    LAYER("matmul-i8-u8", I8, TYPE_U8, TYPE_I32, MATMUL(11, 64, 17), .weights_vary = true),
    LAYER("matmul-u8", U8, .result = TYPE_I32, MATMUL(3, 31, 65)),
    LAYER("matmul-i32", I32, MATMUL(5, 9, 18)),
    LAYER("matmul-i64", I64, MATMUL(5, 9, 18), .weights_vary = true),
    TYPED("batched", batched, F32), TYPED("batched", batched, F16), TYPED("batched", batched, I8),
    LAYER("conv-f32", F32, CONV(19, 70, 9, 11), .taps = 3, .skip = true),
    LAYER("conv-i8", I8, CONV(64, 48, 7, 9), .taps = 3, .skip = true),
    LAYER("conv-pointwise", I8, CONV(32, 24, 9, 10), .stride = 2),
    LAYER("conv-strided", U8, TYPE_I8, CONV(18, 20, 13, 8), .taps = 3, .stride = 2),
    LAYER("conv-dilated", F16, CONV(24, 16, 8, 11), .taps = 3, .dilation = 2),
    LAYER("conv-unpadded", I8, CONV(16, 33, 9, 8), .taps = 4, .unpadded = true, .weights_vary = true),
    LAYER("conv-stem", F32, CONV(3, 32, 21, 17), .taps = 7, .stride = 2, .planes = true),
    LAYER("conv-stem-i8", I8, CONV(3, 16, 15, 37), .taps = 3, .stride = 2, .planes = true),
    LAYER("conv-1d", F32, CONV(130, 17, 31), .taps = 5),
    LAYER("conv-3d", I8, CONV(5, 7, 4, 5, 6), .taps = 3),
    LAYER("conv-grouped", F32, CONV(12, 18, 6, 7), .taps = 3, .groups = 3),
    LAYER("conv-grouped-i8", I8, CONV(30, 144, 5, 4), .taps = 3, .groups = 2),
    LAYER("conv-multiplier", F32, CONV(5, 10, 6, 7), .taps = 3, .groups = 5),
    LAYER("conv-transposed", F32, CONV(9, 20, 5, 7), .taps = 4, .spread = 2),
    LAYER("conv-transposed-i8", I8, CONV(16, 8, 23), .taps = 3, .spread = 4, .dilation = 2),
    LAYER("conv-transposed-depthwise", F32, CONV(6, 6, 4, 5), .taps = 3, .spread = 2, .groups = 6),
    LAYER("depthwise-f32", F32, CONV(80, 80, 9, 13), .taps = 3, .groups = 80, .skip = true),
    LAYER("depthwise-i8", I8, CONV(58, 58, 7, 11), .taps = 3, .groups = 58),
    LAYER("depthwise-u8", U8, CONV(32, 32, 11, 10), .taps = 5, .stride = 2, .groups = 32, .unpadded = true),
    LAYER("depthwise-f16", F16, CONV(24, 24, 41), .taps = 15, .groups = 24, .weights_vary = true),
    TYPED("dequantized", dequantized, U8), TYPED("dequantized", dequantized, I8),
    {0}};
// clang-format on
