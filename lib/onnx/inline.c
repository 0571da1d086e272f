// Replaces calls to a model's local functions with their bodies.
#include "onnx/edit.h"
#include "onnx/internal.h"

#include <string.h>

typedef struct FunctionCall {
    OnnxModel *model;
    const OnnxNode *node;
    const OnnxFunction *function;
    Map renamed; // the body's tensor names, to the model's
    Map *opsets;
} FunctionCall;

typedef struct Inliner {
    OnnxModel *model;
    Map *opsets;
    bool keeps_calls;
    Error *err;
} Inliner;

static void rename_tensor(FunctionCall *call, char **name) {
    if (!**name) return;
    void **slot = map_slot(&call->renamed, *name, strlen(*name));
    if (!*slot) *slot = onnx_unique_name(call->model, "%s/%s", onnx_node_name(call->node), *name);
    *name = *slot;
}

static bool rename_value(void *info, void *call) {
    rename_tensor(call, &((OnnxValueInfo *)info)->name);
    return true;
}

static bool rename_weights(void *message, void *call) {
    OnnxGraph *graph = message;
    for (size_t i = 0; i < graph->n_initializer; i++) rename_tensor(call, &graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        rename_tensor(call, &graph->sparse_initializer[i]->values->name);
    return true;
}

static bool rename_node(void *message, void *context) {
    FunctionCall *call = context;
    OnnxNode *node = message;
    int64_t opset = onnx_opset_in(call->function->opset_import, call->function->n_opset_import, "");
    if (opset)
        *map_slot(call->opsets, (void *)&node, sizeof(void *)) = arena_copy(call->opsets->arena, &opset, sizeof opset);
    node->name = onnx_unique_name(call->model, "%s/%s", onnx_node_name(call->node), onnx_node_name(node));
    for (size_t i = 0; i < node->n_input; i++) rename_tensor(call, &node->input[i]);
    for (size_t i = 0; i < node->n_output; i++) rename_tensor(call, &node->output[i]);
    return true;
}

static const OnnxAttribute *argument(const FunctionCall *call, const char *name) {
    const OnnxAttribute *given = onnx_attribute(call->node, name);
    const OnnxNode defaults = {.attribute = call->function->attribute_proto,
                               .n_attribute = call->function->n_attribute_proto};
    return given ? given : onnx_attribute(&defaults, name);
}

static bool bind_attributes(void *message, void *context) {
    const FunctionCall *call = context;
    OnnxNode *node = message;
    size_t kept = 0;
    for (size_t i = 0; i < node->n_attribute; i++) {
        OnnxAttribute *attribute = node->attribute[i];
        if (*attribute->ref_attr_name) {
            const OnnxAttribute *value = argument(call, attribute->ref_attr_name);
            if (!value) continue;
            if (value->g || value->n_graphs) return false;
            attribute = onnx_clone(&call->model->arena, value);
            attribute->name = node->attribute[i]->name;
        }
        node->attribute[kept++] = attribute;
    }
    node->n_attribute = kept;
    return true;
}

// Appends the body to the graph, where its own calls are met in turn.
static bool expand(FunctionCall *call, OnnxGraph *graph, Error *err) {
    const OnnxFunction *function = call->function;
    const OnnxNode *node = call->node;
    for (size_t i = 0; i < function->n_input; i++)
        map_put(&call->renamed, function->input[i], i < node->n_input ? node->input[i] : "");
    for (size_t i = 0; i < MIN(function->n_output, node->n_output); i++) {
        const char *known = map_get(&call->renamed, function->output[i]);
        if (!*node->output[i]) continue;
        if (known)
            onnx_add_node(call->model, graph, "Identity", NAMES(known), "passed")->output[0] = node->output[i];
        else
            map_put(&call->renamed, function->output[i], node->output[i]);
    }
    for (size_t i = 0; i < function->n_node; i++) {
        OnnxNode *copy = onnx_clone(&call->model->arena, function->node[i]);
        onnx_visit(copy, &onnx__node_proto__descriptor, rename_node, call);
        onnx_visit(copy, &onnx__graph_proto__descriptor, rename_weights, call);
        onnx_visit(copy, &onnx__value_info_proto__descriptor, rename_value, call);
        if (!onnx_visit(copy, &onnx__node_proto__descriptor, bind_attributes, call))
            return error_set(err, "node \"%s\": a function that is given a graph cannot be inlined",
                             onnx_node_name(node));
        ONNX_APPEND(call->model, graph, node, copy);
    }
    return true;
}

static bool inline_graph(void *message, void *context) {
    Inliner *inliner = context;
    OnnxGraph *graph = message;
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_node; i++) {
        Arena arena = {0};
        FunctionCall call = {inliner->model,
                             graph->node[i],
                             onnx_function(inliner->model, graph->node[i]),
                             {.arena = &arena},
                             inliner->opsets};
        LIST_EACH (name, inliner->model->whole_calls) {
            if (!call.function || strcmp(*name, call.function->name) != 0) continue;
            call.function = NULL;
            inliner->keeps_calls = true;
        }
        if (!call.function) graph->node[kept++] = graph->node[i];
        bool expanded = !call.function || expand(&call, graph, inliner->err);
        arena_free(&arena);
        if (!expanded) return false;
    }
    graph->n_node = kept;
    return true;
}

bool onnx_inline_functions(OnnxModel *model, Map *opsets, Error *err) {
    Onnx__ModelProto *proto = model->proto;
    if (!proto->n_functions) return true;
    for (size_t i = 0; i < proto->n_functions; i++) {
        const OnnxFunction *function = proto->functions[i];
        for (size_t k = 0; k < function->n_opset_import; k++)
            if (!onnx_opset(model, function->opset_import[k]->domain))
                ONNX_APPEND(model, proto, opset_import, function->opset_import[k]);
    }
    Inliner inliner = {model, opsets, false, err};
    if (!onnx_visit(model->graph, &onnx__graph_proto__descriptor, inline_graph, &inliner)) return false;
    if (!inliner.keeps_calls) proto->n_functions = 0;
    return onnx_check(model, err);
}
