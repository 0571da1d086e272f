// Follows tokens through a graph's index expressions, and rebuilds values with fewer of them.
#include "compile/analyses/tokens.h"

Values straight_values(Graph *g) {
    LIST_EACH (step, g->top->steps)
        if ((*step)->op != OP_CHECK) return (Values){0};
    return block_values(g->top, &g->arena);
}

unsigned token_axes(const Tokens *tokens, const Shape *shape) {
    Dim count = dim(tokens->g, 1);
    for (int axis = 0; axis < shape->rank; axis++) {
        count = dim_mul(count, shape->dims[axis]);
        if (count == tokens->count) return (2U << axis) - 1;
    }
    return 0;
}

unsigned operand_token_axes(const Tokens *tokens, const Value *x, int operand) {
    if (x->op == OP_ATTENTION) return ROW_AXES;
    bool is_table = (x->op == OP_MATMUL && operand == 1) || (x->op == OP_GATHER && operand == 0);
    return is_table ? 0 : token_axes(tokens, &x->shape);
}

static bool is_token_wise(const Tokens *tokens, const Value *x) {
    unsigned axes = token_axes(tokens, &x->shape), used = 0;
    if (!axes) return false;
    switch (x->op) {
    case OP_POINTWISE: return true;
    case OP_REDUCE: return !(x->attributes.axes & axes);
    case OP_CONCAT: return !(axes >> x->attributes.axis & 1);
    case OP_MATMUL: return x->shape.rank == 2 && axes == 1 && x->inputs[1]->constant;
    case OP_GATHER:
        for (int i = 0; i < value_index_count(x); i++) used |= x->index[i]->axes;
        return !(used & axes);
    default: return false;
    }
}

Tokens tokens_of(Graph *g, const Value *attention, const Values *values) {
    const Dim *sizes = attention->shape.dims;
    Tokens tokens = {g,
                     sizes[0],
                     sizes[1],
                     dim_mul(sizes[0], sizes[1]),
                     g->value_count,
                     NEW_ARRAY(&g->arena, bool, g->value_count),
                     NULL};
    LIST_EACH (x, *values) tokens.thinned[(*x)->id] = is_token_wise(&tokens, *x);
    return tokens;
}

static Dim token_number(Graph *g, const Shape *shape, unsigned axes, const Dim *index) {
    Dim number = dim(g, 0);
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1) number = dim_add(dim_mul(number, shape->dims[axis]), index[axis]);
    return number;
}

bool follows_tokens(const Tokens *tokens, Value *x, unsigned axes) {
    const Shape *inner = &value_base(x)->shape;
    unsigned inner_axes = token_axes(tokens, inner);
    Dim own[MAX_RANK];
    shape_axes(&x->shape, own);
    const Dim *index = x->op == OP_VIEW ? x->index : own;
    Dim count = dim(tokens->g, 1);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes >> axis & 1) count = dim_mul(count, x->shape.dims[axis]);
    for (int axis = 0; axis < inner->rank; axis++)
        if (!(inner_axes >> axis & 1) && index[axis]->axes & axes) return false;
    return count == tokens->count && inner_axes &&
           token_number(tokens->g, inner, inner_axes, index) == token_number(tokens->g, &x->shape, axes, own);
}

Dim viewed_token(const Tokens *tokens, Value *x) {
    const Shape *inner = &value_base(x)->shape;
    Dim index[MAX_RANK];
    index_into_base(x, index);
    return token_number(tokens->g, inner, token_axes(tokens, inner), index);
}

Dim picked_place(const Tokens *tokens, Value *x) {
    if (x->op != OP_VIEW) return NULL;
    Dim place = dim_mod(viewed_token(tokens, x), tokens->length);
    return place->axes ? NULL : place;
}

static bool is_thinned(const Tokens *tokens, const Value *x) {
    return x->id < tokens->value_count && tokens->thinned[x->id];
}
static int row_axis(const Thinning *how, unsigned axes) { return how->packs ? 31 - __builtin_clz(axes) : 0; }

Shape thin_shape(const Tokens *tokens, const Thinning *how, Shape shape, unsigned axes) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes >> axis & 1) shape.dims[axis] = dim(tokens->g, 1);
    shape.dims[row_axis(how, axes)] = how->packs ? tokens->count : tokens->sequences;
    return shape;
}

Value *whole_operand(const Tokens *tokens, const Thinning *how, Value *x) {
    if (!x || is_fixed(x)) return x;
    Value *base = value_base(x), *twin = tokens->twins[base->id];
    if (is_thinned(tokens, base)) twin = how->spread(how->context, twin, &base->shape);
    return x == base ? twin : view_like(tokens->g, twin, x);
}

Value *thin_operand(const Tokens *tokens, const Thinning *how, Value *x, unsigned axes) {
    Graph *g = tokens->g;
    Value *base = value_base(x);
    Shape shape = thin_shape(tokens, how, x->shape, axes);
    if (!is_thinned(tokens, base) || !follows_tokens(tokens, x, axes)) {
        Value *whole = whole_operand(tokens, how, x);
        unsigned varying = varying_axes(whole);
        return broadcast(g,
                         varying & axes ? how->select(how->context, compact(g, whole, varying | axes), axes)
                                        : compact(g, whole, varying),
                         shape);
    }
    if (x == base) return tokens->twins[x->id];
    unsigned inner_axes = token_axes(tokens, &base->shape);
    Dim index[MAX_RANK];
    for (int axis = 0; axis < base->shape.rank; axis++)
        index[axis] = inner_axes >> axis & 1 ? dim(g, 0) : x->index[axis];
    index[row_axis(how, inner_axes)] = dim_axis(row_axis(how, axes), shape.dims[row_axis(how, axes)]);
    return view(g, tokens->twins[base->id], shape, index);
}

static Value *twin_of(const Tokens *tokens, const Thinning *how, Value *x) {
    bool thinned = is_thinned(tokens, x);
    if (!x->input_count) return x;
    if (thinned && x->op == OP_ATTENTION) return how->attend(how->context, x);
    Value twin = *x;
    twin.inputs = NEW_ARRAY(&tokens->g->arena, Value *, x->input_count);
    for (int i = 0; i < x->input_count; i++) {
        unsigned axes = thinned ? operand_token_axes(tokens, x, i) : 0;
        twin.inputs[i] =
            axes ? thin_operand(tokens, how, x->inputs[i], axes) : whole_operand(tokens, how, x->inputs[i]);
    }
    if (thinned) twin.shape = thin_shape(tokens, how, x->shape, token_axes(tokens, &x->shape));
    return graph_add(tokens->g, &twin);
}

void thin_graph(Tokens *tokens, const Thinning *how) {
    Graph *g = tokens->g;
    Values values = straight_values(g);
    tokens->twins = NEW_ARRAY(&g->arena, Value *, g->value_count);
    LIST_EACH (x, values) {
        g->origin = (*x)->origin;
        if ((*x)->op != OP_VIEW) tokens->twins[(*x)->id] = twin_of(tokens, how, *x);
    }
    g->origin = NULL;
    LIST_EACH (output, g->top->results) *output = whole_operand(tokens, how, *output);
}
