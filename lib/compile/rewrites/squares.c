// Where an RMS norm scales a projection's narrowed values, it takes their squares too, so that only those are stored.
#include "compile/analyses/projection.h"

static void note_narrowing(Value *x, void *types) {
    if (is_float_cast(x) && x->inputs[0]->type == TYPE_F32 && projection_product(x))
        ((DType *)types)[x->inputs[0]->id] = x->type;
}

static Value *square_of_narrow(Pass *pass, Value *x) {
    const Value *old = pass->old;
    if (!value_is(old, SCALAR_MUL) || old->inputs[0] != old->inputs[1] || !value_is(x, SCALAR_MUL)) return NULL;
    DType type = ((DType *)pass->state)[old->inputs[0]->id];
    if (!type || is_float_cast(x->inputs[0])) return NULL;
    Value *narrow = cast(pass->g, cast(pass->g, x->inputs[0], type), TYPE_F32);
    return binary(pass->g, SCALAR_MUL, narrow, narrow);
}

void square_narrow_values(Compiler *compiler) {
    Graph *g = compiler->g;
    if (!compiler->options->sm) return;
    DType *types = NEW_ARRAY(&g->arena, DType, g->value_count);
    visit_values(g, g->top, note_narrowing, types);
    rewrite(compiler, (const Rule[]){square_of_narrow}, 1, types);
}
