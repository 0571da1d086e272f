// Runs a table of rules over a graph.
#include "compile/pass.h"

enum { MOST_ROUNDS = 8 };

typedef struct Record {
    Value *rewritten;
    int uses;
    bool is_output;
} Record;

static Record *record(Pass *pass, const Value *x) {
    Compiler *compiler = pass->compiler;
    while (compiler->records.count <= x->id) LIST_PUSH(&pass->g->arena, compiler->records, (Record){0});
    return &compiler->records.items[x->id];
}

int use_count(Pass *pass, const Value *x) { return MAX(1, record(pass, value_base((Value *)x))->uses); }

bool is_output(Pass *pass, const Value *old) { return record(pass, old)->is_output; }

// A view or an index expression that only an inner block reads is not among its own block's values.
Value *rewritten(Pass *pass, const Value *old) {
    if (!old || old->constant) return (Value *)old;
    if (record(pass, old)->rewritten) return record(pass, old)->rewritten;
    if (old->op == OP_INDEX) return index_value(pass->g, old->shape, old->index[0]);
    return old->op == OP_VIEW ? view_like(pass->g, rewritten(pass, old->inputs[0]), old) : NULL;
}

void visit_values(Graph *g, const Block *block, void (*visit)(Value *x, void *context), void *context) {
    Values values = block_values(block, &g->arena);
    LIST_EACH (x, values) {
        for (int i = 0; i < 2 && (*x)->control && (*x)->control->blocks[i]; i++)
            visit_values(g, (*x)->control->blocks[i], visit, context);
        visit(*x, context);
    }
}

static void count_uses(Value *x, void *pass) {
    for (int i = 0; i < x->input_count && x->op != OP_VIEW; i++)
        if (x->inputs[i]) record(pass, value_base(x->inputs[i]))->uses++;
}

static void rebuild_block(Pass *pass, const Block *old, Block *block, const Rule *rules, int count);

static Value *rebuild_control(Pass *pass, const Value *old, Value **inputs, const Rule *rules, int count) {
    Graph *g = pass->g;
    Control control = *old->control;
    for (int i = 0; i < 2 && control.blocks[i]; i++) {
        control.blocks[i] = block_open(g);
        rebuild_block(pass, old->control->blocks[i], control.blocks[i], rules, count);
    }
    return control_add(g, old->op, &control, inputs);
}

// Going through the builders lets their identities apply to what the rules have changed.
static Value *rebuild(Pass *pass, const Value *old, const Rule *rules, int count) {
    Graph *g = pass->g;
    Value **inputs = NEW_ARRAY(&g->arena, Value *, old->input_count), copy = *old;
    for (int i = 0; i < old->input_count; i++) inputs[i] = rewritten(pass, old->inputs[i]);
    switch (old->op) {
    case OP_VIEW: return view_like(g, inputs[0], old);
    case OP_POINTWISE: return pointwise(g, old->attributes.scalar, old->type, inputs);
    case OP_CONCAT: return concat(g, inputs, old->input_count, old->attributes.axis);
    case OP_IF:
    case OP_LOOP: return rebuild_control(pass, old, inputs, rules, count);
    default: copy.inputs = inputs; return graph_add(g, &copy);
    }
}

static Value *apply_rules(Pass *pass, Value *x, const Rule *rules, int count) {
    for (int round = 0, i = 0; i < count && round < MOST_ROUNDS && !x->constant; i++) {
        Value *replacement = rules[i](pass, x);
        if (!replacement || replacement == x) continue;
        if (replacement->type != x->type || !shape_equal(&replacement->shape, &x->shape))
            graph_fail(pass->g, "internal fault: a rewrite changed the type or shape of a %s", op_name(x->op));
        x = replacement;
        round++;
        i = -1;
    }
    return x;
}

static void rebuild_block(Pass *pass, const Block *old, Block *block, const Rule *rules, int count) {
    Graph *g = pass->g;
    block->first_symbol = old->first_symbol;
    LIST_EACH (x, old->parameters) {
        Value *parameter = block_parameter(g, (*x)->type, (*x)->shape);
        record(pass, *x)->rewritten = parameter;
    }
    LIST_EACH (x, old->results) {
        record(pass, value_base(*x))->uses++;
        record(pass, *x)->is_output = true;
    }
    Values values = block_values(old, &g->arena);
    LIST_EACH (x, values) {
        g->origin = (*x)->origin;
        Value *same = (*x)->op == OP_INPUT ? rewritten(pass, *x) : rebuild(pass, *x, rules, count);
        pass->old = *x;
        Value *replacement = apply_rules(pass, same, rules, count);
        int uses = (*x)->op == OP_VIEW ? 0 : record(pass, *x)->uses;
        Record *heir = record(pass, value_base(replacement));
        heir->uses = MAX(heir->uses, uses);
        record(pass, *x)->rewritten = replacement;
    }
    Values results = {0};
    LIST_EACH (x, old->results) LIST_PUSH(&g->arena, results, rewritten(pass, *x));
    block_close(g, block, results.items, results.count);
}

// What was measured of a value holds for the one that stands for it now.
static void follow_peaks(Pass *pass) {
    Peaks followed = {0};
    LIST_EACH (peak, pass->compiler->peaks) {
        Value *heir = peak->value->constant ? NULL : record(pass, peak->value)->rewritten;
        if (heir) LIST_PUSH(&pass->g->arena, followed, (Peak){heir, peak->magnitude});
    }
    pass->compiler->peaks = followed;
}

void rewrite(Compiler *compiler, const Rule *rules, int count, void *state) {
    Graph *g = compiler->g;
    Pass pass = {.g = g, .compiler = compiler, .state = state};
    const Block *old = g->top;
    compiler->records.count = 0;
    visit_values(g, old, count_uses, &pass);
    g->block = NULL;
    g->top = block_open(g);
    rebuild_block(&pass, old, g->top, rules, count);
    g->block = g->top;
    g->origin = NULL;
    follow_peaks(&pass);
#ifndef NDEBUG
    graph_verify(g);
#endif
}

Dim stored_offset(Graph *g, Value *x) {
    Dim axes[MAX_RANK];
    shape_axes(&x->shape, axes);
    return shape_offset(g->dims, &value_base(x)->shape, x->op == OP_VIEW ? x->index : axes);
}

int free_operand(const Value *x) {
    int found = -1;
    for (int i = 0; x->op == OP_POINTWISE && i < x->input_count; i++) {
        if (is_fixed(x->inputs[i])) continue;
        if (found >= 0) return -1;
        found = i;
    }
    return found;
}
