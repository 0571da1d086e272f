// Random graphs: layers as exporters spell them, in any order, with random Q/DQ and with static and symbolic sizes.
// Every layer keeps its values near 1 in size, so that the reference's bounds stay tight.
#include "harness.h"

#include <math.h>

enum { MOST_LAYERS = 12, MOST_ELEMENTS = 30000, ATTENTION_PERCENT = 8, LAYER_PERCENT = 4 };

typedef struct Maker {
    Test *t;
    Graph *g;
    Values made;
    int quantized_percent;
} Maker;

// Returns NULL when it does not apply to x.
typedef Value *Layer(Maker *m, Value *x);

static int between(Maker *m, int low, int high) { return test_between(m->t, low, high); }
static bool chance(Maker *m, int percent) { return between(m, 0, 99) < percent; }
static int any_axis(Maker *m, const Value *x) { return between(m, 0, x->shape.rank - 1); }
static int64_t static_size(const Value *x, int axis) {
    return dim_is_constant(x->shape.dims[axis]) ? x->shape.dims[axis]->value : 0;
}
#define ONE_OF(m, ...) ((int[]){__VA_ARGS__})[between(m, 0, COUNT_OF(((int[]){__VA_ARGS__})) - 1)]

// A shape that broadcasts against x, and varies along one static axis or none.
static Shape along(Maker *m, const Value *x, int axis) {
    Shape shape = x->shape;
    for (int k = 0; k < shape.rank; k++)
        if (k != axis || !static_size(x, k)) shape.dims[k] = dim(m->g, 1);
    return shape;
}

static Value *floats(Maker *m, Shape shape, double low, double high) {
    return test_constant(m->t, TYPE_F32, shape, (Range){low, high, false});
}

static Value *round_trip(Maker *m, Value *x, int axis, double size) {
    DType type = ONE_OF(m, TYPE_I8, TYPE_I8, TYPE_I8, TYPE_U8);
    Shape shape = along(m, x, axis);
    Value *scale = floats(m, shape, size / 150, size / 80), *zero = NULL;
    if (type == TYPE_U8 || chance(m, 15))
        zero = test_constant(m->t, type, shape, type == TYPE_U8 ? (Range){110, 140, false} : (Range){-9, 9, false});
    return dequantize(m->g, quantize(m->g, x, scale, zero, type), scale, zero);
}

static Value *requantize(Maker *m, Value *x) { return round_trip(m, x, chance(m, 15) ? any_axis(m, x) : -1, 3); }

static Value *weights(Maker *m, Shape shape, int output_axis, bool quantized) {
    double size = 1.5 / sqrt((double)shape_count(m->g->dims, &shape)->value / (double)shape.dims[output_axis]->value);
    Value *w = floats(m, shape, -size, size);
    return quantized ? round_trip(m, w, chance(m, 70) ? output_axis : -1, size) : w;
}

static Value *activate(Maker *m, Value *x) {
    if (chance(m, 30)) return binary(m->g, SCALAR_MAX, x, real(m->g, TYPE_F32, 0));
    if (chance(m, 20)) return binary(m->g, SCALAR_MUL, x, unary(m->g, SCALAR_SIGMOID, x));
    if (chance(m, 15))
        return binary(m->g, SCALAR_MIN, binary(m->g, SCALAR_MAX, x, real(m->g, TYPE_F32, -1)),
                      real(m->g, TYPE_F32, 1.5));
    return unary(m->g, ONE_OF(m, SCALAR_NEG, SCALAR_ABS, SCALAR_TANH, SCALAR_GELU, SCALAR_SIGMOID, SCALAR_ERF), x);
}

static Value *affine(Maker *m, Value *x) {
    Value *factor = floats(m, along(m, x, any_axis(m, x)), 0.5, 1.5);
    if (chance(m, 25)) factor = unary(m->g, SCALAR_NEG, factor);
    return binary(m->g, ONE_OF(m, SCALAR_ADD, SCALAR_SUB, SCALAR_MUL, SCALAR_DIV), x, factor);
}

// An earlier value of the same shape but along `axis`, or else a function of x.
static Value *sibling(Maker *m, Value *x, int axis) {
    LIST_EACH (other, m->made) {
        Shape shape = (*other)->shape;
        if (axis >= 0) shape.dims[axis] = x->shape.dims[axis];
        if (*other != x && shape_equal(&shape, &x->shape) && chance(m, 60)) return *other;
    }
    return activate(m, x);
}

static Value *join(Maker *m, Value *x) {
    Value *other = sibling(m, x, -1);
    if (chance(m, 15)) return where(m->g, binary(m->g, SCALAR_LESS, x, real(m->g, TYPE_F32, 0.3)), other, x);
    return binary(m->g, ONE_OF(m, SCALAR_ADD, SCALAR_ADD, SCALAR_SUB, SCALAR_MUL, SCALAR_MAX), x, other);
}

static Value *concatenate(Maker *m, Value *x) {
    int axis = any_axis(m, x);
    return concat(m->g, (Value *[]){sibling(m, x, axis), x, sibling(m, x, axis)}, between(m, 2, 3), axis);
}

static Value *transpose(Maker *m, Value *x) {
    int from = any_axis(m, x);
    return move_axis(m->g, x, from, any_axis(m, x));
}

// Splits an axis in two, or merges it with the next.
static Value *regroup(Maker *m, Value *x) {
    int axis = any_axis(m, x), parts = ONE_OF(m, 2, 3, 4);
    bool split = static_size(x, axis) && static_size(x, axis) % parts == 0 && x->shape.rank < 5;
    if (!split && (axis == x->shape.rank - 1 || x->shape.rank < 3)) return NULL;
    Shape shape = {0};
    for (int k = 0; k < x->shape.rank; k++) {
        Dim size = x->shape.dims[k];
        if (k == axis && split) shape.dims[shape.rank++] = dim(m->g, parts);
        shape.dims[shape.rank++] = k != axis ? size : split ? dim_divi(size, parts) : dim_mul(size, x->shape.dims[++k]);
    }
    return reshape(m->g, x, shape);
}

static Value *cut(Maker *m, Value *x) {
    int axis = any_axis(m, x), step = ONE_OF(m, 1, 1, 2, -1);
    Dim size = x->shape.dims[axis], half = dim_ceil_divi(size, 2);
    Dim start = step < 0 ? dim_addi(size, -1) : step == 1 && chance(m, 50) ? dim_sub(size, half) : dim(m->g, 0);
    return slice(m->g, x, axis, start, half, dim(m->g, step));
}

static Value *extend(Maker *m, Value *x) {
    int axis = any_axis(m, x), before = between(m, 0, 2);
    if (chance(m, 60))
        return pad(m->g, x, axis, dim(m->g, before), dim(m->g, 1), real(m->g, TYPE_F32, chance(m, 70) ? 0 : 0.5));
    Shape shape = x->shape;
    Dim index[MAX_RANK];
    shape.dims[axis] = dim_muli(shape.dims[axis], 2);
    shape_axes(&shape, index);
    index[axis] = dim_divi(index[axis], 2);
    return view(m->g, x, shape, index);
}

static Value *summarize(Maker *m, Value *x) {
    unsigned axes = between(m, 1, (1 << x->shape.rank) - 1);
    Value *y = chance(m, 50)
                   ? reduce(m->g, SCALAR_MAX, x, axes)
                   : unary(m->g, SCALAR_TANH,
                           binary(m->g, SCALAR_MUL, reduce(m->g, SCALAR_ADD, x, axes), real(m->g, TYPE_F32, 0.05)));
    return chance(m, 60) ? binary(m->g, SCALAR_MUL, x, y) : y;
}

static Value *normalize(Maker *m, Value *x) {
    int axis = chance(m, 60) ? x->shape.rank - 1 : any_axis(m, x);
    return chance(m, 40) ? test_softmax(m->g, x, axis)
                         : test_norm(m->g, x, (chance(m, 80) ? 1U : 3U) << axis & ((1U << x->shape.rank) - 1));
}

static Value *pool(Maker *m, Value *x) {
    int taps = between(m, 2, 3), stride = between(m, 1, 2);
    return x->shape.rank == 4 ? test_pool(m->g, SCALAR_MAX, x, 2, taps, stride) : NULL;
}

static Value *accumulate(Maker *m, Value *x) {
    return scan(m->g, chance(m, 50) ? SCALAR_MAX : SCALAR_ADD, binary(m->g, SCALAR_MUL, x, real(m->g, TYPE_F32, 0.2)),
                0);
}

static Value *pick(Maker *m, Value *x) {
    int axis = any_axis(m, x);
    if (!static_size(x, axis)) return NULL;
    Shape shape = x->shape, each = along(m, x, -1);
    Dim index[MAX_RANK];
    shape.dims[axis] = each.dims[axis] = dim(m->g, between(m, 1, 9));
    shape_axes(&shape, index);
    Value *positions = (chance(m, 50) ? test_input : test_constant)(
        m->t, TYPE_I64, each, (Range){0, (double)static_size(x, axis) - 1, false});
    return gather(m->g, x, axis, broadcast(m->g, positions, shape), index);
}

static Value *halve(Maker *m, Value *x) { return cast(m->g, cast(m->g, x, TYPE_F16), TYPE_F32); }

static Value *project(Maker *m, Value *x, int outputs, bool quantized) {
    Value *w = weights(m, SHAPE(x->shape.dims[x->shape.rank - 1], dim(m->g, outputs)), 1, quantized);
    Value *y = matmul(m->g, x, move_axis(m->g, w, 0, 1));
    return chance(m, 60) ? binary(m->g, SCALAR_ADD, y, floats(m, SIZES(m->g, outputs), -0.5, 0.5)) : y;
}

static Value *dense(Maker *m, Value *x) {
    int64_t depth = static_size(x, x->shape.rank - 1);
    if (x->shape.rank < 2 || !depth) return NULL;
    bool quantized = chance(m, m->quantized_percent);
    int outputs = ONE_OF(m, 1, 7, 16, 32, 70, (int)depth, (int)depth);
    return project(m, quantized ? requantize(m, x) : x, outputs, quantized);
}

// Channels first, as in ONNX.
static Value *convolve(Maker *m, Value *x) {
    int rank = x->shape.rank, channels = rank >= 3 ? (int)static_size(x, 1) : 0, taps = ONE_OF(m, 1, 1, 2, 3, 3);
    if (!channels) return NULL;
    Conv window = {.groups = chance(m, 20) ? channels : channels % 2 == 0 && chance(m, 20) ? 2 : 1};
    Shape filters = SIZES(m->g, window.groups == channels || chance(m, 30) ? channels : ONE_OF(m, 6, 16, 32),
                          channels / window.groups);
    Dim sizes[MAX_SPATIAL];
    int stride = ONE_OF(m, 1, 1, 1, 2), spread = stride == 1 && chance(m, 10) ? 2 : 1, dilation = ONE_OF(m, 1, 1, 1, 2);
    for (int i = 0; i < rank - 2; i++) {
        window.stride[i] = stride;
        window.spread[i] = spread;
        window.dilation[i] = dilation;
        window.before[i] = dim(m->g, (taps - 1) * dilation / 2);
        filters.dims[filters.rank++] = dim(m->g, taps);
        sizes[i] = dim_ceil_divi(dim_muli(x->shape.dims[2 + i], spread), stride);
    }
    bool quantized = chance(m, m->quantized_percent);
    Value *w = move_axis(m->g, weights(m, filters, 0, quantized), 1, rank - 1);
    Value *y =
        move_axis(m->g, conv(m->g, move_axis(m->g, quantized ? requantize(m, x) : x, 1, rank - 1), w, &window, sizes),
                  rank - 1, 1);
    return chance(m, 60) ? binary(m->g, SCALAR_ADD, y, floats(m, along(m, y, 1), -0.5, 0.5)) : y;
}

static Value *attend(Maker *m, Value *x) {
    Graph *g = m->g;
    if (x->shape.rank != 3 || !static_size(x, 2) || x->shape.dims[1]->high > 100) return NULL;
    int heads = between(m, 1, 2), width = ONE_OF(m, 8, 32);
    bool quantized = chance(m, m->quantized_percent);
    Dim batch = x->shape.dims[0], tokens = x->shape.dims[1];
    Value *parts[3], *source = quantized ? requantize(m, x) : x;
    for (int i = 0; i < 3; i++)
        parts[i] = move_axis(g,
                             reshape(g, project(m, source, heads * width, quantized),
                                     SHAPE(batch, tokens, dim(g, heads), dim(g, width))),
                             2, 1);
    Value *scores = binary(g, SCALAR_MUL, matmul(g, parts[0], parts[1]), real(g, TYPE_F32, 1 / sqrt(width)));
    if (chance(m, 40))
        scores = where(g, binary(g, SCALAR_AT_MOST, iota(g, scores->shape, 3), iota(g, scores->shape, 2)), scores,
                       real(g, TYPE_F32, -1e4));
    Value *y = matmul(g, test_softmax(g, scores, 3), move_axis(g, parts[2], 2, 3));
    return reshape(g, move_axis(g, y, 1, 2), SHAPE(batch, tokens, dim(g, heads * width)));
}

static Layer *const layers[] = {requantize, activate, activate, affine, affine,    join,      join,     concatenate,
                                transpose,  regroup,  cut,      extend, summarize, normalize, pool,     accumulate,
                                pick,       halve,    dense,    dense,  convolve,  convolve,  convolve, attend};

static double most_elements(const Value *x) {
    double count = 1;
    for (int axis = 0; axis < x->shape.rank; axis++) count *= (double)x->shape.dims[axis]->high;
    return count;
}

static Value *first_value(Maker *m) {
    Shape shape = {.rank = ONE_OF(m, 2, 3, 3, 4, 4, 4)};
    for (int axis = 0; axis < shape.rank; axis++) {
        bool channels = axis == (shape.rank == 4 ? 1 : shape.rank - 1);
        int size = channels ? ONE_OF(m, 3, 8, 16, 24, 33) : axis ? between(m, 1, 9) : between(m, 1, 3);
        shape.dims[axis] = !channels && chance(m, 35) ? test_size(m->t, 1, size, size + 2) : dim(m->g, size);
    }
    return test_input(m->t, TYPE_F32, shape, range_of(TYPE_F32));
}

void random_graph(Test *t, const void *parameters) {
    Maker maker = {t, t->g, {0}, 0}, *m = &maker;
    if (chance(m, ATTENTION_PERCENT)) return random_attention(t);
    if (chance(m, LAYER_PERCENT)) return chance(m, 50) ? random_projected(t) : random_stack(t);
    m->quantized_percent = ONE_OF(m, 0, 50, 100);
    t->fp16 = chance(m, 20);
    LIST_PUSH(&m->g->arena, m->made, first_value(m));
    for (int count = between(m, 2, MOST_LAYERS); m->made.count <= count;) {
        Value *x = m->made.items[chance(m, 75) ? m->made.count - 1 : between(m, 0, m->made.count - 1)];
        m->g->origin = arena_printf(&m->g->arena, "layer%d", m->made.count);
        Value *y = layers[between(m, 0, COUNT_OF(layers) - 1)](m, x);
        if (y && most_elements(y) <= MOST_ELEMENTS) LIST_PUSH(&m->g->arena, m->made, y);
    }
    for (int i = 1; i < m->made.count; i++)
        if (i == m->made.count - 1 || chance(m, 20)) test_output(t, m->made.items[i]);
    (void)parameters;
}
