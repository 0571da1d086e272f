// Finds the nodes that draw random numbers, and gives each a name of its own, which its numbers follow from.
#include "onnx/internal.h"

bool onnx_draws(const OnnxNode *node) {
    static const char *const always[] = {"RandomUniform",    "RandomUniformLike", "RandomNormal",
                                         "RandomNormalLike", "Bernoulli",         "Multinomial"};
    for (int i = 0; i < COUNT_OF(always); i++)
        if (onnx_is(node, always[i])) return true;
    return onnx_is(node, "Dropout") && onnx_input(node, 2);
}

static bool draws_nothing(void *node, void *context) {
    (void)context;
    return !onnx_draws(node);
}

bool onnx_holds_draws(const void *message) {
    return !onnx_visit(message, &onnx__node_proto__descriptor, draws_nothing, NULL);
}

typedef struct Namer {
    OnnxModel *model;
    Map taken, repeated;
} Namer;

static bool note_name(void *node, void *context) {
    Namer *namer = context;
    const char *name = onnx_node_name(node);
    map_put(map_get(&namer->taken, name) ? &namer->repeated : &namer->taken, name, node);
    return true;
}

// A call's name leads those of its function's nodes.
static bool give_name(void *message, void *context) {
    Namer *namer = context;
    OnnxNode *node = message;
    if (!onnx_draws(node) && !onnx_function(namer->model, node)) return true;
    const char *name = onnx_node_name(node);
    node->name = arena_printf(&namer->model->arena, "%s", name);
    for (int number = 1; map_get(&namer->repeated, name) && map_get(&namer->taken, node->name); number++)
        node->name = arena_printf(&namer->model->arena, "%s_%d", name, number);
    map_put(&namer->taken, node->name, node);
    return true;
}

void onnx_name_draws(OnnxModel *model) {
    if (!onnx_holds_draws(model->proto)) return;
    Arena arena = {0};
    Namer namer = {model, {.arena = &arena}, {.arena = &arena}};
    onnx_visit(model->proto, &onnx__node_proto__descriptor, note_name, &namer);
    onnx_visit(model->proto, &onnx__node_proto__descriptor, give_name, &namer);
    arena_free(&arena);
}
