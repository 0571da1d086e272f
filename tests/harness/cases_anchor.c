// Cases for scans, sorts, scatters, histograms and attention.
#include "harness.h"

#include <math.h>

typedef struct Lines {
    DType type;
    int64_t outer, length, inner;
    int64_t count; // kept by a sort, or updates of a scatter
} Lines;

static Shape lines_shape(Test *t, const Lines *c) {
    return SHAPE(test_size(t, 0, c->outer, c->outer + 1), dim(t->g, c->length), dim(t->g, c->inner));
}

static void scans(Test *t, const void *parameters) {
    const Lines *c = parameters;
    Shape shape = lines_shape(t, c);
    Value *x = test_input(t, c->type, shape, range_of(c->type));
    for (const Scalar *op = (Scalar[]){SCALAR_ADD, SCALAR_MIN, SCALAR_MAX, 0}; *op; op++)
        test_output(t, scan(t->g, *op, x, 1));
    test_output(t, scan(t->g, SCALAR_MUL, test_input(t, c->type, shape, (Range){0.999, 1.001, false}), 1));
}

static void sorts(Test *t, const void *parameters) {
    const Lines *c = parameters;
    Range range = range_of(c->type);
    range.special = true;
    Value *x = test_input(t, c->type, lines_shape(t, c), range);
    test_output(t, sort(t->g, x, 1, dim(t->g, c->count), false));
    test_output(t, sort(t->g, x, 1, dim(t->g, c->count), true));
}

static void scatter_within(Test *t, const Lines *c, Range positions) {
    Shape shape = lines_shape(t, c), updated = shape;
    updated.dims[1] = dim(t->g, c->count);
    Value *x = test_input(t, c->type, shape, range_of(c->type)), *at = test_input(t, TYPE_I64, updated, positions);
    Value *updates = test_input(t, c->type, updated, range_of(c->type));
    for (const Scalar *op = (Scalar[]){SCALAR_CAST, SCALAR_ADD, SCALAR_MUL, SCALAR_MAX, 0}; *op; op++)
        test_output(t, scatter(t->g, *op, x, 1, at, updates));
}

static void scatters(Test *t, const void *parameters) {
    scatter_within(t, parameters, (Range){0, (double)((const Lines *)parameters)->length - 1, false});
}

static void scatter_whole_rows(Test *t, const void *parameters) {
    Value *x = test_input(t, TYPE_F32, SIZES(t->g, 2, 9, 37), range_of(TYPE_F32));
    Value *rows = test_input(t, TYPE_I64, SIZES(t->g, 2, 12, 1), (Range){0, 8, false});
    Value *updates = test_input(t, TYPE_F32, SIZES(t->g, 2, 12, 37), range_of(TYPE_F32));
    test_output(t, scatter(t->g, SCALAR_CAST, x, 1, rows, updates));
    (void)parameters;
}

static void stray_scatter(Test *t, const void *parameters) {
    Value *x = test_input(t, TYPE_F32, SIZES(t->g, 3, 9), range_of(TYPE_F32));
    test_output(t, scatter(t->g, SCALAR_CAST, x, 1, test_input(t, TYPE_I64, x->shape, (Range){5, 12, false}), x));
    (void)parameters;
}

static void histograms(Test *t, const void *parameters) {
    Value *x = test_input(t, TYPE_F32, SHAPE(test_size(t, 0, 1001, 200003)), range_of(TYPE_F32));
    test_output(t, histogram(t->g, binary(t->g, SCALAR_MAX, x, real(t->g, TYPE_F32, 0))));
    (void)parameters;
}

// clang-format off
#define LINES(name, build, TYPE, ...) {name, build, .parameters = &(const Lines){TYPE_##TYPE, __VA_ARGS__}}

const Case anchor_cases[] = {
    LINES("scan-rows", scans, F32, 5, 77, 1, 0),
    LINES("scan-long", scans, I64, 1, 9001, 1, 0),
    LINES("scan-columns", scans, F16, 2, 13, 45, 0),
    LINES("sort-all", sorts, F32, 5, 131, 1, 131),
    LINES("sort-top", sorts, F16, 2, 5003, 1, 300),
    LINES("sort-first", sorts, I8, 3, 37, 5, 1),
    LINES("sort-wide", sorts, U64, 2, 70, 1, 9),
    LINES("sort-signed", sorts, I64, 2, 70, 1, 70),
    LINES("scatter-rows", scatters, F32, 3, 17, 21, 29),
    LINES("scatter-flat", scatters, I64, 1, 301, 1, 1003),
    LINES("scatter-bytes", scatters, U8, 2, 5, 3, 4),
    {"scatter-whole-rows", scatter_whole_rows, .parameters = NULL},
    {"scatter-stray", stray_scatter, .failure = "out of range"},
    {"histogram", .build = histograms},
    {0}};
// clang-format on
