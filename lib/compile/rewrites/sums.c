// Restates sums of a few terms, so that neither the terms nor the totals have to be stored.
#include "compile/rewrites/sums.h"

enum { LONGEST_INNER_SUM = 8, LONGEST_WINDOW = 64 };

// The short sum that only `terms` reads, through float casts and one view; else NULL.
static Value *inner_sum(Pass *pass, Value *terms, Value **seen) {
    for (*seen = NULL; terms->op != OP_REDUCE; terms = terms->inputs[0]) {
        if (terms->op == OP_VIEW && !*seen)
            *seen = terms;
        else if (!is_float_cast(terms) || use_count(pass, terms) > 1)
            return NULL;
    }
    return terms->attributes.scalar == SCALAR_ADD && use_count(pass, terms) == 1 ? terms : NULL;
}

// A pool over the sum of a few branches, as in split attention, is one sum over pixels and branches.
Value *join_sums(Pass *pass, Value *x) {
    Graph *g = pass->g;
    Value *seen;
    if (x->op != OP_REDUCE || x->attributes.scalar != SCALAR_ADD) return NULL;
    const Value *inner = inner_sum(pass, x->inputs[0], &seen);
    if (!inner || inner->type != x->type || inner->block != x->block) return NULL;
    Value *terms = inner->inputs[0];
    Shape shape = x->inputs[0]->shape;
    Dim index[MAX_RANK], length = dim(g, 1);
    unsigned axes = x->attributes.axes;
    index_into_base(seen ?: inner, index);
    for (int axis = 0; axis < terms->shape.rank; axis++) {
        if (!(inner->attributes.axes >> axis & 1)) continue;
        if (shape.rank == MAX_RANK) return NULL;
        length = dim_mul(length, terms->shape.dims[axis]);
        index[axis] = dim_axis(shape.rank, terms->shape.dims[axis]);
        axes |= 1U << shape.rank;
        shape.dims[shape.rank++] = terms->shape.dims[axis];
    }
    if (length->high > LONGEST_INNER_SUM) return NULL;
    return reshape(g, reduce(g, SCALAR_ADD, view(g, terms, shape, index), axes), x->shape);
}

// Whether it reads most elements several times, other than by repeating along an axis.
static bool has_overlapping_windows(Graph *g, Value *x) {
    return x->op == OP_VIEW &&
           dim_typical(value_count(g, compact(g, x, varying_axes(x)))) >= 2 * dim_typical(value_count(g, x->inputs[0]));
}

// A filter that the network computes for each position weighs that position's window. A product would need the windows
// written out, where a sum reads them in place.
Value *window_product_as_sum(Pass *pass, Value *x) {
    Graph *g = pass->g;
    int last = x->shape.rank - 1;
    if (x->op != OP_MATMUL || x->type != TYPE_F32 || x->inputs[0]->shape.dims[last]->high > LONGEST_WINDOW) return NULL;
    for (int side = 0; side < 2; side++) {
        Value *windows = x->inputs[side], *filter = x->inputs[!side];
        if (is_fixed(filter) || !dim_is(filter->shape.dims[last - 1], 1) || !has_overlapping_windows(g, windows))
            continue;
        int taps = is_dense_along(g, windows, last - 1) ? last - 1 : last;
        Value *terms = binary(g, SCALAR_MUL, cast(g, move_axis(g, windows, last, taps), x->type),
                              cast(g, move_axis(g, filter, last, taps), x->type));
        return reshape(g, reduce(g, SCALAR_ADD, terms, 1U << taps), x->shape);
    }
    return NULL;
}
