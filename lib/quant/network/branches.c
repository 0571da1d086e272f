// Lists and renames what is in the branches of If, and in the bodies of loops.
#include "quant/network/branches.h"

#include <string.h>

bool is_loop(const OnnxNode *node) { return onnx_is(node, "Loop") || onnx_is(node, "Scan"); }

OnnxGraph *branch_of(const OnnxNode *node, size_t at) {
    return onnx_is(node, "If") || is_loop(node) ? onnx_subgraph(node, at) : NULL;
}

bool branch_was_lowered(const OnnxGraph *graph, const Map *lowered) {
    for (size_t i = 0; lowered && i < graph->n_node; i++)
        if (graph->node[i]->n_output && map_get(lowered, graph->node[i]->output[0])) return true;
    return !lowered;
}

static void list_nodes(Arena *arena, OnnxGraph *graph, const Map *lowered, bool is_in_loop, PlacedNodes *nodes) {
    for (size_t i = 0; i < graph->n_node; i++) {
        OnnxGraph *branch;
        for (size_t at = 0; (branch = branch_of(graph->node[i], at)); at++)
            if (branch_was_lowered(branch, lowered))
                list_nodes(arena, branch, lowered, is_in_loop || is_loop(graph->node[i]), nodes);
        LIST_PUSH(arena, *nodes, (PlacedNode){graph->node[i], graph, is_in_loop});
    }
}

PlacedNodes branch_nodes(Arena *arena, OnnxGraph *graph, const Map *lowered) {
    PlacedNodes nodes = {0};
    list_nodes(arena, graph, lowered, false, &nodes);
    return nodes;
}

typedef struct Separator {
    OnnxModel *model;
    Arena arena;
    Map tensors, nodes; // the names that are taken
} Separator;

static void rename_in(const Map *renamed, char **name) {
    char *new_name = map_get(renamed, *name);
    if (new_name) *name = new_name;
}

static bool rename_node(void *message, void *renamed) {
    OnnxNode *node = message;
    for (size_t i = 0; i < node->n_input; i++) rename_in(renamed, &node->input[i]);
    for (size_t i = 0; i < node->n_output; i++) rename_in(renamed, &node->output[i]);
    return true;
}

static bool rename_value(void *info, void *renamed) {
    rename_in(renamed, &((OnnxValueInfo *)info)->name);
    return true;
}

static bool rename_tensor(void *tensor, void *renamed) {
    rename_in(renamed, &((OnnxTensor *)tensor)->name);
    return true;
}

static void define(Separator *separator, Map *renamed, const char *name) {
    if (!*name) return;
    if (renamed && map_get(&separator->tensors, name))
        map_put(renamed, name, onnx_unique_name(separator->model, "%s", name));
    map_put(&separator->tensors, name, name);
}

// A name that a graph defines stands for that tensor all through it, so every mention there is renamed.
static void separate(Separator *separator, OnnxGraph *graph, bool is_branch) {
    Map own = {.arena = &separator->arena}, *renamed = is_branch ? &own : NULL;
    for (size_t i = 0; i < graph->n_input; i++) define(separator, renamed, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++) define(separator, renamed, graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        define(separator, renamed, graph->sparse_initializer[i]->values->name);
    for (size_t i = 0; i < graph->n_node; i++) {
        OnnxNode *node = graph->node[i];
        for (size_t k = 0; k < node->n_output; k++) define(separator, renamed, node->output[k]);
        if (is_branch && *node->name && map_get(&separator->nodes, node->name))
            node->name = onnx_unique_name(separator->model, "%s", node->name);
        map_put(&separator->nodes, node->name, node);
    }
    if (is_branch) {
        onnx_visit(graph, &onnx__node_proto__descriptor, rename_node, renamed);
        onnx_visit(graph, &onnx__value_info_proto__descriptor, rename_value, renamed);
        onnx_visit(graph, &onnx__tensor_proto__descriptor, rename_tensor, renamed);
    }
    OnnxGraph *branch;
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t at = 0; (branch = branch_of(graph->node[i], at)); at++) separate(separator, branch, true);
}

void separate_branch_names(OnnxModel *model) {
    Separator separator = {.model = model};
    separator.tensors.arena = separator.nodes.arena = &separator.arena;
    separate(&separator, model->graph, false);
    arena_free(&separator.arena);
}
