// Lowers a whole model: checks that every node is supported, then walks them from the inputs to the outputs.
#include "lower/lower.h"
#include "lower/ports.h"
#include "lower/walk.h"

static const ShapeRanges any_shapes;

typedef struct Lowering {
    Walk walk;
    const ShapeRanges *ranges;
} Lowering;

static void refuse_unsupported(Graph *g, const OnnxModel *model) {
    enum { MOST_LISTED = 20 };
    UnsupportedNodes nodes = lower_unsupported(&g->arena, model);
    if (!nodes.count) return;
    Text list = {.arena = &g->arena};
    for (int i = 0; i < MIN(nodes.count, MOST_LISTED); i++)
        text_printf(&list, "\n  node \"%s\": %s", onnx_node_name(nodes.items[i].node), nodes.items[i].reason);
    error_set(g->err, "%d %s not supported:%s", nodes.count, nodes.count == 1 ? "node is" : "nodes are", list.chars);
    error_hint(g->err, "onnx-info lists them all, and onnx-split --from and --to cut a model around them");
    graph_raise(g);
}

static void lower_graph(Graph *g, void *context) {
    Lowering *lowering = context;
    Walk *w = &lowering->walk;
    const OnnxGraph *graph = w->model->graph;
    refuse_unsupported(g, w->model);
    Items results = run_frames(w, graph_frame(w, NULL, graph, add_inputs(g, graph, lowering->ranges)));
    g->origin = NULL;
    add_outputs(g, graph, results);
    LIST_EACH (tensor, w->exposed) map_put(&g->named, tensor->name, tensor->value);
}

static Graph *lower_whole(const OnnxModel *model, const ShapeRanges *ranges, Map *own, Error *err) {
    Graph *g = graph_new();
    if (own) *own = (Map){.arena = &g->arena};
    Lowering lowering = {.walk = {.g = g, .model = model, .own = own}, .ranges = ranges};
    if (graph_try(g, lower_graph, &lowering, err)) return g;
    add_node_context(&lowering.walk, err);
    graph_free(g);
    return NULL;
}

Graph *lower_model(const OnnxModel *model, const ShapeRanges *ranges, Error *err) {
    return lower_whole(model, ranges ? ranges : &any_shapes, NULL, err);
}

Graph *lower_with_branches(const OnnxModel *model, Map *own, Error *err) {
    return lower_whole(model, &any_shapes, own, err);
}

bool lower_rehearse(const OnnxModel *model, const char **culprit, Error *err) {
    Graph *g = graph_new();
    Lowering lowering = {.walk = {.g = g, .model = model}, .ranges = &any_shapes};
    bool lowers = graph_try(g, lower_graph, &lowering, err);
    *culprit = g->origin;
    graph_free(g);
    return lowers;
}
