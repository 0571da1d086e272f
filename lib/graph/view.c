// Builds views: values that read another's elements through index expressions.
#include "base/shapes.h"
#include "graph/build.h"

#include <string.h>

static void substitute_all(const Dim *expressions, int count, const Dim *axes, Dim *out) {
    for (int i = 0; i < count; i++) out[i] = dim_substitute(expressions[i], axes);
}

// The index into `from` of each element of `to`, for the axes from the given ones on, with equal row-major offsets.
static void reshape_group(Graph *g, const Shape *from, int from_axis, int from_end, const Shape *to, int to_axis,
                          int to_end, Dim *index) {
    Dim offset = dim(g, 0);
    for (; to_axis < to_end; to_axis++)
        offset = dim_add(dim_mul(offset, to->dims[to_axis]), dim_axis(to_axis, to->dims[to_axis]));
    for (; from_axis < from_end && dim_is(from->dims[from_axis], 1); from_axis++) index[from_axis] = dim(g, 0);
    for (int axis = from_end - 1; axis >= from_axis; axis--) {
        index[axis] = axis == from_axis ? offset : dim_mod(offset, from->dims[axis]);
        if (axis > from_axis) offset = dim_div(offset, from->dims[axis]);
    }
}

// Axes are matched in the smallest groups of equal size, so that those a reshape leaves alone keep plain indices.
static void reshape_index(Graph *g, const Shape *from, const Shape *to, Dim *index) {
    int from_end = from->rank, to_end = to->rank, from_start = 0, to_start = 0;
    for (; from_end && to_end && from->dims[from_end - 1] == to->dims[to_end - 1]; from_end--, to_end--)
        index[from_end - 1] = dim_axis(to_end - 1, to->dims[to_end - 1]);
    Dim from_size = dim(g, 1);
    for (int from_axis = 0; from_axis < from_end - 1; from_axis++) {
        from_size = dim_mul(from_size, from->dims[from_axis]);
        Dim to_size = dim(g, 1);
        for (int to_axis = to_start; to_axis < to_end - 1; to_axis++) {
            to_size = dim_mul(to_size, to->dims[to_axis]);
            if (to_size != from_size) continue;
            reshape_group(g, from, from_start, from_axis + 1, to, to_start, to_axis + 1, index);
            from_start = from_axis + 1;
            to_start = to_axis + 1;
            from_size = dim(g, 1);
            break;
        }
    }
    reshape_group(g, from, from_start, from_end, to, to_start, to_end, index);
}

// Finds the inverse of an index that only permutes or only reshapes.
static bool find_inverse(Graph *g, const Shape *from, const Shape *to, const Dim *index, Dim *inverse) {
    if (shape_count(g->dims, from) != shape_count(g->dims, to)) return false;
    bool permutes = true;
    for (int axis = 0; axis < to->rank; axis++) {
        inverse[axis] = dim_is(to->dims[axis], 1) ? dim(g, 0) : NULL;
        for (int source = 0; source < from->rank && !inverse[axis]; source++)
            if (index[source] == dim_axis(axis, to->dims[axis]) && from->dims[source] == to->dims[axis])
                inverse[axis] = dim_axis(source, from->dims[source]);
        permutes &= inverse[axis] != NULL;
    }
    if (permutes) return true;
    Dim axes[MAX_RANK];
    shape_axes(to, axes);
    if (shape_offset(g->dims, from, index) != shape_offset(g->dims, to, axes)) return false;
    reshape_index(g, to, from, inverse);
    return true;
}

// The view, taken from the one part of a concatenation that it reads; or NULL.
static Value *view_of_part(Graph *g, const Value *x, const Shape *shape, const Dim *index) {
    int axis = x->attributes.axis;
    Dim inner[MAX_RANK];
    memcpy(inner, index, x->shape.rank * sizeof(Dim));
    for (int i = 0; i < x->input_count && dim_known_nonnegative(inner[axis]); i++) {
        Dim size = x->inputs[i]->shape.dims[axis];
        if (dim_known_less(inner[axis], size)) return view(g, x->inputs[i], *shape, inner);
        inner[axis] = dim_sub(inner[axis], size);
    }
    return NULL;
}

static int index_depth(const Dim *index, int count) {
    int depth = 0;
    for (int i = 0; i < count; i++) depth = MAX(depth, index[i]->depth);
    return depth;
}

Value *own_copy(Graph *g, Value *x) {
    return graph_add(g, &(Value){.op = OP_POINTWISE,
                                 .type = x->type,
                                 .shape = x->shape,
                                 .input_count = 1,
                                 .inputs = &x,
                                 .attributes.scalar = SCALAR_BITCAST});
}

// Shuffles that do not cancel nest ever deeper, until a copy costs less than their arithmetic.
static Value *copy_if_deep(Graph *g, Value *x, const Dim *index) {
    enum { DEEPEST = 5 };
    if (x->op != OP_VIEW || !index_depth(index, x->shape.rank) || index_depth(x->index, value_index_count(x)) < DEEPEST)
        return x;
    return own_copy(g, x);
}

static Value *add_view(Graph *g, Value *x, const Shape *shape, const Dim *given, const Dim *inverse) {
    check_rank(g, shape->rank);
    Dim axes[MAX_RANK], index[MAX_RANK], found[MAX_RANK];
    shape_axes(shape, axes);
    substitute_all(given, x->shape.rank, axes, index);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (dim_is(x->shape.dims[axis], 1)) index[axis] = dim(g, 0);
    if (shape_equal(shape, &x->shape) && !memcmp(index, axes, shape->rank * sizeof(Dim))) return x;
    if (x->op == OP_INDEX) return index_value(g, *shape, dim_substitute(x->index[0], index));
    if (!inverse && find_inverse(g, &x->shape, shape, index, found)) inverse = found;
    x = copy_if_deep(g, x, index);
    if (x->op == OP_VIEW) {
        Dim joined[MAX_RANK], joined_inverse[MAX_RANK];
        substitute_all(x->index, x->inputs[0]->shape.rank, index, joined);
        bool invertible = inverse && x->inverse;
        if (invertible) substitute_all(inverse, shape->rank, x->inverse, joined_inverse);
        return add_view(g, x->inputs[0], shape, joined, invertible ? joined_inverse : NULL);
    }
    Value *part = x->op == OP_CONCAT && !inverse ? view_of_part(g, x, shape, index) : NULL;
    if (part) return part;
    return graph_add(g, &(Value){.op = OP_VIEW,
                                 .type = x->type,
                                 .shape = *shape,
                                 .input_count = 1,
                                 .inputs = &x,
                                 .index = index,
                                 .inverse = (Dim *)inverse});
}

Value *view(Graph *g, Value *x, Shape shape, const Dim *index) { return add_view(g, x, &shape, index, NULL); }

Value *view_like(Graph *g, Value *x, const Value *model) {
    return add_view(g, x, &model->shape, model->index, model->inverse);
}

Value *viewed_operand(Graph *g, Value *x, int number) {
    Value *input = value_base(x)->inputs[number];
    return x->op == OP_VIEW ? view_like(g, input, x) : input;
}

void index_into_base(const Value *x, Dim *index) {
    if (x->op != OP_VIEW) shape_axes(&x->shape, index);
    for (int axis = 0; x->op == OP_VIEW && axis < value_index_count(x); axis++) index[axis] = x->index[axis];
}

Value *view_undo(Graph *g, Value *x, const Value *model) {
    return x == model ? model->inputs[0] : add_view(g, x, &model->inputs[0]->shape, model->inverse, model->index);
}

Value *reshape(Graph *g, Value *x, Shape shape) {
    check_rank(g, shape.rank);
    Dim count = value_count(g, x), wanted = shape_count(g->dims, &shape), index[MAX_RANK], inverse[MAX_RANK];
    if (count != wanted)
        require(g, dim_equal(count, wanted), "a tensor of shape %s cannot take the shape %s",
                shape_text(g->dims, &x->shape), shape_text(g->dims, &shape));
    reshape_index(g, &x->shape, &shape, index);
    reshape_index(g, &shape, &x->shape, inverse);
    return add_view(g, x, &shape, index, inverse);
}

Value *permute(Graph *g, Value *x, const int *order) {
    Shape shape = {.rank = x->shape.rank};
    Dim index[MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        if (order[axis] < 0 || order[axis] >= shape.rank || index[order[axis]])
            graph_fail(g, "the order of axes does not name each of %d axes once", shape.rank);
        shape.dims[axis] = x->shape.dims[order[axis]];
        index[order[axis]] = dim_axis(axis, shape.dims[axis]);
    }
    return view(g, x, shape, index);
}

void check_axis(Graph *g, const Value *x, int axis) {
    if (axis < 0 || axis >= x->shape.rank) graph_fail(g, "a tensor of %d axes has no axis %d", x->shape.rank, axis);
}

Value *move_axis(Graph *g, Value *x, int from, int to) {
    check_axis(g, x, from);
    check_axis(g, x, to);
    int order[MAX_RANK];
    for (int axis = 0, next = 0; axis < x->shape.rank; axis++) {
        if (axis != to && next == from) next++;
        order[axis] = axis == to ? from : next++;
    }
    return permute(g, x, order);
}

Value *slice(Graph *g, Value *x, int axis, Dim start, Dim count, Dim step) {
    check_axis(g, x, axis);
    Shape shape = x->shape;
    shape.dims[axis] = count;
    Dim index[MAX_RANK];
    shape_axes(&shape, index);
    index[axis] = dim_add(start, dim_mul(index[axis], step));
    return view(g, x, shape, index);
}

// An axis that may turn out empty has no element to clamp an index to.
static Value *pad_by_parts(Graph *g, Value *x, int axis, Dim before, Shape shape, Value *fill) {
    Dim zero = dim(g, 0), total = dim_max(shape.dims[axis], zero), start = dim_max(dim_muli(before, -1), zero);
    Dim leading = dim_clamp(before, zero, total);
    Dim kept = dim_clamp(dim_sub(x->shape.dims[axis], start), zero, dim_sub(total, leading));
    Shape first = shape, last = shape;
    first.dims[axis] = leading;
    last.dims[axis] = dim_sub(total, dim_add(leading, kept));
    Value *parts[] = {broadcast(g, fill, first), slice(g, x, axis, start, kept, dim(g, 1)), broadcast(g, fill, last)};
    return reshape(g, concat(g, parts, COUNT_OF(parts), axis), shape);
}

Value *pad(Graph *g, Value *x, int axis, Dim before, Dim after, Value *fill) {
    check_axis(g, x, axis);
    Dim size = x->shape.dims[axis], index[MAX_RANK];
    Shape shape = x->shape;
    shape.dims[axis] = dim_add(size, dim_add(before, after));
    require(g, dim_less(dim(g, -1), shape.dims[axis]), "the padding cuts more than all of axis %d", axis);
    if (dim_is(size, 0)) return broadcast(g, fill, shape);
    if (size->low < 1 && !dim_known_less(shape.dims[axis], dim_addi(size, 1)))
        return pad_by_parts(g, x, axis, before, shape, fill);
    shape_axes(&shape, index);
    Dim position = dim_sub(index[axis], before);
    index[axis] = dim_max(dim_min(position, dim_addi(size, -1)), dim(g, 0));
    Value *at = index_value(g, shape, position);
    Value *inside = binary(g, SCALAR_AND, binary(g, SCALAR_AT_MOST, integer(g, TYPE_I64, 0), at),
                           binary(g, SCALAR_LESS, at, index_value(g, shape, size)));
    return where(g, inside, view(g, x, shape, index), fill);
}

unsigned varying_axes(const Value *x) {
    unsigned axes = 0;
    if (x->op == OP_VIEW || x->op == OP_INDEX)
        for (int i = 0; i < value_index_count(x); i++) axes |= x->index[i]->axes;
    else
        for (int axis = 0; axis < x->shape.rank; axis++) axes |= (unsigned)!dim_is(x->shape.dims[axis], 1) << axis;
    return axes;
}

Value *compact(Graph *g, Value *x, unsigned kept) {
    Shape shape = x->shape;
    Dim index[MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        if (!(kept >> axis & 1)) shape.dims[axis] = dim(g, 1);
    shape_axes(&shape, index);
    return view(g, x, shape, index);
}

// The constant above 1 that a is the lesser of with *other; else NULL.
static Dim cap_of(Dim a, Dim *other) {
    for (int i = 0; a->kind == DIM_MIN && i < 2; i++) {
        *other = a->operands[1 - i];
        if (dim_is_constant(a->operands[i]) && a->operands[i]->value > 1) return a->operands[i];
    }
    return NULL;
}

// Whether a is the length of a slice of b rows of a table with c: min(b, c), or min(p + b, c) - min(p, c) from row p.
static bool is_capped(Dim a, Dim b) {
    Dim start;
    if (cap_of(a, &start)) return start == b;
    for (int i = 0; a->kind == DIM_SUM && i < a->count; i++) {
        Dim cap = cap_of(a->operands[i], &start);
        if (cap && a == dim_sub(dim_min(dim_add(start, b), cap), a->operands[i])) return true;
    }
    return false;
}

// Whether b mentions each symbol that a does, or one that the model gives the same name.
static bool names_recur(Graph *g, Dim a, Dim b) {
    const Symbol *symbols = g->dims->symbols.items;
    for (int own = 0, count = g->dims->symbols.count; own < count; own++) {
        bool recurs = !dim_mentions_symbol(a, own, own + 1) || dim_mentions_symbol(b, own, own + 1);
        for (int other = 0; !recurs && other < count; other++)
            recurs = (strchr(symbols[own].name, '#') || strchr(symbols[other].name, '#')) &&
                     symbols_are_akin(symbols[own].name, symbols[other].name) &&
                     dim_mentions_symbol(b, other, other + 1);
        if (!recurs) return false;
    }
    return true;
}

// Sizes such as n and min(n, 512), or h / 16 and h / 32 * 2, are one size reached by two roads. They are checked to be
// equal, which keeps indices plain, where unrelated sizes must allow for either being 1.
static bool same_by_design(Graph *g, Dim a, Dim b) {
    if (is_capped(a, b) || is_capped(b, a)) return true;
    bool are_bare = a->kind == DIM_SYMBOL && b->kind == DIM_SYMBOL;
    if (!are_bare && (dim_typical(a) != dim_typical(b) || dim_typical(a) == 1)) return false;
    return names_recur(g, a, b) && names_recur(g, b, a);
}

static bool may_be_one(Dim size) { return size->low <= 1 && size->high >= 1; }

// Whether a is min(b, 1), as the length of the first or the last b rows of a table of one is.
static bool is_one_beside(Graph *g, Dim a, Dim b) {
    Dim one = dim(g, 1);
    return a->high == 1 && (a == dim_min(b, one) || a == dim_sub(one, dim_max(dim(g, 0), dim_sub(one, b))));
}

// Not NULL once this block has broadcast `size` to `larger`.
static void **stretched(Graph *g, Dim size, Dim larger) {
    const void *key[] = {g->block, size, larger};
    return map_slot(&g->shared, key, sizeof key);
}

static Dim broadcast_sizes(Graph *g, Dim a, Dim b) {
    if (a == b || dim_is(b, 1)) return a;
    if (dim_is(a, 1) || dim_is_constant(b) || *stretched(g, a, b)) return b;
    if (dim_is_constant(a) || *stretched(g, b, a)) return a;
    if (is_one_beside(g, a, b)) return b;
    if (is_one_beside(g, b, a)) return a;
    if (same_by_design(g, a, b)) return a->id < b->id ? a : b;
    if (!may_be_one(a) || !may_be_one(b)) return may_be_one(a) ? b : a;
    return dim_select(dim_equal(a, dim(g, 1)), b, a);
}

Shape broadcast_shapes(Graph *g, const Shape *a, const Shape *b) {
    if (a->rank < b->rank) return broadcast_shapes(g, b, a);
    Shape shape = *a;
    for (int axis = 0, skipped = a->rank - b->rank; axis < b->rank; axis++) {
        Dim left = a->dims[skipped + axis], right = b->dims[axis];
        if (dim_is_constant(left) && dim_is_constant(right) && left != right && left->value != 1 && right->value != 1)
            graph_fail(g, "the shapes %s and %s do not broadcast", shape_text(g->dims, a), shape_text(g->dims, b));
        shape.dims[skipped + axis] = broadcast_sizes(g, left, right);
    }
    return shape;
}

Value *broadcast(Graph *g, Value *x, Shape shape) {
    int skipped = shape.rank - x->shape.rank;
    Dim index[MAX_RANK], fits = dim(g, skipped >= 0), inverse[MAX_RANK];
    bool renames = skipped == 0;
    for (int axis = 0; axis < x->shape.rank && skipped >= 0; axis++) {
        Dim size = x->shape.dims[axis], wanted = shape.dims[skipped + axis];
        index[axis] = dim_axis(skipped + axis, wanted);
        inverse[axis] = dim_axis(axis, size);
        if (size == wanted) continue;
        bool stretches =
            dim_is(size, 1) || (may_be_one(size) && !dim_is(wanted, 1) && !same_by_design(g, size, wanted));
        Dim single = stretches ? dim_equal(size, dim(g, 1)) : dim(g, 0);
        fits = dim_min(fits, dim_is(single, 1) ? single : dim_max(single, dim_equal(size, wanted)));
        index[axis] = dim_mul(index[axis], dim_sub(dim(g, 1), single));
        renames &= !stretches;
        if (!dim_is_constant(size)) *stretched(g, size, wanted) = g;
    }
    if (!dim_is(fits, 1))
        require(g, fits, "the shape %s does not broadcast to %s", shape_text(g->dims, &x->shape),
                shape_text(g->dims, &shape));
    if (skipped < 0) graph_fail(g, "a tensor of %d axes does not broadcast to %d", x->shape.rank, shape.rank);
    return add_view(g, x, &shape, index, renames ? inverse : NULL);
}
