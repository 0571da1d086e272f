// Finds the mean and variance of a group or instance norm in one sweep over its input, in the order that is stored.
//
// The first stage cuts each channel into chunks, and gives each chunk's mean and its squared distances from that mean.
// It sums distances from the chunk's first element, so that a large mean does not cancel the variance away. The second
// stage joins a group's chunks and channels, which is little work.
#include "compile/rewrites/norms.h"

#include <math.h>

enum {
    DEEPEST = 4,              // operations between a sum and its mean
    SHORTEST_STAGED = 256,    // terms of a sum: fewer are not worth two more launches
    LONGEST_CACHED = 1 << 14, // terms of a row that one kernel can read again from its cache
    SHORTEST_CHUNK = 64,      // beside which what the first stage stores is small
    MOST_GROUP_CHANNELS = 4096,
};

// The sum of (x - mean) squared, or that of x for the mean. Both have the shape of the sum's terms.
typedef struct Moment {
    Value *x, *mean;
} Moment;

static Value *sum_behind(Value *mean) {
    Value *x = value_base(mean);
    for (int depth = 0; depth < DEEPEST && x->op == OP_POINTWISE; depth++) x = value_base(x->inputs[0]);
    return x->op == OP_REDUCE && x->attributes.scalar == SCALAR_ADD ? x : NULL;
}

static void note_moments(Value *variance, void *context) {
    Map *moments = context;
    if (variance->op != OP_REDUCE || variance->attributes.scalar != SCALAR_ADD || !dtype_is_float(variance->type))
        return;
    const Value *square = before_float_casts(variance->inputs[0]);
    if (!value_is(square, SCALAR_MUL) || square->inputs[0] != square->inputs[1]) return;
    const Value *distance = before_float_casts(square->inputs[0]);
    if (!value_is(distance, SCALAR_SUB) || varying_axes(distance->inputs[1]) & variance->attributes.axes) return;
    Value *x = distance->inputs[0], *mean = distance->inputs[1], *sum = sum_behind(mean);
    if (!sum || sum->attributes.axes != variance->attributes.axes ||
        before_float_casts(sum->inputs[0]) != before_float_casts(x))
        return;
    *map_slot(moments, &sum->id, sizeof sum->id) = arena_copy(moments->arena, &(Moment){x, NULL}, sizeof(Moment));
    *map_slot(moments, &variance->id, sizeof sum->id) = arena_copy(moments->arena, &(Moment){x, mean}, sizeof(Moment));
}

Map *find_moments(Graph *g) {
    Map *moments = NEW(&g->arena, Map);
    moments->arena = &g->arena;
    visit_values(g, g->top, note_moments, moments);
    return moments;
}

// x as [kept.., terms], where the kept axes are those that are not summed.
static Value *terms_last(Graph *g, Value *x, unsigned summed) {
    int order[MAX_RANK], count = 0;
    Shape shape = {0};
    Dim terms = dim(g, 1);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (summed >> axis & 1) continue;
        order[count++] = axis;
        shape.dims[shape.rank++] = x->shape.dims[axis];
    }
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!(summed >> axis & 1)) continue;
        order[count++] = axis;
        terms = dim_mul(terms, x->shape.dims[axis]);
    }
    shape.dims[shape.rank++] = terms;
    return reshape(g, permute(g, x, order), shape);
}

static Value *split_last(Graph *g, Value *x, Dim outer) {
    Shape shape = x->shape;
    shape.dims[shape.rank] = dim_div(shape.dims[shape.rank - 1], outer);
    shape.dims[shape.rank++ - 1] = outer;
    return reshape(g, x, shape);
}

// From [kept.., terms] to [kept.., channels, positions], where a position's channels are neighbours in memory.
static Value *split_channels(Graph *g, Value *x) {
    int last = x->shape.rank - 1;
    for (int channels = 2; channels <= MOST_GROUP_CHANNELS && !dim_stride(stored_offset(g, x), last); channels++) {
        if (!dim_known_multiple(x->shape.dims[last], channels)) continue;
        Value *split = split_last(g, x, dim(g, channels));
        if (is_dense_along(g, split, last)) return split;
    }
    return split_last(g, x, dim(g, 1));
}

// About as many chunks as each has positions, so that both stages have enough threads.
static int64_t chunk_count(Dim positions) {
    if (!dim_is_constant(positions)) return 1;
    int64_t length = MIN(MAX((int64_t)sqrt((double)positions->value), SHORTEST_CHUNK), positions->value);
    while (positions->value % length) length--;
    return length < SHORTEST_CHUNK / 4 ? 1 : positions->value / length;
}

typedef struct Chunks {
    Value *means, *squares; // [kept.., chunks, channels]
    Value *length;
} Chunks;

static double step_along(Graph *g, Value *x, int axis) {
    Dim offset = stored_offset(g, x), at[MAX_RANK] = {0};
    at[axis] = dim(g, 1);
    return fabs((double)(dim_typical(dim_substitute(offset, at)) - dim_typical(offset)));
}

// x is [kept.., channels, chunks, positions]. Gives an order of its axes that has the closest neighbours last.
static void sweep_order(Graph *g, Value *x, int *order) {
    int positions = x->shape.rank - 1, count = 0;
    double step = step_along(g, x, positions);
    for (int axis = 0; axis < positions - 1; axis++)
        if (step_along(g, x, axis) >= step) order[count++] = axis;
    order[count++] = positions - 1;
    order[count++] = positions;
    for (int axis = 0; axis < positions - 1; axis++)
        if (step_along(g, x, axis) < step) order[count++] = axis;
}

static Chunks first_stage(Graph *g, Value *terms) {
    Value *x = split_channels(g, terms);
    x = split_last(g, x, dim(g, chunk_count(x->shape.dims[x->shape.rank - 1])));
    int order[MAX_RANK], back[MAX_RANK], last = x->shape.rank - 1;
    sweep_order(g, x, order);
    for (int axis = 0; axis <= last; axis++) back[order[axis]] = axis;
    Chunks chunks = {.length = cast(g, index_value(g, (Shape){0}, x->shape.dims[last]), x->type)};
    x = permute(g, x, order);
    unsigned positions = 1U << back[last];
    Value *first = compact(g, x, ~positions), *distance = binary(g, SCALAR_SUB, x, first);
    Value *sum = reduce(g, SCALAR_ADD, distance, positions);
    Value *squares = reduce(g, SCALAR_ADD, binary(g, SCALAR_MUL, distance, distance), positions);
    Value *offset = binary(g, SCALAR_DIV, sum, chunks.length);
    squares = binary(g, SCALAR_SUB, squares, binary(g, SCALAR_MUL, sum, offset));
    squares = binary(g, SCALAR_MAX, squares, real(g, x->type, 0));
    Value *means = binary(g, SCALAR_ADD, first, offset);
    chunks.means = move_axis(g, permute(g, means, back), last - 2, last);
    chunks.squares = move_axis(g, permute(g, squares, back), last - 2, last);
    return chunks;
}

// Whether one kernel can hold the rows, or read them again, with whole vectors.
static bool suits_one_kernel(Graph *g, Value *terms) {
    int last = terms->shape.rank - 1;
    int64_t length = dim_typical(terms->shape.dims[last]);
    if (length < SHORTEST_STAGED) return true;
    if (last > 0 && is_dense_along(g, terms, last - 1)) {
        Value *columns = move_axis(g, terms, last, last - 1);
        return reduction_is_row_wise(&columns->shape, 1U << (last - 1));
    }
    Dim stride = dim_run_stride(stored_offset(g, terms), last, terms->shape.dims[last], 2, NULL);
    return stride && dim_is(stride, 1) && length <= LONGEST_CACHED;
}

Value *moments_in_stages(Pass *pass, Value *x) {
    Graph *g = pass->g;
    const Moment *moment = map_find(pass->state, &pass->old->id, sizeof x->id);
    if (!moment || x->op != OP_REDUCE || x->inputs[0] != rewritten(pass, pass->old->inputs[0])) return NULL;
    unsigned summed = x->attributes.axes;
    if (x->shape.rank + 2 > MAX_RANK) return NULL;
    Value *terms = terms_last(g, rewritten(pass, moment->x), summed);
    int kept = terms->shape.rank - 1;
    if (terms->type != x->type || terms->shape.dims[kept]->low < 1 || suits_one_kernel(g, terms)) return NULL;
    Chunks chunks = first_stage(g, terms);
    unsigned rest = 7U << kept;
    if (!moment->mean)
        return reshape(g, binary(g, SCALAR_MUL, reduce(g, SCALAR_ADD, chunks.means, rest), chunks.length), x->shape);
    Shape groups = chunks.means->shape;
    for (int axis = kept; axis < groups.rank; axis++) groups.dims[axis] = dim(g, 1);
    Value *mean = reshape(g, compact(g, rewritten(pass, moment->mean), ~summed), groups);
    Value *distance = binary(g, SCALAR_SUB, chunks.means, mean);
    Value *between = binary(g, SCALAR_MUL, binary(g, SCALAR_MUL, distance, distance), chunks.length);
    return reshape(g, reduce(g, SCALAR_ADD, binary(g, SCALAR_ADD, chunks.squares, between), rest), x->shape);
}
