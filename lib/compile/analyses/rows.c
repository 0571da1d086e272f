// Proves that rows are independent, by working back from the outputs.
//
// Each output must hold the rows along its first axis. For that to be so of a value, its operands must hold them along
// some axis too, or be shared by all rows; and so on, until the inputs and constants say yes or no. A loop's claims
// lead back to themselves, which is induction over its passes.
#include "compile/analyses/rows.h"

typedef struct Proof {
    Arena arena;
    Graph *g;
    Batch *batch;
    Map made, loops;     // the claims so far; and the loop of each body
    RowClaims open;      // those yet to be checked
    bool *by_rows;       // for each input
    RowMap *map;         // when the layouts are wanted
    const Value *reader; // whose claim is being checked
} Proof;

static const RowLayout shared = {.axis = SHARED};

static void **claim_slot(Proof *proof, const Value *value, RowLayout layout) {
    const intptr_t key[] = {(intptr_t)value, layout.axis, (intptr_t)layout.inner};
    return map_slot(&proof->made, key, sizeof key);
}

static bool is_claimed(Proof *proof, const Value *value, RowLayout layout) { return *claim_slot(proof, value, layout); }

static void note_layout(Proof *proof, const Value *value, RowLayout layout) {
    layout.inner = batch_size_in(proof->g->dims, layout.inner);
    const Value *keys[][2] = {{NULL, value}, {proof->reader, value}};
    for (int i = 0; i < COUNT_OF(keys); i++)
        *map_slot(&proof->map->layouts, keys[i], sizeof keys[i]) = arena_copy(&proof->g->arena, &layout, sizeof layout);
}

static void claim(Proof *proof, const Value *value, RowLayout layout) {
    if (value && proof->map && layout.axis != SHARED) note_layout(proof, value, layout);
    if (!value || (value->constant && layout.axis == SHARED) || is_claimed(proof, value, layout)) return;
    *claim_slot(proof, value, layout) = proof;
    LIST_PUSH(&proof->arena, proof->open, (RowClaim){value, layout});
}

static RowLayout along(RowLayout layout, int axis) {
    return layout.axis == SHARED ? shared : (RowLayout){axis, layout.inner};
}

static bool claim_operands(Proof *proof, const Value *x, RowLayout layout) {
    for (int i = 0; i < x->input_count; i++) claim(proof, x->inputs[i], layout);
    return true;
}

static void claim_carried(Proof *proof, const Value *loop, int number, RowLayout layout) {
    claim(proof, loop->inputs[number], layout);
    claim(proof, loop->control->blocks[0]->results.items[number], layout);
}

static bool check_input(Proof *proof, const Value *x, RowLayout layout) {
    int number = 0;
    while (x->block->parameters.items[number] != x) number++;
    if (x->block->parent) {
        claim_carried(proof, map_find(&proof->loops, &x->block, sizeof(Block *)), number, layout);
        return true;
    }
    if (layout.axis != SHARED)
        return layout.axis == 0 && batch_counts_rows(proof->batch, x->shape.dims[0]) && !is_claimed(proof, x, shared);
    proof->by_rows[number] = false; // it is only by chance as long as a fixed batch
    return !is_claimed(proof, x, batch_first_axis(proof->batch));
}

static bool check_view(Proof *proof, const Value *x, RowLayout layout) {
    RowClaims claims = {0};
    if (!batch_follow(proof->batch, x, layout, &claims)) return false;
    LIST_EACH (each, claims) claim(proof, each->value, each->layout);
    if (proof->map && x->op == OP_GATHER) claim(proof, x->inputs[1], layout); // though they may count the rows
    return true;
}

static bool check_matmul(Proof *proof, const Value *x, RowLayout layout) {
    int m = x->shape.rank - 2, n = m + 1;
    claim(proof, x->inputs[0], layout.axis == n ? shared : layout);
    claim(proof, x->inputs[1], layout.axis == m ? shared : layout.axis == n ? along(layout, m) : layout);
    return true;
}

static bool check_conv(Proof *proof, const Value *x, RowLayout layout) {
    for (int axis = 0; axis < x->shape.rank - 2; axis++)
        if (!batch_ignores(proof->batch, x->attributes.conv.before[axis])) return false;
    claim(proof, x->inputs[0], layout);
    claim(proof, x->inputs[1], shared);
    return layout.axis <= 0;
}

static bool check_attention(Proof *proof, const Value *x, RowLayout layout) {
    enum { SEQUENCES, QUERIES, HEADS, WIDTH }; // the result's axes; in the operands, heads come before queries
    if (layout.axis == WIDTH || x->input_count > ATTENTION_COUNTS) return false;
    RowLayout operand = along(layout, layout.axis == SEQUENCES ? 0 : QUERIES + HEADS - layout.axis);
    for (int i = 0; i < x->input_count; i++) {
        bool is_of_keys = i == ATTENTION_K || i == ATTENTION_V;
        claim(proof, x->inputs[i], is_of_keys && layout.axis == QUERIES ? shared : operand);
    }
    return true;
}

static bool check_result(Proof *proof, const Value *x, RowLayout layout) {
    const Value *step = x->inputs[0];
    Block *const *blocks = step->control->blocks;
    int number = x->attributes.axis;
    if (step->op == OP_IF) {
        for (int i = 0; i < 2; i++) claim(proof, blocks[i]->results.items[number], layout);
    } else if (number < blocks[0]->parameters.count) {
        claim_carried(proof, step, number, layout);
    } else {
        if (layout.axis == 0) return false;
        claim(proof, blocks[0]->results.items[number], along(layout, layout.axis - 1));
    }
    return true;
}

static bool check(Proof *proof, const Value *x, RowLayout layout) {
    if (!batch_fits(proof->batch, &x->shape, layout)) return false;
    switch (x->op) {
    case OP_INPUT: return check_input(proof, x, layout);
    case OP_CONSTANT: return proof->map || batch_constant_repeats(proof->batch, x, layout);
    case OP_INDEX: return proof->map || batch_index_repeats(proof->batch, x, layout);
    case OP_VIEW:
    case OP_GATHER: return check_view(proof, x, layout);
    case OP_POINTWISE:
    case OP_CONCAT:
    case OP_REDUCE: return claim_operands(proof, x, layout); // a reduced axis is too short to have fitted
    case OP_SCAN:
    case OP_SORT:
    case OP_SCATTER: return layout.axis != 1 && claim_operands(proof, x, layout);
    case OP_HISTOGRAM: return layout.axis == SHARED && claim_operands(proof, x, layout);
    case OP_SUPPRESS:
        for (int i = 0; i < x->input_count; i++) claim(proof, x->inputs[i], i < 2 ? layout : shared);
        return layout.axis <= 0;
    case OP_MATMUL: return check_matmul(proof, x, layout);
    case OP_CONV: return check_conv(proof, x, layout);
    case OP_ATTENTION: return check_attention(proof, x, layout);
    case OP_RESULT: return check_result(proof, x, layout);
    default: return false;
    }
}

// A size that a branch or a loop decides is a symbol of its own, which must not stand for one that counts rows.
static bool hides_no_rows(Proof *proof, const Shape *declared, const Shape *actual) {
    for (int axis = 0; axis < actual->rank; axis++)
        if (batch_ignores(proof->batch, declared->dims[axis]) && !batch_ignores(proof->batch, actual->dims[axis]))
            return false;
    return true;
}

static bool check_control(Proof *proof, const Value *step) {
    const Control *control = step->control;
    if (step->op == OP_READ) return claim_operands(proof, step, shared);
    if (!batch_ignores(proof->batch, control->condition)) return false;
    if (step->op == OP_CHECK) return true;
    const Block *first = control->blocks[0];
    if (step->op == OP_LOOP) *map_slot(&proof->loops, &first, sizeof(Block *)) = (void *)step;
    for (int i = 0; i < (step->op == OP_IF ? first->results : first->parameters).count; i++) {
        const Value *other = step->op == OP_IF ? control->blocks[1]->results.items[i] : step->inputs[i];
        if (!hides_no_rows(proof, &control->result_shapes[i], &first->results.items[i]->shape) ||
            !hides_no_rows(proof, &control->result_shapes[i], &other->shape))
            return false;
    }
    return step->op == OP_IF || batch_ignores(proof->batch, control->trips);
}

// What the host decides, it decides for all rows at once. Returns the step that may not be so, or NULL.
static const Value *check_steps(Proof *proof, const Block *block) {
    LIST_EACH (step, block->steps) {
        const Value *failed = check_control(proof, *step) ? NULL : *step;
        for (int i = 0; i < 2 && !failed && (*step)->control->blocks[i]; i++)
            failed = check_steps(proof, (*step)->control->blocks[i]);
        if (failed) return failed;
    }
    return NULL;
}

// Returns the value at which the proof fails, or NULL.
static const Value *prove(Proof *proof) {
    const Block *top = proof->g->top;
    RowLayout first_axis = batch_first_axis(proof->batch);
    bool is_one_row = batch_fixed_rows(proof->batch) == 1;
    for (int i = 0; i < top->parameters.count; i++) {
        const Value *x = top->parameters.items[i];
        bool has_default = map_get(&proof->g->defaults, proof->g->input_names.items[i]);
        bool counts = !has_default && x->shape.rank && batch_counts_rows(proof->batch, x->shape.dims[0]);
        proof->by_rows[i] = counts;
        if (!is_one_row && !batch_fits(proof->batch, &x->shape, counts ? first_axis : shared)) return x;
    }
    LIST_EACH (output, top->results) {
        if (!(*output)->shape.rank || !batch_counts_rows(proof->batch, (*output)->shape.dims[0])) return *output;
        claim(proof, *output, first_axis);
    }
    if (is_one_row) return NULL;
    const Value *failed = check_steps(proof, top);
    while (!failed && proof->open.count) {
        RowClaim next = proof->open.items[--proof->open.count];
        proof->reader = next.value;
        if (!check(proof, next.value, next.layout)) failed = next.value;
    }
    return failed;
}

static Rows attempt(Graph *g, bool all_first_axes, RowMap *map) {
    int count = g->top->parameters.count;
    Proof proof = {.g = g, .by_rows = NEW_ARRAY(&g->arena, bool, count), .map = map};
    proof.made.arena = proof.loops.arena = &proof.arena;
    proof.batch = batch_of(&proof.arena, g, all_first_axes);
    const Value *failed = proof.batch ? prove(&proof) : NULL;
    if (map && proof.batch && !failed) map->rows = batch_fixed_rows(proof.batch);
    Rows rows = {.by_rows = proof.by_rows, .obstacle = failed ? failed->origin : NULL};
    for (int i = 0; i < count; i++) {
        rows.by_rows[i] &= !failed;
        rows.independent |= rows.by_rows[i];
    }
    arena_free(&proof.arena);
    return rows;
}

// Inputs often leave their first axes unnamed, so all are first taken for the batch. One may also be a table of any
// length that all rows read.
Rows find_rows(Graph *g) {
    Rows rows = attempt(g, true, NULL);
    if (rows.independent || g->top->parameters.count < 2) return rows;
    Rows other = attempt(g, false, NULL);
    return other.independent ? other : rows;
}

void mark_rows(Graph *g, InputSpecs *inputs) {
    Rows rows = find_rows(g);
    for (int i = 0; i < inputs->count; i++) inputs->items[i].by_rows = rows.by_rows[i];
}

RowMap map_rows(Graph *g) {
    RowMap map = {.layouts.arena = &g->arena};
    if (dim_is_constant(g->top->results.items[0]->shape.dims[0])) attempt(g, false, &map);
    return map;
}

RowLayout row_map_find(const RowMap *map, const Value *reader, const Value *value) {
    const Value *key[] = {reader, value};
    const RowLayout *layout = map_find(&map->layouts, key, sizeof key);
    return layout ? *layout : shared;
}
