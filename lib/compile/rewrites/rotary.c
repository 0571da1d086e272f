// Writes each rotary embedding as one pointwise expression, which a GPU does in the epilogue of its projection.
#include "compile/analyses/projection.h"
#include "compile/analyses/rotation.h"

enum { DEEPEST_SOURCE = 8, DEEPEST_NORM = 12 };

// A source that is itself computed, as by a norm of each head, is computed at both places and not stored.
static Value *recomputed(Graph *g, Value *x, int depth) {
    Value *base = value_base(x), *operands[3];
    if (base->op != OP_POINTWISE || base->constant || projection_product(base) || depth == DEEPEST_SOURCE ||
        !(varying_axes(x) >> (x->shape.rank - 1)))
        return x;
    for (int i = 0; i < base->input_count; i++) operands[i] = recomputed(g, viewed_operand(g, x, i), depth + 1);
    return pointwise(g, base->attributes.scalar, base->type, operands);
}

// The terms of the last sum that x is normed by, if they are as many as x's elements; else NULL.
static Value *normed_terms(Graph *g, Value *x, Dim count, int depth) {
    x = value_base(x);
    if (x->op == OP_REDUCE) return value_count(g, x->inputs[0]) == count ? x->inputs[0] : NULL;
    Value *found = NULL;
    for (int i = 0; x->op == OP_POINTWISE && !x->constant && depth < DEEPEST_NORM && i < x->input_count && !found; i++)
        found = normed_terms(g, x->inputs[i], count, depth + 1);
    return found;
}

// Factors that are 16-bit constants stay so, where a conversion would be folded into them.
static Value *term(Graph *g, Value *source, Value *factor, DType type, Shape shape) {
    return binary(g, SCALAR_MUL, cast(g, recomputed(g, reshape(g, source, shape), 0), type),
                  cast(g, reshape(g, broadcast(g, factor, source->shape), shape), type));
}

static Value *rotate_in_place(Pass *pass, Value *x) {
    Graph *g = pass->g;
    Rotation r;
    if (!as_rotation(g, x, &r)) return NULL;
    DType type = r.own_factor->type == r.own->type && r.partner_factor->type == r.own->type ? r.own->type : TYPE_F32;
    // In the shape of a norm's rows it joins the norm's kernel, whether those are heads or whole tokens.
    const Value *rows = normed_terms(g, r.own, value_count(g, x), 0) ?: x;
    Value *sum = binary(g, SCALAR_ADD, term(g, r.own, r.own_factor, type, rows->shape),
                        term(g, r.partner, r.partner_factor, type, rows->shape));
    if (r.scale != 1) sum = binary(g, SCALAR_MUL, cast(g, sum, TYPE_F32), real(g, TYPE_F32, r.scale));
    return reshape(g, cast(g, sum, x->type), x->shape);
}

void find_rotations(Compiler *compiler) {
    if (!compiler->options->sm) return;
    split_rotated_projections(compiler);
    rewrite(compiler, (const Rule[]){rotate_in_place}, 1, NULL);
}
