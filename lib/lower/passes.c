// Stacks the inputs of a loop's products with constant weights. Its other tensors are only named: a loop may be long.
#include "lower/passes.h"

#include "lower/walk.h"

typedef struct Exposure {
    const Node *node;
    void (*build)(Graph *g, Iteration *iteration);
    void *context;
    Map multiplied; // names
    Names stacked;  // of the last results
} Exposure;

static bool is_weighted(const OnnxNode *node) {
    return onnx_is(node, "MatMul") || onnx_is(node, "Gemm") || onnx_is(node, "Conv") || onnx_is(node, "ConvTranspose");
}

static bool is_no_product(void *node, void *context) {
    (void)context;
    return !is_weighted(node) && !onnx_is(node, "Einsum");
}

// The passes are joined along the first axis, so that one must not hold the channels.
static bool note_multiplied(void *message, void *context) {
    const OnnxNode *node = message;
    Exposure *exposure = context;
    if (!is_weighted(node) || node->n_input < 2 || onnx_int(node, "transA", 0)) return true;
    const Map *own = exposure->node->walk->own;
    const Value *x = map_get(own, node->input[0]), *weights = map_get(own, node->input[1]);
    if (x && !x->constant && x->shape.rank > 1 && x->shape.rank < MAX_RANK && weights && weights->constant)
        map_put(&exposure->multiplied, node->input[0], node);
    return true;
}

static void exposed_pass(Graph *g, Iteration *iteration) {
    Exposure *exposure = iteration->context;
    Walk *w = exposure->node->walk;
    const Walk before = *w;
    w->exposed = (ExposedTensors){0};
    w->exposed_loop = exposure->node->proto;
    iteration->context = exposure->context;
    exposure->build(g, iteration);
    exposure->multiplied = (Map){.arena = &g->arena};
    exposure->stacked = (Names){0};
    onnx_visit(attr_graph(exposure->node, "body"), &onnx__node_proto__descriptor, note_multiplied, exposure);
    LIST_EACH (tensor, w->exposed) {
        map_put(&g->named, tensor->name, map_get(w->own, tensor->name));
        if (!map_get(&exposure->multiplied, tensor->name) || sized_in_body(tensor->value, iteration->number)) continue;
        LIST_PUSH(&g->arena, iteration->stacked, tensor->value);
        LIST_PUSH(&g->arena, exposure->stacked, tensor->name);
    }
    w->exposed = before.exposed;
    w->exposed_loop = before.exposed_loop;
}

static Value *joined_passes(Graph *g, Value *stack) {
    Shape shape = {0};
    push_size(g, &shape, dim_mul(stack->shape.dims[0], stack->shape.dims[1]));
    for (int axis = 2; axis < stack->shape.rank; axis++) push_size(g, &shape, stack->shape.dims[axis]);
    return reshape(g, stack, shape);
}

// An exposed loop is never unrolled, or weights that are picked by the pass would seem constant.
Values repeat_body(const Node *n, Dim trips, Values initial, void (*build)(Graph *g, Iteration *iteration),
                   void *context) {
    Graph *g = n->g;
    Walk *w = n->walk;
    if (!w->exposes_loops || !w->frame->scope->is_exposed ||
        onnx_visit(attr_graph(n, "body"), &onnx__node_proto__descriptor, is_no_product, NULL))
        return repeat(g, trips, initial, build, context);
    Exposure exposure = {n, build, .context = context};
    Values results = repeat_rolled(g, trips, initial, exposed_pass, &exposure);
    results.count -= exposure.stacked.count;
    for (int i = 0; i < exposure.stacked.count; i++)
        LIST_PUSH(&g->arena, w->exposed,
                  (Exposed){exposure.stacked.items[i], joined_passes(g, results.items[results.count + i])});
    return results;
}
