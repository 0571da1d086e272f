// Keeps a cache in 16 bits where all that read it would narrow it first, so that no run converts the whole of it.
#include "compile/pass.h"

// What the graph before the pass does with a value, by id. A view's readers count as its base's.
typedef struct StateReading {
    DType narrowed_to;    // by a cast
    const Value *grower;  // a concatenation or scatter that has it as its first operand
    bool is_read_as_wide; // by anything else
    DType kept_as;        // the type chosen for it, if it is a state's input or what grows from that
} StateReading;

static void note_readers(Value *x, void *context) {
    StateReading *readings = context;
    for (int i = 0; i < x->input_count && x->op != OP_VIEW; i++) {
        if (!x->inputs[i]) continue;
        StateReading *read = &readings[value_base(x->inputs[i])->id];
        if (is_float_cast(x) && dtype_bytes(x->type) == 2 && (!read->narrowed_to || read->narrowed_to == x->type))
            read->narrowed_to = x->type;
        else if ((x->op == OP_CONCAT || x->op == OP_SCATTER) && !i && !read->grower)
            read->grower = x;
        else
            read->is_read_as_wide = true;
    }
}

static bool is_ordinary_output(const Graph *g, const GraphState *state, const Value *x) {
    for (int i = 0; i < g->top->results.count; i++)
        if (i != state->output && value_base(g->top->results.items[i]) == x) return true;
    return false;
}

// The type that a state can be kept in with no change to any result, or TYPE_NONE.
static DType narrow_type(const Graph *g, const StateReading *readings, const GraphState *state) {
    const Value *before = g->top->parameters.items[state->input];
    const StateReading *own = &readings[before->id], *grown = own->grower ? &readings[own->grower->id] : own;
    if (before->type != TYPE_F32 || (state->form.kind != STATE_APPENDED && state->form.kind != STATE_WRITTEN))
        return TYPE_NONE;
    if (own->is_read_as_wide || grown->is_read_as_wide || (own->grower && grown->grower)) return TYPE_NONE;
    if (is_ordinary_output(g, state, before) || (own->grower && is_ordinary_output(g, state, own->grower)))
        return TYPE_NONE;
    if (own->grower && own->grower->op == OP_SCATTER && own->grower->attributes.scalar != SCALAR_CAST) return TYPE_NONE;
    return own->narrowed_to && own->narrowed_to != grown->narrowed_to ? TYPE_NONE : grown->narrowed_to;
}

// x in the narrow type, with no conversion where it was widened from that.
static Value *narrowed(Graph *g, Value *x, DType type) {
    Value *base = value_base(x);
    if (!is_float_cast(base) || base->inputs[0]->type != type) return cast(g, x, type);
    return x == base ? base->inputs[0] : view_like(g, base->inputs[0], x);
}

static Value *narrow_state(Pass *pass, Value *x) {
    Graph *g = pass->g;
    DType type = ((const StateReading *)pass->state)[pass->old->id].kept_as;
    if (!type || x->type != TYPE_F32 || is_float_cast(x)) return NULL;
    Value narrow = *x;
    narrow.type = type;
    narrow.inputs = arena_copy(&g->arena, x->inputs, x->input_count * sizeof(Value *));
    for (int i = 0; i < x->input_count; i++)
        if (x->inputs[i]->type == TYPE_F32) narrow.inputs[i] = narrowed(g, x->inputs[i], type);
    Value *kept = graph_add(g, &narrow);
    LIST_EACH (parameter, g->top->parameters)
        if (*parameter == x) *parameter = kept;
    return cast(g, kept, TYPE_F32);
}

static Value *drop_round_trip(Pass *pass, Value *x) {
    return is_float_cast(x) && dtype_bytes(x->type) == 2 ? narrowed(pass->g, x->inputs[0], x->type) : NULL;
}

void narrow_states(Compiler *compiler) {
    static const Rule rules[] = {narrow_state, drop_round_trip};
    Graph *g = compiler->g;
    if (!g->states.count) return;
    StateReading *readings = NEW_ARRAY(&g->arena, StateReading, g->value_count);
    visit_values(g, g->top, note_readers, readings);
    LIST_EACH (state, g->states) {
        StateReading *own = &readings[g->top->parameters.items[state->input]->id];
        own->kept_as = narrow_type(g, readings, state);
        if (own->grower) readings[own->grower->id].kept_as = own->kept_as;
    }
    rewrite(compiler, rules, COUNT_OF(rules), readings);
    LIST_EACH (state, g->states) {
        Value **after = &g->top->results.items[state->output];
        DType type = g->top->parameters.items[state->input]->type;
        if ((*after)->type != type) *after = narrowed(g, *after, type);
    }
}
