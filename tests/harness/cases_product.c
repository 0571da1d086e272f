// Cases for matrix products and convolutions, with the epilogues that networks give them.
#include "layer.h"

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

// Sequences and heads on one axis, against a table for each head and against each other.
static void merged_heads(Test *t, const void *parameters) {
    Graph *g = t->g;
    DType type = *(const DType *)parameters;
    Dim batch = test_size(t, 1, 2, 3), heads = dim(g, 3), rows = dim(g, 96), size = dim(g, 32),
        all = dim_mul(batch, heads);
    Value *x = test_input(t, type, SHAPE(batch, rows, heads, size), range_of(type));
    Value *table = test_constant(t, type, SHAPE(heads, rows, size), range_of(type));
    x = reshape(g, move_axis(g, x, 2, 1), SHAPE(all, rows, size));
    table = reshape(g, broadcast(g, table, SHAPE(batch, heads, rows, size)), x->shape);
    test_output(t, cast(g, matmul(g, x, table), type));
    test_output(t, cast(g, matmul(g, x, x), type));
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
    Conv window = {1, {1, 1}, {1, 1}, {1, 1}, {dim(g, 1), dim(g, 1)}, false};
    test_output(t, conv(g, x, w, &window, x->shape.dims + 1));
    window.groups = 2;
    test_output(t, conv(g, x, slice(g, w, 3, dim(g, 0), dim(g, 10), dim(g, 1)), &window, x->shape.dims + 1));
}

// A map that is stored channels last, flattened channels first into a product.
static void flattened(Test *t, const void *parameters) {
    Graph *g = t->g;
    DType type = *(const DType *)parameters;
    Value *x = test_input(t, type, SHAPE(test_size(t, 1, 2, 3), dim(g, 3), dim(g, 5), dim(g, 16)), range_of(type));
    Value *rows = reshape(g, move_axis(g, x, 3, 1), SHAPE(x->shape.dims[0], dim(g, 240)));
    test_output(t, matmul(g, rows, test_constant(t, type, SIZES(g, 10, 240), range_of(type))));
}

// With a depth of one, each result shows one weight as the product reads it.
static void special_weights(Test *t, const void *parameters) {
    DType type = *(const DType *)parameters;
    Value *weights = test_constant(t, type, SIZES(t->g, 1000, 1), (Range){-0.05, 0.05, true});
    test_output(t, matmul(t->g, test_input(t, type, SIZES(t->g, 2, 1), (Range){1, 2, false}), weights));
}

// clang-format off
#define TYPED(prefix, build, TYPE) {prefix "-" #TYPE, build, .parameters = &(const DType){TYPE_##TYPE}}

const Case product_cases[] = {
    LAYER("matmul-f32", F32, MATMUL(103, 67, 150), .skip = true),
    LAYER("matmul-deep", F32, MATMUL(8, 1301, 33)),
    LAYER("matmul-vector", F32, MATMUL(1, 300, 1), .weights_vary = true),
    LAYER("matmul-f64", F64, MATMUL(7, 19, 21)),
    LAYER("matmul-f16", F16, MATMUL(37, 72, 96), .skip = true),
    LAYER("matmul-bf16", BF16, MATMUL(5, 24, 10)),
    LAYER("matmul-fp8", F8E4M3, .result = TYPE_F16, MATMUL(35, 128, 48)),
    LAYER("matmul-fp8-few-rows", F8E4M3, .result = TYPE_F16, MATMUL(3, 520, 90)),
    LAYER("matmul-in-place", F32, MATMUL(7, 600, 112), .weights_vary = true),
    LAYER("matmul-in-place-f16", F16, MATMUL(2, 40, 32), .weights_vary = true),
    LAYER("matmul-i8", I8, MATMUL(99, 128, 80), .skip = true),
    LAYER("matmul-i8-deep", I8, .result = TYPE_I32, MATMUL(9, 4501, 19)),
    LAYER("matmul-u8-i8", U8, TYPE_I8, TYPE_I32, MATMUL(11, 203, 70)),
    LAYER("matmul-i8-u8", I8, TYPE_U8, TYPE_I32, MATMUL(11, 64, 17), .weights_vary = true),
    LAYER("matmul-u8", U8, .result = TYPE_I32, MATMUL(3, 31, 65)),
    LAYER("matmul-i32", I32, MATMUL(5, 9, 18)),
    LAYER("matmul-i64", I64, MATMUL(5, 9, 18), .weights_vary = true),
    TYPED("batched", batched, F32), TYPED("batched", batched, F16), TYPED("batched", batched, I8),
    TYPED("batched-heads", merged_heads, F16),
    TYPED("flattened", flattened, F32), TYPED("flattened", flattened, I8),
    TYPED("special-weights", special_weights, F8E4M3),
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
    LAYER("depthwise-wide", F32, CONV(280, 280, 3, 30), .taps = 5, .dilation = 2, .groups = 280),
    LAYER("depthwise-long", I8, CONV(5, 5, 2, 230), .taps = 7, .stride = 2, .groups = 5),
    LAYER("conv-joined-taps", I8, CONV(1, 20, 9, 14), .taps = 5, .stride = 2),
    LAYER("depthwise-f16", F16, CONV(24, 24, 41), .taps = 15, .groups = 24, .weights_vary = true),
    TYPED("dequantized", dequantized, U8), TYPED("dequantized", dequantized, I8),
    {0}};
// clang-format on
