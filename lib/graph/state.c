// Questions that the stages ask about a graph's states.
#include "graph/build.h"

const GraphState *graph_state_of(const Graph *g, const Value *input) {
    LIST_EACH (state, g->states)
        if (g->top->parameters.items[state->input] == input) return state;
    return NULL;
}

bool block_reads(Graph *g, const Block *block, const Value *x) {
    LIST_EACH (result, block->results)
        if (value_base(*result) == x) return true;
    Values values = block_values(block, &g->arena);
    LIST_EACH (value, values)
        for (int i = 0; i < (*value)->input_count; i++)
            if ((*value)->inputs[i] && value_base((*value)->inputs[i]) == x) return true;
    return false;
}

bool view_keeps_order(Graph *g, const Value *x) {
    Dim axes[MAX_RANK];
    shape_axes(&x->shape, axes);
    return x->inverse &&
           shape_offset(g->dims, &x->inputs[0]->shape, x->index) == shape_offset(g->dims, &x->shape, axes);
}
