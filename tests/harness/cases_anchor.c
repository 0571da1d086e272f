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

enum { BIASED = 1, MASKED = 2, CAUSAL = 4, EMPTY_ROWS = 8 };

typedef struct Heads {
    DType type;
    int64_t heads, queries, keys, depth, width;
    unsigned features;
} Heads;

// The operands are stored as projections leave them, with the heads inside the tokens.
static Value *head_input(Test *t, const Heads *c, Dim batch, Dim tokens, int64_t width) {
    Shape shape = SHAPE(batch, tokens, dim(t->g, c->heads), dim(t->g, width));
    return move_axis(t->g, test_input(t, c->type, shape, range_of(c->type)), 2, 1);
}

static void attentions(Test *t, const void *parameters) {
    const Heads *c = parameters;
    Graph *g = t->g;
    Dim batch = dim(g, 2), one = dim(g, 1), queries = test_size(t, 1, c->queries, c->queries + 9),
        keys = test_size(t, 1, c->keys, c->keys + 9);
    Value *q = head_input(t, c, batch, queries, c->depth), *k = head_input(t, c, batch, keys, c->depth),
          *v = head_input(t, c, batch, keys, c->width);
    Value *bias = c->features & BIASED
                      ? test_input(t, TYPE_F32, SHAPE(dim(g, c->heads), queries, keys), range_of(TYPE_F32))
                      : NULL,
          *keep = NULL;
    if (c->features & MASKED) keep = test_input(t, TYPE_BOOL, SHAPE(batch, one, one, keys), range_of(TYPE_BOOL));
    if (c->features & EMPTY_ROWS) keep = test_input(t, TYPE_BOOL, SHAPE(queries, one), range_of(TYPE_BOOL));
    if (c->features & CAUSAL)
        keep = binary(g, SCALAR_AT_MOST, iota(g, SHAPE(queries, keys), 1), iota(g, SHAPE(queries, keys), 0));
    Attention how = {1 / sqrtf((float)c->depth), c->features & MASKED ? -1e4F : -INFINITY, c->features & EMPTY_ROWS};
    Value *y = attention(g, q, k, v, bias, keep, how);
    test_output(t, c->features & MASKED ? quantize(g, y, real(g, TYPE_F32, 0.01), NULL, TYPE_I8) : cast(g, y, c->type));
}

// clang-format off
#define LINES(name, build, TYPE, ...) {name, build, .parameters = &(const Lines){TYPE_##TYPE, __VA_ARGS__}}
#define HEADS(name, pattern, TYPE, ...) {name, attentions, &(const Heads){TYPE_##TYPE, __VA_ARGS__}, .tactic = (pattern)}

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
    HEADS("attention-f32", NULL, F32, 3, 29, 37, 20, 70, BIASED),
    HEADS("attention-f32-masked", NULL, F32, 2, 25, 70, 16, 16, MASKED),
    HEADS("attention-f32-empty", NULL, F32, 1, 9, 5, 3, 7, EMPTY_ROWS),
    HEADS("attention-hopper", "^attention-wgmma", F16, 2, 77, 150, 64, 64, MASKED),
    HEADS("attention-hopper-causal", "^attention-wgmma", F16, 1, 131, 131, 128, 128, CAUSAL),
    HEADS("attention-hopper-short", "^attention-wgmma", BF16, 3, 201, 50, 40, 24, BIASED | EMPTY_ROWS),
    HEADS("attention-hopper-even", "^attention-wgmma .*x(80|112|208),", F16, 2, 70, 197, 64, 64, MASKED),
    HEADS("attention-ampere-masked", "^attention-mma", F16, 3, 70, 131, 80, 80, MASKED),
    HEADS("attention-ampere", "^attention-mma", F16, 2, 45, 77, 32, 32, BIASED | EMPTY_ROWS),
    {0}};
// clang-format on
