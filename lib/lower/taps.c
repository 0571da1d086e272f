// Nearest, linear and cubic filters.
#include "lower/taps.h"

// Keys' cubic, for a distance that is not negative.
static Value *cubic_weight(Graph *g, Value *d, double a) {
    Value *near = plus(g, multiply(g, plus(g, times(g, d, a + 2), -(a + 3)), square(g, d)), 1);
    Value *far = times(g, multiply(g, plus(g, d, -1), square(g, plus(g, d, -2))), a);
    return where(g, at_most(g, d, like(g, d, 1)), near, or_zero(g, less(g, d, like(g, d, 2)), far));
}

Taps taps_around(Graph *g, Value *coordinate, const Filter *filter) {
    Value *x = insert_axis(g, coordinate, coordinate->shape.rank);
    if (filter->kind == NEAREST) return (Taps){unary(g, SCALAR_ROUND, x), filled(g, x->type, x->shape, 1)};
    Dim radius = dim(g, filter->kind == CUBIC ? 2 : 1);
    if (filter->shrink)
        radius =
            read_size(g, unary(g, SCALAR_CEIL, divide(g, size_as(g, radius, filter->shrink->type), filter->shrink)), 1);
    Dim count = dim_muli(radius, 2);
    Value *offsets = index_value(g, SHAPE(count), dim_sub(dim_addi(dim_axis(0, count), 1), radius));
    Value *position = add(g, unary(g, SCALAR_FLOOR, x), cast(g, offsets, x->type));
    Value *distance = unary(g, SCALAR_ABS, subtract(g, position, x));
    if (filter->shrink) distance = multiply(g, distance, cast(g, filter->shrink, x->type));
    if (filter->kind == CUBIC) return (Taps){position, cubic_weight(g, distance, filter->cubic_coefficient)};
    return (Taps){position, maximum(g, subtract(g, like(g, x, 1), distance), like(g, x, 0))};
}

Taps zero_outside(Graph *g, Taps taps, Dim size) {
    return (Taps){taps.position, or_zero(g, within(g, taps.position, size), taps.weight)};
}

Value *clamp_positions(Graph *g, Value *position, Dim size) {
    position = cast(g, position, TYPE_I64);
    return clip(g, position, like(g, position, 0), size_as(g, dim_addi(size, -1), TYPE_I64));
}

static Value *weighted(Graph *g, Value *x, int axis, Value *position, Value *weight) {
    for (int k = axis + 1; k < x->shape.rank; k++) weight = insert_axis(g, weight, weight->shape.rank);
    return multiply(g, cast(g, take(g, x, axis, position), weight->type), weight);
}

Value *weighted_taps(Graph *g, Value *x, int axis, Taps taps) {
    return weighted(g, x, axis, taps.position, taps.weight);
}

// A few taps are each taken on their own, so that they fuse with what comes before and after.
Value *sum_taps(Graph *g, Value *x, int axis, Taps taps) {
    enum { MOST_ADDED = 4 };
    Dim count = last_size(taps.position);
    if (!dim_is_constant(count) || count->value < 1 || count->value > MOST_ADDED) {
        unsigned summed = 1U << (axis + last_axis(taps.position));
        return drop_axes(g, sum(g, weighted_taps(g, x, axis, taps), summed), summed);
    }
    Value *total = NULL;
    for (int tap = 0; tap < count->value; tap++) {
        Value *position = pick(g, taps.position, last_axis(taps.position), dim(g, tap));
        Value *term = weighted(g, x, axis, position, pick(g, taps.weight, last_axis(taps.weight), dim(g, tap)));
        total = total ? add(g, total, term) : term;
    }
    return total;
}
