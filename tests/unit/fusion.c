// Checks what the compiler makes of common layers: how many kernels, and what they store. The harness checks the
// values.
#include "compile/compile.h"
#include "graph/build.h"

#include <stdio.h>
#include <string.h>

enum { CHANNELS = 32 };

static Value *weights(Graph *g, DType type, Shape shape) {
    Tensor tensor = {.type = type, .rank = shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) tensor.dims[axis] = shape.dims[axis]->value;
    tensor.data = arena_alloc(&g->arena, tensor_bytes(&tensor));
    for (int64_t i = 0; i < tensor_count(&tensor); i++)
        number_store(type, tensor.data, i,
                     scalar_apply(SCALAR_CAST, TYPE_I64, type, &(Number){.integer = 1 + (i + g->value_count) % 5}));
    return constant(g, &tensor);
}

static Dim free_size(Graph *g) { return dim_symbol(g->dims, "size", 1, 16, 4096); }
static Value *by_channel(Graph *g) { return weights(g, TYPE_F32, SHAPE(dim(g, CHANNELS), dim(g, 1), dim(g, 1))); }

static Value *image(Graph *g) {
    return graph_input(g, "x", TYPE_F32, SHAPE(free_size(g), dim(g, CHANNELS), free_size(g), free_size(g)));
}

static Value *in_bytes(Graph *g, Value *x, Value *zero) {
    Value *scale = real(g, TYPE_F32, 0.1);
    return dequantize(g, quantize(g, x, scale, zero, TYPE_I8), scale, zero);
}

// A padded convolution with INT8 weights, channels first as ONNX has it.
static Value *filter(Graph *g, Value *x, int outputs, int taps, int groups) {
    Value *w =
        weights(g, TYPE_I8, SHAPE(dim(g, outputs), dim(g, taps), dim(g, taps), dim_divi(x->shape.dims[1], groups)));
    Conv window = {
        .groups = groups, .stride = {1, 1}, .dilation = {1, 1}, .before = {dim(g, taps / 2), dim(g, taps / 2)}};
    Value *sums =
        conv(g, move_axis(g, x, 1, 3), dequantize(g, w, real(g, TYPE_F32, 0.01), NULL), &window, x->shape.dims + 2);
    return binary(g, SCALAR_ADD, move_axis(g, sums, 3, 1),
                  weights(g, TYPE_F32, SHAPE(dim(g, outputs), dim(g, 1), dim(g, 1))));
}

static Value *convolve_by(Graph *g, Value *x, int taps) { return filter(g, x, CHANNELS, taps, 1); }
static Value *convolve(Graph *g, Value *x) { return convolve_by(g, x, 3); }

static Value *pooled(Graph *g, Value *x) { return reduce(g, SCALAR_ADD, x, 0xc); }

static Value *residual_block(Graph *g) {
    Value *x = in_bytes(g, convolve(g, in_bytes(g, image(g), NULL)), NULL);
    Value *sum = binary(g, SCALAR_ADD, convolve(g, x), binary(g, SCALAR_MUL, x, by_channel(g)));
    Value *smoothed = binary(g, SCALAR_MUL, binary(g, SCALAR_MAX, sum, real(g, TYPE_F32, 0)), by_channel(g));
    return pooled(g, in_bytes(g, smoothed, NULL));
}

static Value *zero_points(Graph *g) {
    Value *zero = integer(g, TYPE_I8, -7);
    return pooled(g, in_bytes(g, convolve(g, in_bytes(g, convolve(g, in_bytes(g, image(g), zero)), zero)), zero));
}

static Value *split_and_concat(Graph *g) {
    Value *x = in_bytes(g, convolve(g, in_bytes(g, image(g), NULL)), NULL);
    Dim half = dim(g, CHANNELS / 2);
    Value *first = slice(g, x, 1, dim(g, 0), half, dim(g, 1)), *second = slice(g, x, 1, half, half, dim(g, 1));
    Value *parts[] = {first, second, unary(g, SCALAR_SILU, convolve(g, in_bytes(g, second, NULL)))};
    return pooled(g, in_bytes(g, convolve(g, in_bytes(g, concat(g, parts, 3, 1), NULL)), NULL));
}

// Half of each layer's channels go to a residual, and half are appended.
static Value *dual_paths(Graph *g) {
    Dim zero = dim(g, 0), one = dim(g, 1), half = dim(g, CHANNELS / 2);
    Value *input = image(g), *x = convolve_by(g, in_bytes(g, input, NULL), 1);
    for (int unit = 0; unit < 2; unit++) {
        Value *y = convolve_by(g, in_bytes(g, unit ? binary(g, SCALAR_MUL, x, real(g, TYPE_F32, 3)) : input, NULL), 1);
        Value *parts[] = {binary(g, SCALAR_ADD, slice(g, x, 1, zero, half, one), slice(g, y, 1, zero, half, one)),
                          slice(g, x, 1, half, dim_sub(x->shape.dims[1], half), one), slice(g, y, 1, half, half, one)};
        x = concat(g, parts, COUNT_OF(parts), 1);
    }
    return pooled(g, in_bytes(g, convolve_by(g, in_bytes(g, x, NULL), 1), NULL));
}

static Value *channels(Graph *g, Value *x, int first, int count) {
    return slice(g, x, 1, dim(g, first), dim(g, count), dim(g, 1));
}

static Value *odd_slice(Graph *g) {
    Value *x = in_bytes(g, filter(g, in_bytes(g, image(g), NULL), 48, 1, 1), NULL);
    Value *parts[] = {filter(g, channels(g, x, 0, 35), 35, 3, 1), channels(g, x, 35, 13)};
    return pooled(g, in_bytes(g, convolve(g, in_bytes(g, concat(g, parts, 2, 1), NULL)), NULL));
}

static Value *uneven_slices(Graph *g) {
    Value *x = in_bytes(g, filter(g, in_bytes(g, image(g), NULL), 112, 1, 1), NULL), *parts[2];
    for (int i = 0; i < 2; i++) parts[i] = filter(g, in_bytes(g, channels(g, x, 56 * i, 56), NULL), 56, 3 + 2 * i, 56);
    return pooled(g, in_bytes(g, concat(g, parts, 2, 1), NULL));
}

static Value *shuffled_half(Graph *g) {
    Value *x = in_bytes(g, image(g), NULL), *parts[] = {filter(g, x, 88, 1, 1), filter(g, x, 88, 3, 1)};
    x = concat(g, parts, 2, 1);
    const Dim *sizes = x->shape.dims;
    x = reshape(g, move_axis(g, reshape(g, x, SHAPE(sizes[0], dim(g, 2), dim(g, 88), sizes[2], sizes[3])), 1, 2),
                x->shape);
    return pooled(g, in_bytes(g, convolve(g, in_bytes(g, channels(g, x, 88, 88), NULL)), NULL));
}

static Value *large_map(Graph *g, int first, int second) {
    Value *x = graph_input(g, "x", TYPE_F32, SHAPE(free_size(g), dim(g, CHANNELS), dim(g, 128), dim(g, 128)));
    x = in_bytes(g, x, NULL);
    Value *parts[] = {filter(g, x, first, 1, 1), filter(g, x, second, 3, 1)};
    return pooled(g, in_bytes(g, convolve(g, in_bytes(g, concat(g, parts, 2, 1), NULL)), NULL));
}

// A residual with spare channels meets a grouped layer, which has none.
static Value *odd_residual(Graph *g) {
    Value *x = in_bytes(g, filter(g, in_bytes(g, image(g), NULL), 20, 3, 1), NULL);
    Value *sum = binary(g, SCALAR_ADD, filter(g, x, 20, 3, 2), x);
    return pooled(g, in_bytes(g, convolve(g, in_bytes(g, sum, NULL)), NULL));
}

static Value *thin_slice(Graph *g) {
    Value *x = graph_input(g, "x", TYPE_F32, SHAPE(free_size(g), dim(g, CHANNELS), dim(g, 64), dim(g, 64)));
    x = in_bytes(g, convolve_by(g, in_bytes(g, x, NULL), 1), NULL);
    return pooled(g, in_bytes(g, filter(g, in_bytes(g, channels(g, x, 0, 16), NULL), 16, 3, 1), NULL));
}

static Value *odd_norm(Graph *g) {
    Value *x = filter(g, in_bytes(g, image(g), NULL), 20, 3, 1);
    Value *spread = unary(g, SCALAR_SQRT, reduce(g, SCALAR_ADD, binary(g, SCALAR_MUL, x, x), 2));
    return pooled(g, in_bytes(g, convolve(g, in_bytes(g, binary(g, SCALAR_DIV, x, spread), NULL)), NULL));
}

static Value *one_tap(Graph *g) {
    Value *x = in_bytes(g, convolve(g, in_bytes(g, image(g), NULL)), NULL);
    return pooled(g, in_bytes(g, convolve(g, in_bytes(g, filter(g, x, CHANNELS, 1, CHANNELS), NULL)), NULL));
}

static Value *blocks_of_pixels(Graph *g) {
    Dim two = dim(g, 2), half = dim(g, 20), side = dim(g, 40);
    Value *zero = integer(g, TYPE_I8, -128), *parts[4];
    Value *x = in_bytes(g, graph_input(g, "x", TYPE_F32, SHAPE(free_size(g), dim(g, 3), side, side)), zero);
    for (int i = 0; i < 4; i++)
        parts[i] = slice(g, slice(g, x, 2, dim(g, i % 2), half, two), 3, dim(g, i / 2), half, two);
    return pooled(g, in_bytes(g, convolve(g, in_bytes(g, concat(g, parts, 4, 1), zero)), NULL));
}

static Value *flattened(Graph *g) {
    Value *x = graph_input(g, "x", TYPE_F32, SHAPE(free_size(g), dim(g, CHANNELS), dim(g, 90), dim(g, 100)));
    Dim depth = dim(g, CHANNELS * 90L * 100);
    Value *rows = reshape(g, convolve(g, in_bytes(g, x, NULL)), SHAPE(x->shape.dims[0], depth));
    Value *w = dequantize(g, weights(g, TYPE_I8, SHAPE(dim(g, 2), depth)), real(g, TYPE_F32, 0.01), NULL);
    return matmul(g, in_bytes(g, rows, NULL), w);
}

static Value *dense(Graph *g, Value *x, int columns) {
    Value *w = weights(g, TYPE_I8, SHAPE(dim(g, columns), x->shape.dims[x->shape.rank - 1]));
    return matmul(g, in_bytes(g, x, NULL), dequantize(g, w, real(g, TYPE_F32, 0.01), NULL));
}

static Value *mixed_tokens(Graph *g) {
    Value *x = dense(g, graph_input(g, "x", TYPE_F32, SHAPE(free_size(g), dim(g, 49), dim(g, 64))), CHANNELS);
    return dense(g, move_axis(g, dense(g, dense(g, move_axis(g, x, 1, 2), 80), 49), 1, 2), CHANNELS);
}

static Value *product_and_norm(Graph *g) {
    Value *x = graph_input(g, "x", TYPE_F32, SHAPE(free_size(g), free_size(g), dim(g, 96)));
    Value *y = binary(g, SCALAR_ADD, matmul(g, x, weights(g, TYPE_F32, SHAPE(dim(g, 96), dim(g, 96)))), x);
    Value *centred =
        binary(g, SCALAR_SUB, y, binary(g, SCALAR_DIV, reduce(g, SCALAR_ADD, y, 4), real(g, TYPE_F32, 96)));
    Value *spread = unary(g, SCALAR_SQRT, reduce(g, SCALAR_ADD, binary(g, SCALAR_MUL, centred, centred), 4));
    return binary(g, SCALAR_DIV, centred, spread);
}

static Value *shuffled_and_back(Graph *g) {
    Value *x = image(g);
    const Dim *sizes = x->shape.dims;
    Value *y = reshape(g, move_axis(g, unary(g, SCALAR_TANH, x), 1, 3),
                       SHAPE(sizes[0], dim_mul(sizes[2], sizes[3]), sizes[1]));
    return reshape(g, move_axis(g, unary(g, SCALAR_EXP, y), 2, 1), x->shape);
}

static Value *pooled_branches(Graph *g) {
    Value *x = image(g);
    const Dim *sizes = x->shape.dims;
    Value *halves = reshape(g, x, SHAPE(sizes[0], dim(g, 2), dim(g, CHANNELS / 2), sizes[2], sizes[3]));
    return pooled(
        g, reshape(g, reduce(g, SCALAR_ADD, halves, 2), SHAPE(sizes[0], dim(g, CHANNELS / 2), sizes[2], sizes[3])));
}

static Value *filtered_windows(Graph *g) {
    static int64_t positions[] = {0, 1, 2, 1, 2, 3, 2, 3, 4, 3, 4, 5};
    Value *x = graph_input(g, "x", TYPE_F32, SHAPE(free_size(g), dim(g, 6), dim(g, CHANNELS)));
    Shape shape = SHAPE(x->shape.dims[0], dim(g, 4), dim(g, CHANNELS), dim(g, 3));
    Dim axes[MAX_RANK];
    shape_axes(&shape, axes);
    Value *table = broadcast(g, constant(g, &(Tensor){TYPE_I64, 3, {4, 1, 3}, positions}), shape);
    shape.dims[2] = dim(g, 1);
    return matmul(g, gather(g, x, 1, table, axes), graph_input(g, "filters", TYPE_F32, shape));
}

typedef struct Expectation {
    const char *name;
    Value *(*build)(Graph *g);
    const char *kernels; // each one's primitive, its gathers, and the types that it stores
} Expectation;

static const Expectation expectations[] = {
    {"a residual block", residual_block, "pointwise int8; conv int8; conv int8; reduce float32; "},
    {"zero points", zero_points, "pointwise int8; conv int8; conv int8; reduce float32; "},
    {"split and concat", split_and_concat, "pointwise int8; conv int8; conv int8; conv int8; reduce float32; "},
    {"dual paths", dual_paths,
     "pointwise int8; conv float32; conv int8 float32; conv int8 int8; conv int8 int8; conv int8; conv int8; conv "
     "int8; reduce float32; "},
    {"an odd slice", odd_slice, "pointwise int8; conv int8; conv int8; pointwise int8; conv int8; reduce float32; "},
    {"uneven slices", uneven_slices, "pointwise int8; conv int8; conv int8; conv int8; reduce float32; "},
    {"half of a shuffle", shuffled_half,
     "pointwise int8; conv float32; conv float32; pointwise int8; conv int8; reduce float32; "},
    {"an odd residual", odd_residual, "pointwise int8; conv int8; conv int8; conv int8; reduce float32; "},
    {"a thin slice", thin_slice, "pointwise int8; conv int8; conv int8; reduce float32; "},
    {"a norm of odd channels", odd_norm, "pointwise int8; conv float32; reduce int8; conv int8; reduce float32; "},
    {"a depthwise filter of one tap", one_tap, "pointwise int8; conv int8; conv int8; reduce float32; "},
    {"blocks of pixels", blocks_of_pixels, "pointwise uint8; conv int8; reduce float32; "},
    {"a flattened map", flattened, "pointwise int8; conv int8; matmul float32; "},
    {"mixed tokens", mixed_tokens, "pointwise int8; matmul int8; matmul int8; matmul int8; matmul float32; "},
    {"a product and its norm", product_and_norm, "matmul float32; reduce float32; "},
    {"a pool over branches", pooled_branches, "reduce float32; "},
    {"a filter for each window", filtered_windows, "reduce float32; "},
    {"reshapes that cancel", shuffled_and_back, "pointwise float32; "},
};

static void check(Graph *g, void *context) {
    const Expectation *expected = context;
    graph_output(g, "y", expected->build(g));
    const Program *program = compile(g, &(CompileOptions){.sm = 90}, g->err);
    if (!program) graph_raise(g);
    Text found = {.arena = &g->arena};
    LIST_EACH (kernel, program->kernels) {
        text_printf(&found, "%s", op_name(kernel->op));
        LIST_EACH (instruction, kernel->body) {
            if (instruction->kind == DO_GATHER) text_printf(&found, " gather");
            if (instruction->kind == DO_STORE) text_printf(&found, " %s", dtype_name(instruction->type));
        }
        text_printf(&found, "; ");
    }
    if (strcmp(found.chars, expected->kernels) != 0) graph_fail(g, "%sand not %s", found.chars, expected->kernels);
}

// Each convolution of a large map starts its pixels at whole sectors.
static void check_sectors(Graph *g, void *context) {
    enum { SECTOR_BYTES = 32 };
    const int *widths = context;
    graph_output(g, "y", large_map(g, widths[0], widths[1]));
    const Program *program = compile(g, &(CompileOptions){.sm = 90}, g->err);
    if (!program) graph_raise(g);
    Dim first_channel[MAX_RANK] = {[3] = dim(g, 0)};
    LIST_EACH (kernel, program->kernels)
        LIST_EACH (store, kernel->body)
            if (kernel->op == OP_CONV && store->kind == DO_STORE &&
                !dim_known_multiple(dim_substitute(store->offset, first_channel), SECTOR_BYTES))
                graph_fail(g, "a store at %s", dim_text(store->offset));
}

static bool passes(const char *name, void (*test)(Graph *g, void *context), const void *context) {
    Graph *g = graph_new();
    Error err;
    bool passed = graph_try(g, test, (void *)context, &err);
    if (!passed) printf("%s: %s\n", name, err.message);
    graph_free(g);
    return passed;
}

int main(void) {
    int failures = 0;
    for (int i = 0; i < COUNT_OF(expectations); i++) failures += !passes(expectations[i].name, check, &expectations[i]);
    failures += !passes("parts that split a sector", check_sectors, (int[]){48, 48});
    failures += !passes("a row that ends within a sector", check_sectors, (int[]){64, 16});
    return failures != 0;
}
