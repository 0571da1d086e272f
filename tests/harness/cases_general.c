// Cases that reach each schedule of the GPU's general kernels, at sizes that leave ragged edges.
#include "layer.h"

#include <math.h>

#define D(size) dim(t->g, size)

// A graph of one output, over a type and one size that varies.
typedef struct Schedule {
    Value *(*build)(Test *t, Dim n, DType type);
    DType type;
    int64_t low, typical, high;
} Schedule;

static void schedule(Test *t, const void *parameters) {
    const Schedule *c = parameters;
    test_output(t, c->build(t, c->low == c->high ? D(c->low) : test_size(t, c->low, c->typical, c->high), c->type));
}

static Value *input(Test *t, DType type, Shape shape) { return test_input(t, type, shape, range_of(type)); }
static Value *weights(Test *t, DType type, Shape shape) {
    return test_constant(t, type, shape, (Range){-0.25, 0.25, false});
}
static Value *positions(Test *t, Shape shape, int limit) {
    return test_input(t, TYPE_I64, shape, (Range){0, limit - 1, false});
}

static Value *narrowed(Graph *g, Value *x, DType type) {
    return dtype_bytes(type) == 1 ? saturate(g, x, type) : cast(g, x, type);
}

static Value *requantize(Test *t, Dim n, DType type) {
    Graph *g = t->g;
    Value *x = cast(g, input(t, type, SHAPE(n, D(48))), TYPE_F32);
    x = binary(g, SCALAR_MUL, x, input(t, TYPE_F32, SHAPE(D(48))));
    x = binary(g, SCALAR_ADD, x, input(t, TYPE_F32, SHAPE(n, D(1))));
    return narrowed(g, binary(g, SCALAR_MAX, x, real(g, TYPE_F32, 0)), type);
}

static Value *odd_columns(Test *t, Dim n, DType type) {
    Value *x = input(t, type, SHAPE(D(5), n));
    return binary(t->g, SCALAR_SUB, x, slice(t->g, x, 0, D(1), D(1), D(1)));
}

static Value *to_channels_last(Test *t, Dim n, DType type) {
    return narrowed(t->g, move_axis(t->g, input(t, TYPE_F32, SHAPE(D(2), D(21), D(3), n)), 1, 3), type);
}

static Value *flipped(Test *t, Dim n, DType type) {
    return slice(t->g, input(t, type, SHAPE(D(3), n)), 1, dim_addi(n, -1), dim_ceil_divi(n, 2), D(-2));
}

static Value *lookup(Test *t, Dim n, DType type) {
    Shape shape = SHAPE(n, D(40));
    Value *rows = broadcast(t->g, positions(t, SHAPE(n, D(1)), 11), shape);
    Value *found = gather(t->g, input(t, type, SHAPE(D(11), D(40))), 0, rows, (Dim[]){NULL, dim_axis(1, D(40))});
    return gather(t->g, found, 1, positions(t, shape, 40), (Dim[]){dim_axis(0, n), NULL});
}

static Value *softmax(Test *t, Value *x, int axis, DType type) {
    return cast(t->g, test_softmax(t->g, cast(t->g, x, TYPE_F32), axis), type);
}

static Value *softmax_rows(Test *t, Dim n, DType type) { return softmax(t, input(t, type, SHAPE(n, D(200))), 1, type); }
static Value *softmax_long(Test *t, Dim n, DType type) { return softmax(t, input(t, type, SHAPE(D(3), n)), 1, type); }
static Value *softmax_down(Test *t, Dim n, DType type) {
    return softmax(t, input(t, type, SHAPE(D(2), n, D(12))), 1, type);
}

static Value *scaled_rows(Test *t, Dim n, DType type) {
    Value *x = binary(t->g, SCALAR_ADD, input(t, type, SHAPE(n, D(760))), input(t, type, SHAPE(n, D(1))));
    return binary(t->g, SCALAR_MUL, softmax(t, x, 1, type), weights(t, type, SHAPE(D(760))));
}

static Value *total(Test *t, Dim n, DType type) { return reduce(t->g, SCALAR_ADD, input(t, type, SHAPE(n, D(8))), 3); }
static Value *channel_peaks(Test *t, Dim n, DType type) {
    return reduce(t->g, SCALAR_MAX, input(t, type, SHAPE(n, D(19))), 1);
}
static Value *outer_and_inner(Test *t, Dim n, DType type) {
    return reduce(t->g, SCALAR_MIN, input(t, type, SHAPE(D(5), D(3), n)), 5);
}

static Value *max_pool(Test *t, Dim n, DType type) {
    Shape windows = SHAPE(dim_ceil_divi(n, 2), D(3), D(32));
    Dim row = dim_addi(dim_add(dim_muli(dim_axis(0, windows.dims[0]), 2), dim_axis(1, D(3))), -1);
    Dim index[] = {dim_clamp(row, D(0), dim_addi(n, -1)), dim_axis(2, D(32))};
    return reduce(t->g, SCALAR_MAX, view(t->g, input(t, type, SHAPE(n, D(32))), windows, index), 2);
}

static Value *plane_pool(Test *t, Dim n, DType type) {
    return test_pool(t->g, SCALAR_MAX, input(t, type, SHAPE(D(3), n, D(11))), 1, 3, 2);
}
static Value *short_rows(Test *t, Dim n, DType type) {
    return reduce(t->g, SCALAR_ADD, input(t, type, SHAPE(n, D(5))), 2);
}

static Value *running_sum(Test *t, Dim n, DType type) {
    return scan(t->g, SCALAR_ADD, input(t, type, SHAPE(D(2), n, D(2))), 1);
}
static Value *sort_all(Test *t, Dim n, DType type) { return sort(t->g, input(t, type, SHAPE(D(1), n)), 1, n, false); }
static Value *top_few(Test *t, Dim n, DType type) { return sort(t->g, input(t, type, SHAPE(D(2), n)), 1, D(5), true); }

static Value *scattered(Test *t, Scalar op, Dim n, DType type) {
    Shape steps = SHAPE(D(2), n, D(3));
    return scatter(t->g, op, input(t, type, SHAPE(D(2), D(97), D(3))), 1, positions(t, steps, 97),
                   input(t, type, steps));
}

// As a graph network sums its edges: all of a row goes to one position.
static Value *scatter_rows(Test *t, Dim n, DType type) {
    return scatter(t->g, SCALAR_ADD, input(t, type, SHAPE(D(2), D(97), D(5))), 1,
                   positions(t, SHAPE(D(2), n, D(1)), 97), input(t, type, SHAPE(D(2), n, D(5))));
}

static Value *scatter_last(Test *t, Dim n, DType type) { return scattered(t, SCALAR_CAST, n, type); }
static Value *scatter_sum(Test *t, Dim n, DType type) { return scattered(t, SCALAR_ADD, n, type); }

// Some are zeros, and some beyond the magnitudes that shared memory counts.
static Value *bins(Test *t, Dim n, DType type) {
    Value *scales =
        binary(t->g, SCALAR_MUL, unary(t->g, SCALAR_ROUND, input(t, type, SHAPE(n))), real(t->g, type, 0x1p13));
    return histogram(t->g, binary(t->g, SCALAR_MUL, scales, input(t, type, SHAPE(n))));
}

static Value *batched(Test *t, Dim n, DType type) {
    return matmul(t->g, input(t, type, SHAPE(D(2), D(3), n, D(37))),
                  move_axis(t->g, input(t, type, SHAPE(D(3), D(37), D(70))), 1, 2));
}

static Value *attend(Test *t, Dim n, DType type) {
    Value *q = input(t, type, SHAPE(D(2), D(2), D(67), D(18))), *k = input(t, type, SHAPE(D(2), D(2), n, D(18)));
    Value *v = input(t, type, SHAPE(D(2), D(2), n, D(130)));
    Value *bias = input(t, type, SHAPE(D(67), n)), *keep = input(t, TYPE_BOOL, SHAPE(D(2), D(1), D(67), n));
    return attention(t->g, q, k, v, bias, keep, (Attention){.scale = 0.3F, .fill = -INFINITY, .zero_empty_rows = true});
}

// Layers over sets of points, each followed by a norm and a pool over its set, and then attention among the sets.
static Value *point_sets(Test *t, Dim n, DType type) {
    Graph *g = t->g;
    Value *x = input(t, type, SHAPE(n, D(6), D(10), D(12))), *pooled = NULL;
    for (int round = 0; round < 2; round++) {
        x = softmax(t, matmul(g, x, weights(t, type, SHAPE(D(32), x->shape.dims[3]))), 3, type);
        pooled = reduce(g, SCALAR_MAX, x, 4);
        x = concat(g, (Value *[]){x, broadcast(g, pooled, x->shape)}, 2, 3);
    }
    Value *sets = move_axis(g, pooled, 1, 2);
    return attention(g, sets, sets, sets, NULL, NULL, (Attention){.scale = 9});
}

// clang-format off
#define GENERAL(build, TYPE, pattern, ...) \
    {"general-" #build "-" #TYPE, schedule, &(const Schedule){build, TYPE_##TYPE, __VA_ARGS__}, .tactic = (pattern)}
#define PRODUCT(name, TYPE, pattern, ...) \
    {"general-" name "-" #TYPE, layer, &(const Layer){TYPE_##TYPE, __VA_ARGS__}, .tactic = (pattern)}

const Case general_cases[] = {
    GENERAL(requantize, I8, "^pointwise", 1, 37, 38),
    GENERAL(requantize, U8, "^pointwise", 1, 37, 38),
    GENERAL(requantize, F16, "^pointwise", 1, 37, 38),
    GENERAL(requantize, BF16, "^pointwise", 1, 37, 38),
    GENERAL(requantize, F8E4M3, "^pointwise", 1, 37, 38),
    GENERAL(requantize, F8E5M2, "^pointwise", 1, 37, 38),
    GENERAL(odd_columns, F16, "^pointwise", 1, 131, 9001),
    GENERAL(odd_columns, I64, "^pointwise", 1, 6, 9),
    GENERAL(to_channels_last, I8, "transposing", 8, 45, 64),
    GENERAL(to_channels_last, F32, "transposing", 8, 45, 64),
    GENERAL(flipped, U8, "^pointwise", 2, 77, 80),
    GENERAL(lookup, F16, "^pointwise", 1, 9, 12),
    GENERAL(softmax_rows, F16, "held", 1, 7, 9),
    GENERAL(scaled_rows, F16, "96x1 threads, 1x8 streamed", 1, 5, 1100),
    GENERAL(softmax_long, F32, "split", 3, 4999, 5000),
    GENERAL(softmax_down, F32, "across", 2, 700, 701),
    GENERAL(total, F32, "split", 1, 3001, 3002),
    GENERAL(total, I64, "split", 1, 3001, 3002),
    GENERAL(channel_peaks, I8, "split", 1, 999, 1000),
    GENERAL(outer_and_inner, F64, "along", 1, 33, 40),
    GENERAL(plane_pool, F32, "along 1x1", 1, 15, 16),
    GENERAL(short_rows, F16, "crowded", 40000, 40000, 40000),
    GENERAL(max_pool, I8, "3x16 held", 2, 15, 16),
    GENERAL(max_pool, U8, "3x4 held", 2, 15, 16),
    GENERAL(running_sum, F32, "^scan 1 ", 1, 7, 8),
    GENERAL(running_sum, I64, "^scan 32 ", 1, 100, 128),
    GENERAL(running_sum, I32, "^scan 256 ", 2000, 2100, 2101),
    GENERAL(running_sum, I16, "^scan split", 17001, 17001, 17001),
    GENERAL(sort_all, I8, "^sort", 5, 2500, 8300),
    GENERAL(sort_all, F64, "^sort", 5, 70, 2100),
    GENERAL(top_few, F32, "^sort", 5, 4200, 8300),
    GENERAL(scatter_last, F16, "^scatter replacing", 0, 30, 300),
    GENERAL(scatter_sum, F32, "^scatter serial", 0, 30, 32),
    GENERAL(scatter_sum, F16, "^scatter sorted", 0, 40, 2100),
    GENERAL(scatter_rows, F32, "^scatter sorted", 0, 40, 300),
    GENERAL(bins, F32, "^histogram", 1, 20001, 20002),
    GENERAL(batched, F32, "^tiled 128x128", 1, 131, 132),
    GENERAL(batched, I64, "^tiled 64x64 split", 1, 5, 6),
    PRODUCT("deep", F32, "^tiled 32x128 split", MATMUL(19, 300, 150), .skip = true),
    PRODUCT("narrow", F32, "^tiled 256x16$", CONV(5, 19, 13, 11), .taps = 3, .planes = true),
    GENERAL(batched, F64, "^direct", 1, 5, 6),
    GENERAL(batched, I8, "^warp ", 1, 19, 20),
    PRODUCT("linear", F16, "^warp ", MATMUL(19, 144, 22)),
    PRODUCT("linear", I32, "^direct", MATMUL(3, 144, 22)),
    PRODUCT("grouped", F32, "^tiled", CONV(12, 9, 7, 6), .taps = 3, .stride = 2, .dilation = 2, .groups = 3),
    PRODUCT("grouped", U8, "^direct", CONV(12, 9, 7, 6), .taps = 3, .stride = 2, .groups = 3),
    PRODUCT("depthwise", F32, "^direct along columns", CONV(16, 16, 5, 6), .taps = 3, .groups = 16),
    PRODUCT("transposed", F32, "^tiled", CONV(5, 7, 4, 6), .taps = 3, .spread = 2),
    GENERAL(attend, F32, "^tiled-attention", 1, 70, 71),
    GENERAL(attend, F16, "^warp-attention", 1, 5, 6),
    GENERAL(point_sets, F16, "^bundle", 1, 2, 3),
    GENERAL(point_sets, F32, "^bundle", 1, 1, 1),
    {0}};
// clang-format on
