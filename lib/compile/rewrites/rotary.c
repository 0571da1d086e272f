// Writes each rotary embedding as one pointwise expression, which a GPU does in the epilogue of its projection.
#include "compile/analyses/projection.h"
#include "compile/analyses/rotation.h"

enum { DEEPEST_SOURCE = 8 };

// A source that is itself computed, as by a norm of each head, is computed at both places and not stored.
static Value *recomputed(Graph *g, Value *x, int depth) {
    Value *base = value_base(x), *operands[3];
    if (base->op != OP_POINTWISE || base->constant || projection_product(base) || depth == DEEPEST_SOURCE ||
        !(varying_axes(x) >> (x->shape.rank - 1)))
        return x;
    for (int i = 0; i < base->input_count; i++) operands[i] = recomputed(g, viewed_operand(g, x, i), depth + 1);
    return pointwise(g, base->attributes.scalar, base->type, operands);
}

// Factors that are 16-bit constants stay so, where a conversion would be folded into them.
static Value *term(Graph *g, Value *source, Value *factor, DType type) {
    return binary(g, SCALAR_MUL, cast(g, recomputed(g, source, 0), type),
                  cast(g, broadcast(g, factor, source->shape), type));
}

static Value *rotate_in_place(Pass *pass, Value *x) {
    Graph *g = pass->g;
    Rotation r;
    if (!as_rotation(g, x, &r)) return NULL;
    DType type = r.own_factor->type == r.own->type && r.partner_factor->type == r.own->type ? r.own->type : TYPE_F32;
    return cast(g,
                binary(g, SCALAR_ADD, term(g, r.own, r.own_factor, type), term(g, r.partner, r.partner_factor, type)),
                x->type);
}

void find_rotations(Compiler *compiler) {
    if (!compiler->options->sm) return;
    split_rotated_projections(compiler);
    rewrite(compiler, (const Rule[]){rotate_in_place}, 1, NULL);
}
