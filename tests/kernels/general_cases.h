// Graphs that reach each schedule of the general GPU kernels, at sizes that leave ragged edges.
#pragma once
#include "graph/build.h"

#include <math.h>

#define D(size) dim(g, size)
#define AXES(...) ((const int[]){__VA_ARGS__})

// Every case may use the one symbol `n`.
typedef struct Case {
    const char *name;
    Value *(*build)(Graph *g, Dim n, DType type);
    DType type;
    int sizes[3];        // of `n` when it runs; the first is the typical one, and 0 ends the list
    const char *reaches; // some candidate's name holds this
} Case;

static Value *input(Graph *g, DType type, Shape shape) {
    return graph_input(g, arena_printf(&g->arena, "x%d", g->input_names.count), type, shape);
}

static Value *weights(Graph *g, DType type, Shape shape) {
    Tensor tensor = {.type = type, .rank = shape.rank};
    for (int k = 0; k < shape.rank; k++) tensor.dims[k] = shape.dims[k]->value;
    tensor.data = arena_alloc(&g->arena, tensor_bytes(&tensor));
    for (int64_t i = 0; i < tensor_count(&tensor); i++) {
        double wave = sin((double)(i * i % 1009) + g->value_count);
        number_store(type, tensor.data, i,
                     dtype_is_float(type) ? (Number){.real = wave / 4} : (Number){.integer = (int64_t)(wave * 100)});
    }
    return constant(g, &tensor);
}

static Value *positions(Graph *g, Shape shape, Dim limit) {
    Value *raw = unary(g, SCALAR_ABS, input(g, TYPE_I64, shape));
    return binary(g, SCALAR_REM, raw, index_value(g, (Shape){0}, limit));
}

static Value *narrowed(Graph *g, Value *x, DType type) {
    return dtype_bytes(type) == 1 ? saturate(g, x, type) : cast(g, x, type);
}

static Value *requantize(Graph *g, Dim n, DType type) {
    Value *x = cast(g, input(g, type, SHAPE(n, D(48))), TYPE_F32);
    x = binary(g, SCALAR_ADD, binary(g, SCALAR_MUL, x, input(g, TYPE_F32, SHAPE(D(48)))),
               input(g, TYPE_F32, SHAPE(n, D(1))));
    return narrowed(g, binary(g, SCALAR_MAX, x, real(g, TYPE_F32, 0)), type);
}

static Value *odd_columns(Graph *g, Dim n, DType type) {
    Value *x = input(g, type, SHAPE(D(5), n));
    return binary(g, SCALAR_SUB, x, slice(g, x, 0, D(1), D(1), D(1)));
}

static Value *to_channels_last(Graph *g, Dim n, DType type) {
    return narrowed(g, permute(g, input(g, TYPE_F32, SHAPE(D(2), D(21), D(3), n)), AXES(0, 2, 3, 1)), type);
}

static Value *flipped(Graph *g, Dim n, DType type) {
    return slice(g, input(g, type, SHAPE(D(3), n)), 1, dim_addi(n, -1), dim_ceil_divi(n, 2), D(-2));
}

static Value *lookup(Graph *g, Dim n, DType type) {
    Shape shape = SHAPE(n, D(40));
    Value *rows = broadcast(g, positions(g, SHAPE(n, D(1)), D(11)), shape);
    Value *found = gather(g, input(g, type, SHAPE(D(11), D(40))), 0, rows, (Dim[]){NULL, dim_axis(1, D(40))});
    return gather(g, found, 1, positions(g, shape, D(40)), (Dim[]){dim_axis(0, n), NULL});
}

static Value *normalize(Graph *g, Value *x, unsigned axes, DType type) {
    x = cast(g, x, TYPE_F32);
    Value *weight = unary(g, SCALAR_EXP, binary(g, SCALAR_SUB, x, reduce(g, SCALAR_MAX, x, axes)));
    return cast(g, binary(g, SCALAR_DIV, weight, reduce(g, SCALAR_ADD, weight, axes)), type);
}

static Value *softmax_rows(Graph *g, Dim n, DType type) {
    return normalize(g, input(g, type, SHAPE(n, D(200))), 2, type);
}
static Value *softmax_long(Graph *g, Dim n, DType type) {
    return normalize(g, input(g, type, SHAPE(D(3), n)), 2, type);
}
static Value *softmax_down(Graph *g, Dim n, DType type) {
    return normalize(g, input(g, type, SHAPE(D(2), n, D(12))), 2, type);
}
static Value *scaled_rows(Graph *g, Dim n, DType type) {
    Value *x = binary(g, SCALAR_ADD, input(g, type, SHAPE(n, D(760))), input(g, type, SHAPE(n, D(1))));
    return binary(g, SCALAR_MUL, normalize(g, x, 2, type), weights(g, type, SHAPE(D(760))));
}

static Value *total(Graph *g, Dim n, DType type) { return reduce(g, SCALAR_ADD, input(g, type, SHAPE(n, D(8))), 3); }
static Value *channel_peaks(Graph *g, Dim n, DType type) {
    return reduce(g, SCALAR_MAX, input(g, type, SHAPE(n, D(19))), 1);
}
static Value *outer_and_inner(Graph *g, Dim n, DType type) {
    return reduce(g, SCALAR_MIN, input(g, type, SHAPE(D(5), D(3), n)), 5);
}

static Value *max_pool(Graph *g, Dim n, DType type) {
    Shape windows = SHAPE(dim_ceil_divi(n, 2), D(3), D(32));
    Dim row = dim_clamp(dim_addi(dim_add(dim_muli(dim_axis(0, windows.dims[0]), 2), dim_axis(1, D(3))), -1), D(0),
                        dim_addi(n, -1));
    return reduce(g, SCALAR_MAX, view(g, input(g, type, SHAPE(n, D(32))), windows, (Dim[]){row, dim_axis(2, D(32))}),
                  2);
}

static Value *scan_along(Graph *g, Dim n, DType type) {
    return scan(g, SCALAR_ADD, input(g, type, SHAPE(D(2), n, D(2))), 1);
}
static Value *sort_all(Graph *g, Dim n, DType type) { return sort(g, input(g, type, SHAPE(D(2), n)), 1, n, false); }
static Value *top_few(Graph *g, Dim n, DType type) { return sort(g, input(g, type, SHAPE(D(2), n)), 1, D(5), true); }

static Value *scattered(Graph *g, Scalar op, Dim n, DType type) {
    Shape steps = SHAPE(D(2), n, D(3));
    return scatter(g, op, input(g, type, SHAPE(D(2), D(7), D(3))), 1, positions(g, steps, D(7)), input(g, type, steps));
}

static Value *scatter_last(Graph *g, Dim n, DType type) { return scattered(g, SCALAR_CAST, n, type); }
static Value *scatter_sum(Graph *g, Dim n, DType type) { return scattered(g, SCALAR_ADD, n, type); }

static Value *bins(Graph *g, Dim n, DType type) {
    Value *x = input(g, type, SHAPE(n));
    return histogram(g,
                     binary(g, SCALAR_MUL, binary(g, SCALAR_MUL, unary(g, SCALAR_ROUND, x), input(g, type, SHAPE(n))),
                            real(g, type, 0x1p13)));
}

static Value *batched(Graph *g, Dim n, DType type) {
    return matmul(g, input(g, type, SHAPE(D(2), D(3), n, D(37))),
                  move_axis(g, input(g, type, SHAPE(D(3), D(37), D(70))), 1, 2));
}

static Value *linear(Graph *g, Dim n, DType type) {
    return matmul(g, input(g, type, SHAPE(n, D(144))), weights(g, type, SHAPE(D(22), D(144))));
}

static Value *convolve(Graph *g, Dim n, DType type, int channels, int outputs, Conv window, Dim height) {
    Value *w = weights(g, type, SHAPE(D(outputs), D(3), D(2), D(channels / window.groups)));
    return conv(g, input(g, type, SHAPE(D(2), n, D(6), D(channels))), w, &window, (Dim[]){height, D(5)});
}

static Value *grouped(Graph *g, Dim n, DType type) {
    return convolve(g, n, type, 12, 9, (Conv){3, {2, 1}, {1, 2}, {1, 1}, {D(1), D(1)}, false}, dim_ceil_divi(n, 2));
}

static Value *depthwise(Graph *g, Dim n, DType type) {
    return convolve(g, n, type, 16, 16, (Conv){16, {1, 1}, {1, 1}, {1, 1}, {D(1), D(0)}, false}, n);
}

static Value *transposed(Graph *g, Dim n, DType type) {
    return convolve(g, n, type, 5, 7, (Conv){1, {1, 1}, {1, 1}, {2, 1}, {D(2), D(0)}, false}, dim_muli(n, 2));
}

static Value *attend(Graph *g, Dim n, DType type) {
    Value *q = input(g, type, SHAPE(D(2), D(2), D(67), D(18))), *k = input(g, type, SHAPE(D(2), D(2), n, D(18)));
    Value *v = input(g, type, SHAPE(D(2), D(2), n, D(130)));
    Shape scores = SHAPE(D(2), D(2), D(67), n);
    Value *bias = broadcast(g, input(g, type, SHAPE(D(67), n)), scores);
    Value *keep = broadcast(g, input(g, TYPE_BOOL, SHAPE(D(2), D(1), D(67), n)), scores);
    return attention(g, q, k, v, bias, keep, (Attention){.scale = 0.3F, .fill = -INFINITY, .zero_empty_rows = true});
}

// Layers over sets of points, each followed by a norm and a pool over its set, and then attention among the sets.
static Value *point_sets(Graph *g, Dim n, DType type) {
    Value *x = input(g, type, SHAPE(n, D(6), D(10), D(12))), *pooled = NULL;
    for (int layer = 0; layer < 2; layer++) {
        x = normalize(g, matmul(g, x, weights(g, type, SHAPE(D(32), x->shape.dims[3]))), 8, type);
        pooled = reduce(g, SCALAR_MAX, x, 4);
        x = concat(g, (Value *[]){x, broadcast(g, pooled, x->shape)}, 2, 3);
    }
    Value *sets = move_axis(g, pooled, 1, 2);
    return attention(g, sets, sets, sets, NULL, NULL, (Attention){.scale = 9});
}

static Value *point_sets_fixed(Graph *g, Dim n, DType type) {
    (void)n;
    return point_sets(g, D(1), type);
}

#define CASE(build, type, reaches, ...)                                                                                \
    { #build "-" #type, build, TYPE_##type, {__VA_ARGS__ }, reaches }

static const Case cases[] = {
    CASE(requantize, I8, "pointwise", 37, 1),
    CASE(requantize, U8, "pointwise", 37),
    CASE(requantize, F16, "pointwise", 37),
    CASE(requantize, BF16, "pointwise", 37),
    CASE(requantize, F8E4M3, "pointwise", 37),
    CASE(requantize, F8E5M2, "pointwise", 37),
    CASE(odd_columns, F16, "pointwise", 131, 1),
    CASE(odd_columns, I64, "pointwise", 6),
    CASE(to_channels_last, I8, "transposing", 45, 8),
    CASE(to_channels_last, F32, "transposing", 45),
    CASE(flipped, U8, "pointwise", 77, 2),
    CASE(lookup, F16, "pointwise", 9),
    CASE(softmax_rows, F16, "held", 7, 1),
    CASE(scaled_rows, F16, "96x1 threads, 1x8 streamed", 5, 2200),
    CASE(softmax_long, F32, "split", 4999, 3, 300),
    CASE(softmax_down, F32, "across", 700, 2),
    CASE(total, F32, "split", 3001, 1),
    CASE(total, I64, "split", 3001),
    CASE(channel_peaks, I8, "split", 999, 1),
    CASE(outer_and_inner, F64, "along", 33),
    CASE(max_pool, I8, "3x16 held", 15, 2),
    CASE(max_pool, U8, "3x4 held", 15),
    CASE(scan_along, F32, "scan 1 ", 7, 40),
    CASE(scan_along, I64, "scan 32 ", 100, 300),
    CASE(scan_along, I32, "scan 256 ", 2100),
    CASE(sort_all, I8, "sort", 2500, 5),
    CASE(top_few, F32, "sort", 4200, 5),
    CASE(scatter_last, F16, "scatter", 30),
    CASE(scatter_sum, F32, "scatter", 30),
    CASE(bins, F32, "histogram", 20001),
    CASE(batched, F32, "tiled 128x128", 131, 1),
    CASE(batched, F64, "direct", 5),
    CASE(batched, I8, "warp", 19),
    CASE(linear, F16, "warp", 19, 1),
    CASE(linear, I32, "direct", 3),
    CASE(grouped, F32, "tiled", 7),
    CASE(grouped, U8, "direct", 7),
    CASE(depthwise, F32, "direct along columns", 5),
    CASE(transposed, F32, "tiled", 4),
    CASE(attend, F32, "tiled-attention", 70, 1),
    CASE(attend, F16, "warp-attention", 5),
    CASE(point_sets, F16, "bundle", 2, 3),
    CASE(point_sets_fixed, F32, "bundle", 1),
};
