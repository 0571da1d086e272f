// Operators that make tensors from nothing: constants, ranges and random numbers.
#include "lower/families.h"
#include "lower/walk.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static Value *lower_constant(Graph *g, Node *n) {
    if (n->proto->n_attribute != 1) graph_fail(g, "it must have exactly one value");
    const OnnxAttribute *value = n->proto->attribute[0];
    if (value->t) return tensor_constant(g, value->t);
    if (value->sparse_tensor) return sparse_constant(g, value->sparse_tensor);
    switch (value->type) {
    case ATTRIBUTE_FLOAT: return real(g, TYPE_F32, value->f);
    case ATTRIBUTE_INT: return integer(g, TYPE_I64, value->i);
    case ATTRIBUTE_FLOATS: return vector_constant(g, TYPE_F32, value->floats, value->n_floats);
    case ATTRIBUTE_INTS: return vector_constant(g, TYPE_I64, value->ints, value->n_ints);
    default: graph_fail(g, "%s is not supported: only numbers are", value->name);
    }
}

static Value *lower_constant_of_shape(Graph *g, Node *n) {
    const OnnxAttribute *value = onnx_attribute(n->proto, "value");
    Value *fill = value && value->t ? reshape(g, tensor_constant(g, value->t), (Shape){0}) : real(g, TYPE_F32, 0);
    return broadcast(g, fill, sizes_shape(g, read_sizes(g, input(n, 0), 0)));
}

static Value *lower_eye_like(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 2, 2), *above = subtract(g, iota(g, x->shape, 1), iota(g, x->shape, 0));
    return cast(g, equal(g, above, integer(g, TYPE_I64, attr_int(n, "k", 0))), attr_type(n, "dtype", x->type));
}

// A range of known integers is an index expression, so its elements stay known too.
static Value *known_range(Graph *g, Value *const *bounds) {
    Sizes known[3];
    for (int i = 0; i < 3; i++)
        if (dtype_is_float(bounds[i]->type) || !known_sizes(g, bounds[i], &known[i]) ||
            known[i].at[0]->low == SIZE_LIMIT || known[i].at[0]->high == -SIZE_LIMIT)
            return NULL;
    Dim start = known[0].at[0], step = known[2].at[0], distance = dim_sub(known[1].at[0], start);
    if (!dim_is_constant(step)) return NULL;
    if (step->value == 0) graph_fail(g, "delta is 0");
    Dim count = dim_at_least_zero(dim_ceil_divi(dim_muli(distance, step->value < 0 ? -1 : 1), llabs(step->value)));
    return index_value(g, SHAPE(count), dim_add(start, dim_mul(dim_axis(0, count), step)));
}

static Dim range_length(Graph *g, Value *start, Value *limit, Value *step) {
    Value *distance = cast(g, subtract(g, limit, start), TYPE_F64);
    Value *count = unary(g, SCALAR_CEIL, divide(g, distance, cast(g, step, TYPE_F64)));
    return read_size(g, maximum(g, count, like(g, count, 0)), 0);
}

static Value *lower_range(Graph *g, Node *n) {
    Value *bounds[3];
    for (int i = 0; i < 3; i++) bounds[i] = widen(g, reshape(g, input(n, i), (Shape){0}));
    Value *range = known_range(g, bounds);
    if (!range) {
        Value *steps = count_up(g, range_length(g, bounds[0], bounds[1], bounds[2]), bounds[0]->type);
        range = add(g, bounds[0], multiply(g, steps, bounds[2]));
    }
    return cast(g, range, input(n, 0)->type);
}

static Value *fold_high_bits(Graph *g, Value *x, int shift) {
    return binary(g, SCALAR_XOR, x, binary(g, SCALAR_SHR, x, like(g, x, shift)));
}

static Value *times_bits(Graph *g, Value *x, uint64_t bits) {
    return multiply(g, x, literal(g, TYPE_U64, (Number){.integer = (int64_t)bits}));
}

// SplitMix64's mixing, without the last step, which changes only low bits.
static Value *mixed(Graph *g, Value *x) {
    x = times_bits(g, fold_high_bits(g, x, 30), 0xbf58476d1ce4e5b9);
    return times_bits(g, fold_high_bits(g, x, 27), 0x94d049bb133111eb);
}

// Differs from run to run and from pass to pass. As in ONNX Runtime, nodes with one seed have one sequence.
static Value *noise_key(Graph *g, const Node *n, int stream) {
    bool is_seeded = has_attr(n, "seed");
    const char *name = is_seeded ? arena_printf(&g->arena, "%a", attr_real(n, "seed", 0)) : inlined_name(n);
    Number hash = {.integer = (int64_t)XXH3_64bits_withSeed(name, strlen(name), (XXH64_hash_t)stream)};
    Value *counter = pick(g, draw_counters(g), 0, dim(g, is_seeded ? SEEDED_COUNTER : UNSEEDED_COUNTER));
    Value *key = mixed(g, add(g, counter, literal(g, TYPE_U64, hash)));
    for (const LoopPass *pass = g->pass; pass; pass = pass->outer)
        key = mixed(g, add(g, key, size_as(g, pass->number, TYPE_U64)));
    return key;
}

// F32, above 0 and below 1.
static Value *uniform_noise(Graph *g, const Node *n, Shape shape, int stream) {
    Value *positions = count_up(g, shape_count(g->dims, &shape), TYPE_U64);
    Value *x = mixed(g, add(g, times_bits(g, positions, 0x9e3779b97f4a7c15), noise_key(g, n, stream)));
    Value *top = cast(g, binary(g, SCALAR_SHR, x, like(g, x, 41)), TYPE_F32);
    return reshape(g, times(g, plus(g, top, 0.5), 0x1p-23), shape);
}

static Value *normal_noise(Graph *g, const Node *n, Shape shape) {
    Value *radius = unary(g, SCALAR_SQRT, times(g, unary(g, SCALAR_LOG, uniform_noise(g, n, shape, 0)), -2));
    return multiply(g, radius, unary(g, SCALAR_COS, times(g, uniform_noise(g, n, shape, 1), 2 * M_PI)));
}

enum { UNIFORM, NORMAL };

static Value *lower_random(Graph *g, Node *n) {
    Value *model = optional_input(n, 0);
    Shape shape = model ? model->shape : sizes_shape(g, sizes_operand(n, 0, "shape"));
    double low = attr_real(n, "low", 0);
    Value *x = n->variant == NORMAL
                   ? plus(g, times(g, normal_noise(g, n, shape), attr_real(n, "scale", 1)), attr_real(n, "mean", 0))
                   : plus(g, times(g, uniform_noise(g, n, shape, 0), attr_real(n, "high", 1) - low), low);
    return cast(g, x, attr_type(n, "dtype", model ? model->type : TYPE_F32));
}

static Value *lower_bernoulli(Graph *g, Node *n) {
    Value *p = input(n, 0);
    return cast(g, less(g, uniform_noise(g, n, p->shape, 0), cast(g, p, TYPE_F32)), attr_type(n, "dtype", p->type));
}

// The largest of the log-probabilities plus Gumbel noise is a fair draw.
static Value *lower_multinomial(Graph *g, Node *n) {
    Value *logits = cast(g, ranked_input(n, 0, 2, 2), TYPE_F32);
    Shape shape = SHAPE(logits->shape.dims[0], dim(g, attr_count(n, "sample_size", 1)), last_size(logits));
    Value *noise = unary(g, SCALAR_LOG, unary(g, SCALAR_NEG, unary(g, SCALAR_LOG, uniform_noise(g, n, shape, 0))));
    Value *drawn = find_extreme(g, SCALAR_MAX, subtract(g, insert_axis(g, logits, 1), noise), 2, false);
    return cast(g, drop_axes(g, drawn, 1U << 2), attr_type(n, "dtype", TYPE_I32));
}

static Value *lower_dropout(Graph *g, Node *n) {
    Value *x = input(n, 0), *ratio = scalar_input(n, 1), *training = scalar_input(n, 2);
    set_output(n, 1, filled(g, n->opset < 10 ? x->type : TYPE_BOOL, x->shape, 1));
    if (!training || known_real(training, 0)) return x;
    ratio = or_zero(g, training, ratio ? cast(g, ratio, TYPE_F32) : real(g, TYPE_F32, 0.5));
    Value *kept = at_most(g, ratio, uniform_noise(g, n, x->shape, 0));
    set_output(n, 1, kept);
    return or_zero(g, kept, divide(g, x, cast(g, subtract(g, like(g, ratio, 1), ratio), x->type)));
}

const Operator generate_operators[] = {
    OPERATOR("Constant", lower_constant),
    OPERATOR("ConstantOfShape", lower_constant_of_shape),
    OPERATOR("EyeLike", lower_eye_like),
    OPERATOR("Range", lower_range),
    OPERATOR("RandomUniform", lower_random, UNIFORM),
    OPERATOR("RandomUniformLike", lower_random, UNIFORM),
    OPERATOR("RandomNormal", lower_random, NORMAL),
    OPERATOR("RandomNormalLike", lower_random, NORMAL),
    OPERATOR("Bernoulli", lower_bernoulli),
    OPERATOR("Multinomial", lower_multinomial),
    OPERATOR("Dropout", lower_dropout),
    {0},
};
