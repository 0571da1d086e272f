// Follows each side of a multiplication to the one projection that it is a function of.
#include "compile/analyses/gate.h"

#include "compile/analyses/projection.h"

enum { DEEPEST = 13 }; // the tanh form of GELU, with casts around it

static Value *sole_source(Graph *g, Value *x, int depth) {
    Value *base = value_base(x), *source = NULL;
    if (projection_product(base)) return x;
    for (int i = 0; base->op == OP_POINTWISE && depth < DEEPEST && i < base->input_count; i++) {
        if (is_fixed(base->inputs[i]) || (i && base->inputs[i] == base->inputs[0])) continue;
        Value *found = sole_source(g, viewed_operand(g, x, i), depth + 1);
        if (!found) return NULL;
        // Of two steps of one projection, the earlier is the source of both.
        if (source && (projection_product(value_base(found)) != projection_product(value_base(source)) ||
                       (found != source && value_base(found) == value_base(source))))
            return NULL;
        if (!source || value_base(found)->id < value_base(source)->id) source = found;
    }
    return source;
}

bool as_gate(Graph *g, Value *x, Value **sources) {
    if (!value_is(x, SCALAR_MUL) || class_of(x->type) != CLASS_F32 || x->constant) return false;
    for (int i = 0; i < 2; i++)
        if (is_fixed(x->inputs[i]) || !(sources[i] = sole_source(g, x->inputs[i], 0))) return false;
    return sources[0] != sources[1];
}
