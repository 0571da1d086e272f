// Moves work that only leads to an output, such as a tensor's statistics, to just after what it reads, which can then
// be freed.
#include "schedule/scheduler.h"

#include <stdlib.h>

typedef struct Turn {
    int after; // the id of the value whose turn it shares
    Value *value;
} Turn;

static int by_turn(const void *a, const void *b) {
    const Turn *left = a, *right = b;
    return left->after != right->after ? left->after - right->after : left->value->id - right->value->id;
}

void hasten_side_outputs(Graph *g, Values *values) {
    bool *on_main_path = NEW_ARRAY(&g->arena, bool, g->value_count);
    for (int at = values->count - 1; at >= 0; at--) {
        const Value *x = values->items[at];
        on_main_path[x->id] |= op_takes_epilogue(x->op) || op_is_host_step(x->op) || x->op == OP_INPUT;
        for (int i = 0; i < x->input_count && on_main_path[x->id]; i++)
            if (x->inputs[i]) on_main_path[x->inputs[i]->id] = true;
    }
    int *after = NEW_ARRAY(&g->arena, int, g->value_count), last_step = 0;
    Turn *turns = NEW_ARRAY(&g->arena, Turn, values->count);
    for (int at = 0; at < values->count; at++) {
        Value *x = values->items[at];
        if (op_is_host_step(x->op) && x->op != OP_CHECK) last_step = x->id; // later values may need its symbols
        after[x->id] = on_main_path[x->id] ? x->id : last_step;
        for (int i = 0; i < x->input_count; i++)
            if (x->inputs[i]) after[x->id] = MAX(after[x->id], after[x->inputs[i]->id]);
        turns[at] = (Turn){after[x->id], x};
    }
    qsort(turns, values->count, sizeof *turns, by_turn);
    for (int at = 0; at < values->count; at++) values->items[at] = turns[at].value;
}
