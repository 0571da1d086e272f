// A decoder's step: products of a few rows, with the norm before them and the rotation, gate or copy after them.
#include "layer.h"

typedef enum Before { NOTHING, CONVERSION, RMS_NORM, LAYER_NORM } Before;
typedef enum After { NONE, GATE, ROTATION, HEAD_NORM } After;

typedef struct DecoderStep {
    Layer layer;
    Before before;
    After after;
    int head;
} DecoderStep;

static Value *rms_norm(Test *t, Value *x) {
    Graph *g = t->g;
    Dim size = x->shape.dims[x->shape.rank - 1];
    Value *wide = cast(g, x, TYPE_F32),
          *sum = reduce(g, SCALAR_ADD, binary(g, SCALAR_MUL, wide, wide), 1U << (x->shape.rank - 1));
    Value *mean = binary(g, SCALAR_ADD, binary(g, SCALAR_DIV, sum, real(g, TYPE_F32, (double)size->value)),
                         real(g, TYPE_F32, 0.01));
    return binary(g, SCALAR_MUL, binary(g, SCALAR_DIV, wide, unary(g, SCALAR_SQRT, mean)),
                  test_constant(t, TYPE_F32, SHAPE(size), (Range){0.5, 1, false}));
}

static Value *columns(Graph *g, Value *x, int64_t first, int64_t count) {
    return slice(g, x, 1, dim(g, first), dim(g, count), dim(g, 1));
}

// The heads come out first, as a cache keeps them.
static Value *rotated(Test *t, const DecoderStep *c, Value *x) {
    Graph *g = t->g;
    Shape shape = SHAPE(x->shape.dims[0], dim_divi(x->shape.dims[1], c->head), dim(g, c->head));
    Dim at[MAX_RANK];
    shape_axes(&shape, at);
    x = reshape(g, x, shape);
    if (c->after == HEAD_NORM) return cast(g, rms_norm(t, x), TYPE_F16);
    Value *partner = view(g, x, shape, (Dim[]){at[0], at[1], dim_mod(dim_addi(at[2], c->head / 2), shape.dims[2])});
    Value *turn = test_input(t, TYPE_F16, SHAPE(shape.dims[0], dim(g, 1), shape.dims[2]), range_of(TYPE_F16));
    return move_axis(g, binary(g, SCALAR_ADD, x, binary(g, SCALAR_MUL, partner, turn)), 1, 0);
}

static Value *step_input(Test *t, const DecoderStep *c) {
    Graph *g = t->g;
    Layer wide = c->layer;
    if (c->before == NOTHING) return layer_input(t, &wide);
    wide.type = TYPE_F32;
    Value *x = layer_input(t, &wide);
    x = c->before == RMS_NORM ? rms_norm(t, x) : c->before == LAYER_NORM ? test_norm(g, x, 1U << 1) : x;
    if (dtype_is_float(c->layer.type)) return cast(g, x, c->layer.type);
    return saturate(g, binary(g, SCALAR_MUL, x, real(g, TYPE_F32, 64)), c->layer.type);
}

static void step(Test *t, const void *parameters) {
    const DecoderStep *c = parameters;
    Graph *g = t->g;
    Value *y = layer_apply(t, &c->layer, step_input(t, c), NULL);
    int64_t half = c->layer.outputs / 2;
    if (c->after == NONE) return test_output(t, y);
    if (c->after == GATE)
        return test_output(t, binary(g, SCALAR_MUL, columns(g, y, 0, half), columns(g, y, half, half)));
    test_output(t, rotated(t, c, columns(g, y, 0, half)));
    test_output(t, rotated(t, c, columns(g, y, half, half / 2)));
    test_output(t, cast(g, columns(g, y, half + half / 2, half / 2), TYPE_F32));
}

// clang-format off
#define STEP(name, pattern, ...) {"tuned-step-" name, step, &(const DecoderStep){__VA_ARGS__}, .tactic = "^few-rows " pattern}

const Case step_cases[] = {
    STEP("i8", "", .layer = {TYPE_I8, MATMUL(1, 2600, 100), .skip = true}),
    STEP("u8", "", .layer = {TYPE_U8, TYPE_I8, TYPE_F32, MATMUL(7, 48, 4500)}),
    STEP("fp8", "", .layer = {TYPE_F8E4M3, .result = TYPE_F16, MATMUL(3, 640, 72)}),
    STEP("long", "", .layer = {TYPE_BF16, MATMUL(15, 4104, 40)}),
    STEP("converted", ".*input\\+", .layer = {TYPE_I8, MATMUL(3, 208, 48)}, .before = CONVERSION),
    STEP("layer-norm", ".*norm\\+", .layer = {TYPE_F16, MATMUL(2, 2104, 32), .skip = true}, .before = LAYER_NORM),
    STEP("gate", ".*norm\\+ \\+mix", .layer = {TYPE_I8, .result = TYPE_F16, MATMUL(1, 576, 384)}, .before = RMS_NORM, .after = GATE),
    STEP("rotation", ".*\\+mix", .layer = {TYPE_F16, MATMUL(9, 64, 256)}, .after = ROTATION, .head = 32),
    STEP("head-norm", ".*\\+mix", .layer = {TYPE_F16, MATMUL(4, 64, 384)}, .after = HEAD_NORM, .head = 96),
    {0}};
// clang-format on
