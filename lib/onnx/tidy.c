// Drops what a model's outputs do not need.
#include "onnx/edit.h"
#include "onnx/internal.h"

// Keeps the items of a repeated field for which `condition` holds of `item`.
#define KEEP_IF(message, field, item, condition)                                                                       \
    do {                                                                                                               \
        size_t kept = 0;                                                                                               \
        for (size_t at = 0; at < (message)->n_##field; at++) {                                                         \
            __typeof__(*(message)->field) item = (message)->field[at];                                                 \
            if (condition) (message)->field[kept++] = item;                                                            \
        }                                                                                                              \
        (message)->n_##field = kept;                                                                                   \
    } while (0)

static void prune(OnnxGraph *graph, OnnxValues kept);

static void prune_subgraphs(const OnnxNode *node) {
    OnnxGraph *graph;
    for (size_t i = 0; (graph = onnx_subgraph(node, i)); i++) prune(graph, (OnnxValues){0});
}

static void prune(OnnxGraph *graph, OnnxValues kept) {
    Arena arena = {0};
    Map producers = onnx_producers(&arena, graph), weights = onnx_weights(&arena, graph), needed = {.arena = &arena};
    bool *live = NEW_ARRAY(&arena, bool, graph->n_node);
    OnnxNames pending = {0};
    for (size_t i = 0; i < graph->n_output; i++) LIST_PUSH(&arena, pending, graph->output[i]->name);
    LIST_EACH (info, kept) LIST_PUSH(&arena, pending, (*info)->name);
    while (pending.count) {
        const char *name = pending.items[--pending.count];
        map_put(&needed, name, name);
        OnnxNode **producer = map_get(&producers, name);
        if (!producer || live[producer - graph->node]) continue;
        live[producer - graph->node] = true;
        prune_subgraphs(*producer);
        OnnxNames reads = onnx_reads(&arena, *producer);
        LIST_EACH (read, reads) LIST_PUSH(&arena, pending, *read);
    }
    KEEP_IF(graph, node, node, node && live[at]);
    KEEP_IF(graph, initializer, tensor, map_get(&needed, tensor->name));
    KEEP_IF(graph, sparse_initializer, sparse, map_get(&needed, sparse->values->name));
    KEEP_IF(graph, input, info, map_get(&needed, info->name) || !map_get(&weights, info->name));
    KEEP_IF(graph, value_info, info, map_get(&needed, info->name));
    arena_free(&arena);
}

bool onnx_tidy(OnnxModel *model, Error *err) {
    prune(model->graph, onnx_defaults(&model->arena, model).open);
    return onnx_check(model, err);
}
