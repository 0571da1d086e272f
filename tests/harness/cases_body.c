// Cases for bodies: scalar operations, conversions, views, gathers and reductions.
#include "harness.h"

static Range special_range(DType type) {
    Range range = dtype_is_float(type) ? (Range){-4, 4, true} : range_of(type);
    range.special = true;
    return range;
}

static void every_operation(Test *t, const void *parameters) {
    DType type = *(const DType *)parameters;
    Shape shape = SIZES(t->g, 7, 75);
    Value *a = test_input(t, type, shape, special_range(type)), *b = test_input(t, type, shape, special_range(type));
    for (Scalar op = 0; op < SCALAR_WHERE; op++) {
        const ScalarInfo *info = scalar_info(op);
        if (!(dtype_is_float(type) ? info->real : info->integer) ||
            (type == TYPE_BOOL && (op < SCALAR_MIN || op == SCALAR_SHL)))
            continue;
        test_output(t, info->arity == 1 ? unary(t->g, op, a) : binary(t->g, op, a, b));
    }
    test_output(t, where(t->g, test_input(t, TYPE_BOOL, shape, range_of(TYPE_BOOL)), a, b));
}

// F8E8M0 has neither zero nor a sign, and F4E2M1 no NaN, so they are read here and not written.
static void every_conversion(Test *t, const void *parameters) {
    DType from = *(const DType *)parameters;
    Range range = special_range(from);
    if (dtype_is_float(from)) {
        range.low = from == TYPE_F8E8M0 ? 0.01 : -300;
        range.high = 300;
    }
    Value *x = test_input(t, from, SIZES(t->g, 333), range);
    for (DType to = 0; to < TYPE_COUNT; to++) {
        if (!dtype_name(to) || to == from || to == TYPE_F8E8M0 || to == TYPE_F4E2M1) continue;
        test_output(t, cast(t->g, x, to));
        if (dtype_is_float(from) && to != TYPE_BOOL) test_output(t, saturate(t->g, x, to));
        if (!dtype_is_float(from) && dtype_info(to)->bits == dtype_info(from)->bits && dtype_info(to)->bits >= 8)
            test_output(t, bitcast(t->g, x, to));
    }
}

static void broadcasts(Test *t, const void *parameters) {
    Graph *g = t->g;
    const int64_t *sizes = parameters;
    Dim batch = test_size(t, 0, 3, 5), rows = dim(g, sizes[0]), columns = dim(g, sizes[1]), one = dim(g, 1);
    Range range = range_of(TYPE_F32);
    Value *y = test_input(t, TYPE_F32, SHAPE(batch, rows, columns), range);
    y = binary(g, SCALAR_MUL, y, unary(g, SCALAR_SIGMOID, test_input(t, TYPE_F32, SHAPE(rows, one), range)));
    y = binary(g, SCALAR_ADD, y, test_constant(t, TYPE_F32, SHAPE(columns), range));
    y = binary(g, SCALAR_MAX, y, test_input(t, TYPE_F32, SHAPE(batch, one, one), range));
    test_output(t, quantize(g, y, real(g, TYPE_F32, 0.03), NULL, TYPE_I8));
    test_output(t, cast(g, binary(g, SCALAR_SUB, y, test_input(t, TYPE_F32, (Shape){0}, range)), TYPE_F16));
    test_output(t, broadcast(g, real(g, TYPE_I16, 7), y->shape));
}

static void endless_shuffles(Test *t, const void *parameters) {
    Graph *g = t->g;
    Value *x = test_input(t, TYPE_F32, SIZES(g, 6, 35), range_of(TYPE_F32));
    for (int i = 0; i < 40; i++)
        x = reshape(g, move_axis(g, i % 7 ? x : unary(g, SCALAR_NEG, x), 0, 1),
                    i % 2 ? SIZES(g, 6, 35) : SIZES(g, 10, 21));
    test_output(t, x);
    (void)parameters;
}

static void rearrangements(Test *t, const void *parameters) {
    Graph *g = t->g;
    DType type = *(const DType *)parameters;
    Dim height = test_size(t, 1, 37, 64);
    Value *x = test_input(t, type, SHAPE(dim(g, 2), dim(g, 36), height, dim(g, 67)), range_of(type));
    test_output(t, move_axis(g, x, 1, 3));
    test_output(t, permute(g, x, (int[]){3, 1, 2, 0}));
    test_output(t, slice(g, x, 3, dim(g, 65), dim(g, 22), dim(g, -3)));
    test_output(t,
                pad(g, pad(g, x, 3, dim(g, 3), dim(g, -2), real(g, type, 1)), 2, height, dim(g, 1), real(g, type, 0)));
    Value *shuffled =
        permute(g, reshape(g, x, SHAPE(dim(g, 8), dim(g, 3), dim(g, 3), height, dim(g, 67))), (int[]){0, 3, 1, 4, 2});
    test_output(t, reshape(g, shuffled, SHAPE(dim(g, 67), dim_muli(height, 72))));
    for (int axis = 1; axis < 4; axis++)
        test_output(t, concat(g, (Value *[]){x, slice(g, x, axis, dim(g, 0), dim(g, 1), dim(g, 1)), x}, 3, axis));
}

static void indices(Test *t, const void *parameters) {
    Graph *g = t->g;
    Dim length = test_size(t, 1, 29, 300), axes[2];
    Shape shape = SHAPE(length, dim(g, 41));
    test_output(t, test_input(t, TYPE_I8, shape, range_of(TYPE_I8)));
    shape_axes(&shape, axes);
    test_output(t, iota(g, shape, 0));
    test_output(t, index_value(g, shape, dim_div(dim_sub(dim_mul(axes[0], axes[1]), dim(g, 100)), length)));
    test_output(t,
                index_value(g, shape, dim_mod(dim_muli(dim_sub(axes[1], axes[0]), (int64_t)1 << 50), dim(g, 1000003))));
    test_output(t, index_value(g, shape, dim_clamp(dim_divi(axes[1], -3), dim_muli(axes[0], -1), dim(g, -2))));
    (void)parameters;
}

static void gathers(Test *t, const void *parameters) {
    Graph *g = t->g;
    const Range *positions = parameters;
    Dim count = test_size(t, 20, 33, 70), width = dim(g, 80);
    Value *table = test_input(t, TYPE_F32, SIZES(g, 50, 80), range_of(TYPE_F32));
    Value *rows = broadcast(g, test_input(t, TYPE_I64, SHAPE(count, dim(g, 1)), *positions), SHAPE(count, width));
    test_output(t, unary(g, SCALAR_NEG, gather(g, table, 0, rows, (Dim[]){NULL, dim_axis(1, width)})));
    Value *each = test_input(t, TYPE_I32, SHAPE(dim(g, 50), count), *positions);
    test_output(t, gather(g, table, 1, each, (Dim[]){dim_axis(0, dim(g, 50)), NULL}));
}

typedef struct Reduction {
    DType type;
    int64_t sizes[4];
    unsigned axes;
} Reduction;

static void reductions(Test *t, const void *parameters) {
    const Reduction *c = parameters;
    Graph *g = t->g;
    Shape shape = static_shape(g, 4, c->sizes);
    shape.dims[0] = test_size(t, 0, c->sizes[0], c->sizes[0] + 1);
    Value *x = test_input(t, c->type, shape, range_of(c->type));
    for (const Scalar *op = (Scalar[]){SCALAR_ADD, SCALAR_MIN, SCALAR_MAX, 0}; *op; op++)
        test_output(t, reduce(g, *op, x, c->axes));
    if (dtype_bytes(c->type) > 2)
        test_output(t, reduce(g, SCALAR_MUL, test_input(t, c->type, shape, (Range){0.999, 1.001, false}), c->axes));
}

static void norms(Test *t, const void *parameters) {
    const Reduction *c = parameters;
    Graph *g = t->g;
    Shape shape = static_shape(g, 4, c->sizes);
    int first = __builtin_ctz(c->axes);
    shape.dims[first] = test_size(t, 1, c->sizes[first], c->sizes[first] + 3);
    Value *x = cast(g, test_input(t, c->type, shape, range_of(c->type)), TYPE_F32);
    Value *sum = binary(g, SCALAR_ADD, x,
                        test_constant(t, TYPE_F32, SIZES(g, first == 3 ? 1 : c->sizes[3]), range_of(TYPE_F32)));
    Value *normed = test_norm(g, sum, c->axes);
    test_output(t, cast(g, normed, c->type));
    test_output(t, quantize(g, normed, real(g, TYPE_F32, 0.02), NULL, TYPE_I8));
    test_output(t, test_softmax(g, x, first));
}

static void pools(Test *t, const void *parameters) {
    Graph *g = t->g;
    DType type = *(const DType *)parameters;
    Value *x = test_input(t, type, SHAPE(dim(g, 2), test_size(t, 1, 13, 20), dim(g, 19), dim(g, 40)), range_of(type));
    test_output(t, test_pool(g, SCALAR_MAX, x, 1, 3, 2));
    test_output(t, test_pool(g, SCALAR_MAX, x, 2, 5, 1));
    test_output(t, test_pool(g, SCALAR_ADD, x, 2, 5, 1));
}

static void dequantized_pools(Test *t, const void *parameters) {
    Graph *g = t->g;
    DType type = *(const DType *)parameters;
    Value *x = test_input(t, type, SHAPE(dim(g, 2), test_size(t, 1, 9, 20), dim(g, 19), dim(g, 200)), range_of(type));
    x = dequantize(g, x, real(g, TYPE_F32, 0.02), integer(g, type, 100));
    test_output(t, test_pool(g, SCALAR_ADD, x, 1, 3, 1));
}

static void not_a_number(Test *t, const void *parameters) {
    Value *x = test_input(t, TYPE_F32, SIZES(t->g, 40, 37), special_range(TYPE_F32));
    for (unsigned axes = 1; axes <= 2; axes++)
        test_output(t, reduce(t->g, axes == 1 ? SCALAR_MIN : SCALAR_MAX, x, axes));
    (void)parameters;
}

// clang-format off
#define TYPED(prefix, build, TYPE) {prefix "-" #TYPE, build, .parameters = &(const DType){TYPE_##TYPE}}
#define BROADCASTS(rows, columns) {"broadcast-" #rows "x" #columns, broadcasts, .parameters = (const int64_t[]){rows, columns}}
#define REDUCTION(name, build, TYPE, axes, ...) {name, build, .parameters = &(const Reduction){TYPE_##TYPE, {__VA_ARGS__}, axes}}
#define ARITHMETIC_TYPES(...) TYPED(__VA_ARGS__, F32), TYPED(__VA_ARGS__, F16), TYPED(__VA_ARGS__, BF16), \
    TYPED(__VA_ARGS__, F64), TYPED(__VA_ARGS__, I8), TYPED(__VA_ARGS__, U8), TYPED(__VA_ARGS__, I16), \
    TYPED(__VA_ARGS__, U16), TYPED(__VA_ARGS__, I32), TYPED(__VA_ARGS__, U32), TYPED(__VA_ARGS__, I64), \
    TYPED(__VA_ARGS__, U64), TYPED(__VA_ARGS__, BOOL)
#define CONVERTED(TYPE) TYPED("convert", every_conversion, TYPE)

const Case body_cases[] = {
    ARITHMETIC_TYPES("scalar", every_operation),
    ARITHMETIC_TYPES("convert", every_conversion),
    CONVERTED(F8E4M3), CONVERTED(F8E4M3FNUZ), CONVERTED(F8E5M2), CONVERTED(F8E5M2FNUZ), CONVERTED(F8E8M0),
    CONVERTED(F4E2M1), CONVERTED(I4), CONVERTED(U4), CONVERTED(I2), CONVERTED(U2),
    BROADCASTS(5, 64), BROADCASTS(301, 3), BROADCASTS(3, 2501), BROADCASTS(1, 1),
    TYPED("view", rearrangements, F32), TYPED("view", rearrangements, I8), TYPED("view", rearrangements, F16),
    TYPED("view", rearrangements, I64), {"view-shuffles", .build = endless_shuffles},
    {"index", .build = indices},
    {"gather", gathers, .parameters = &(const Range){0, 49, false}},
    {"gather-above", gathers, &(const Range){40, 99, false}, .failure = "out of range"},
    {"gather-below", gathers, &(const Range){-1e9, 0, false}, .failure = "out of range"},
    REDUCTION("reduce-rows", reductions, F32, 8, 3, 5, 7, 131),
    REDUCTION("reduce-short-rows", reductions, F32, 8, 3, 5, 71, 3),
    REDUCTION("reduce-long-rows", reductions, F16, 8, 2, 1, 1, 20011),
    REDUCTION("reduce-columns", reductions, F32, 6, 2, 23, 29, 72),
    REDUCTION("reduce-few-steps", reductions, I32, 2, 5, 3, 29, 33),
    REDUCTION("reduce-first", reductions, I64, 1, 300, 1, 5, 7),
    REDUCTION("reduce-apart", reductions, F64, 10, 3, 17, 5, 37),
    REDUCTION("reduce-all", reductions, F32, 15, 3, 17, 31, 67),
    REDUCTION("reduce-bytes", reductions, U8, 12, 3, 4, 9, 21),
    REDUCTION("norm-layer", norms, F16, 8, 2, 1, 13, 768),
    REDUCTION("norm-odd", norms, F32, 8, 3, 2, 7, 77),
    REDUCTION("norm-long", norms, F32, 8, 1, 1, 3, 9001),
    REDUCTION("norm-group", norms, F32, 10, 2, 45, 4, 24),
    REDUCTION("norm-channels", norms, BF16, 2, 2, 19, 7, 33),
    TYPED("pool", pools, F32), TYPED("pool", pools, I8), TYPED("pool", pools, F16),
    TYPED("dequantized-pool", dequantized_pools, U8),
    {"reduce-nan", .build = not_a_number},
    {0}};
// clang-format on
