// Lowers a fused node through the parts that unfuse.h takes it into.
#include "lower/families.h"
#include "lower/unfuse.h"
#include "lower/walk.h"

typedef struct Parts {
    Node *fused;
    OnnxModel *model; // holds them
} Parts;

static void lower_parts(Graph *g, void *context) {
    const Parts *parts = context;
    const OnnxNode *fused = parts->fused->proto;
    OnnxModel *model = parts->model;
    Value **inputs = NEW_ARRAY(&g->arena, Value *, fused->n_input);
    for (size_t i = 0; i < fused->n_input; i++) {
        inputs[i] = optional_input(parts->fused, (int)i);
        onnx_unique_name(model, "%s", fused->input[i]); // so that no part hides it
    }
    for (size_t i = 0; i < fused->n_output; i++)
        ONNX_APPEND(model, model->graph, output, onnx_value_info(model, fused->output[i], TYPE_NONE, NULL, 0));
    if (!unfuse_node(model, model->graph, model->graph->node[0], inputs, g->err)) graph_raise(g);
    parts->fused->outputs = run_subgraph(parts->fused, model->graph, (Items){0});
}

Value *lower_by_parts(Graph *g, Node *n) {
    OnnxGraph graph = ONNX__GRAPH_PROTO__INIT;
    Onnx__ModelProto proto = ONNX__MODEL_PROTO__INIT;
    graph.node = (OnnxNode *[]){(OnnxNode *)n->proto};
    graph.n_node = 1;
    proto.graph = &graph;
    Parts parts = {n, onnx_copy(&(OnnxModel){.proto = &proto})};
    const OnnxNode *named_in_errors = n->walk->node;
    bool is_lowered = graph_try(g, lower_parts, &parts, g->err);
    n->walk->node = named_in_errors;
    onnx_close(parts.model);
    if (!is_lowered) graph_raise(g);
    return NULL;
}
