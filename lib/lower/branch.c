// If. A known condition picks its branch now. A branch that cannot be lowered becomes a check that it is not taken.
// Branches whose results differ in rank are each continued with the rest of the enclosing graph.
#include "lower/families.h"
#include "lower/repeat.h"
#include "lower/sequence.h"
#include "lower/walk.h"

typedef struct Arm {
    Walk *walk;
    const Node *node;
    Assumption assumption;
    bool continued; // with the rest of the enclosing graph
    Block *block;
    Items results;
    ExposedTensors exposed;
    bool lowered, ranks_differ;
    Error *failure;
} Arm;

static Frame *arm_frame(const Node *n, bool holds, Frame *caller, Scope *scope) {
    Frame *frame = graph_frame(n->walk, scope, attr_graph(n, holds ? "then_branch" : "else_branch"), (Items){0});
    frame->caller = caller;
    frame->call = n->proto;
    return frame;
}

static void lower_arm(Graph *g, void *context) {
    Arm *arm = context;
    Walk *w = arm->walk;
    Frame *rest = arm->continued ? copy_frames(w, w->frame) : NULL;
    arm->block = block_open(g);
    w->assumed = &arm->assumption;
    w->exposed = (ExposedTensors){0};
    arm->results = run_frames(w, arm_frame(arm->node, arm->assumption.holds, rest, (rest ? rest : w->frame)->scope));
}

static Arm *try_arm(const Node *n, Dim condition, bool holds, bool continued) {
    Graph *g = n->g;
    Walk *w = n->walk, before = *w;
    const char *origin = g->origin;
    Block *outer = g->block;
    Arm *arm = NEW(&g->arena, Arm);
    *arm = (Arm){w, n, {w->assumed, condition, holds}, continued, .failure = NEW(&g->arena, Error)};
    arm->lowered = graph_try(g, lower_arm, arm, arm->failure);
    arm->exposed = w->exposed;
    arm->ranks_differ = !arm->lowered && w->ranks_differ;
    if (!arm->lowered) add_node_context(w, arm->failure);
    before.lowered = w->lowered;
    *w = before;
    g->origin = origin;
    g->block = outer;
    if (w->lowered > MAX_LOWERED_NODES) graph_fail(g, "%s", arm->failure->message);
    return arm;
}

static bool items_alike(Item a, Item b) {
    if (a.tensor || b.tensor) return a.tensor && b.tensor && a.tensor->shape.rank == b.tensor->shape.rank;
    if (!a.sequence || !b.sequence) return a.sequence == b.sequence;
    int first = element_rank(a.sequence), second = element_rank(b.sequence);
    return first == second || first < 0 || second < 0;
}

static bool arms_alike(Arm *const *arms) {
    if (arms[0]->results.count != arms[1]->results.count) return false;
    for (int i = 0; i < arms[0]->results.count; i++)
        if (!items_alike(arms[0]->results.items[i], arms[1]->results.items[i])) return false;
    return true;
}

static void close_arm(Graph *g, Arm *const *arms, int side, ExposedPairs exposed) {
    const Arm *arm = arms[side], *other = arms[!side];
    Values results = {0};
    g->block = arm->block;
    for (int i = 0; i < arm->results.count; i++) push_item(g, &results, arm->results.items[i], other->results.items[i]);
    LIST_EACH (pair, exposed) LIST_PUSH(&g->arena, results, pair->values[side]);
    block_close(g, arm->block, results.items, results.count);
}

static Items join_arms(Graph *g, Dim condition, Arm *const *arms) {
    ExposedTensors *outer = &arms[0]->walk->exposed;
    ExposedPairs exposed = pair_exposed(g, (Block *[]){arms[0]->block, arms[1]->block},
                                        (const ExposedTensors *[]){&arms[0]->exposed, &arms[1]->exposed}, outer);
    close_arm(g, arms, 0, exposed);
    close_arm(g, arms, 1, exposed);
    Value *control = branch(g, condition, arms[0]->block, arms[1]->block);
    Values results = {0};
    for (int i = 0; i < arms[0]->block->results.count; i++) LIST_PUSH(&g->arena, results, result(g, control, i));
    for (int i = 0; i < exposed.count; i++)
        LIST_PUSH(&g->arena, *outer,
                  (Exposed){exposed.items[i].name, results.items[results.count - exposed.count + i]});
    return items_like(g, arms[0]->results, results.items);
}

// At the end of the model, an arm that gives every output, in its declared rank, wins over one that does not.
static void hold_to_declared_ranks(const Node *n, Arm *arm) {
    const Frame *outermost = n->walk->frame;
    while (outermost->caller) outermost = outermost->caller;
    if (outermost->graph != n->walk->model->graph) return;
    for (int i = 0; i < arm->results.count; i++) {
        const OnnxValueInfo *output = outermost->graph->output[i];
        const OnnxShape *declared = onnx_declared_shape(output);
        const Value *x = arm->results.items[i].tensor;
        if (!x && !arm->results.items[i].sequence)
            arm->lowered = error_set(arm->failure, "output \"%s\" would be an empty optional", output->name);
        if (declared && x && (size_t)x->shape.rank != declared->n_dim)
            arm->lowered = error_set(arm->failure, "output \"%s\" would have %d axes, and is declared with %zu",
                                     output->name, x->shape.rank, declared->n_dim);
    }
}

static void enter_arm(const Node *n, bool holds) {
    n->walk->frame = arm_frame(n, holds, n->walk->frame, n->walk->frame->scope);
}

static void enter_only_arm(const Node *n, Dim condition, Arm *const *arms) {
    bool holds = arms[0]->lowered;
    if (!holds && !arms[1]->lowered) graph_fail(n->g, "%s", arms[0]->failure->message);
    require(n->g, dim_equal(condition, dim(n->g, holds)), "its %s branch is taken, and cannot run: %s",
            holds ? "else" : "then", arms[holds]->failure->message);
    enter_arm(n, holds);
}

static bool needs_continuing(Arm *const *arms) {
    return arms[0]->ranks_differ || arms[1]->ranks_differ ||
           (arms[0]->lowered && arms[1]->lowered && !arms_alike(arms));
}

static void lower_both_continued(Graph *g, Node *n, Dim condition) {
    Arm *arms[] = {try_arm(n, condition, true, true), try_arm(n, condition, false, true)};
    for (int i = 0; i < 2 && needs_continuing(arms); i++) hold_to_declared_ranks(n, arms[i]);
    if (needs_continuing(arms)) {
        n->walk->ranks_differ = true;
        error_set(g->err, "the rank or kind of an output depends on which branch is taken");
        error_hint(g->err, "fix the sizes that decide it, with equal --min-shapes and --max-shapes");
        graph_raise(g);
    }
    if (!arms[0]->lowered || !arms[1]->lowered) {
        enter_only_arm(n, condition, arms);
        return;
    }
    n->walk->results = join_arms(g, condition, arms);
    n->walk->frame = NULL;
}

static Value *lower_if(Graph *g, Node *n) {
    Dim condition = read_flag(g, input(n, 0));
    for (const Assumption *known = n->walk->assumed; known; known = known->outer)
        if (known->condition == condition) condition = dim(g, known->holds);
    if (dim_is_constant(condition)) {
        enter_arm(n, condition->value);
        return NULL;
    }
    Arm *arms[] = {try_arm(n, condition, true, false), try_arm(n, condition, false, false)};
    if (needs_continuing(arms))
        lower_both_continued(g, n, condition);
    else if (arms[0]->lowered && arms[1]->lowered)
        n->outputs = join_arms(g, condition, arms);
    else
        enter_only_arm(n, condition, arms);
    return NULL;
}

const Operator branch_operators[] = {
    OPERATOR("If", lower_if, .note = "a model's outputs must have the same ranks whichever branch is taken"),
    {0},
};
