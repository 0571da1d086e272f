// What a node is, holds and reads.
#include "onnx/model.h"

#include <string.h>

bool onnx_is(const OnnxNode *node, const char *op_type) { return !*node->domain && !strcmp(node->op_type, op_type); }

const char *onnx_input(const OnnxNode *node, size_t at) {
    return at < node->n_input && *node->input[at] ? node->input[at] : NULL;
}

const char *onnx_node_name(const OnnxNode *node) {
    if (*node->name) return node->name;
    for (size_t i = 0; i < node->n_output; i++)
        if (*node->output[i]) return node->output[i];
    return node->op_type;
}

OnnxAttribute *onnx_attribute(const OnnxNode *node, const char *name) {
    for (size_t i = 0; i < node->n_attribute; i++)
        if (!strcmp(node->attribute[i]->name, name)) return node->attribute[i];
    return NULL;
}

static const OnnxAttribute *typed(const OnnxNode *node, const char *name, OnnxAttributeType type) {
    const OnnxAttribute *attribute = onnx_attribute(node, name);
    return attribute && attribute->type == (int)type ? attribute : NULL;
}

int64_t onnx_int(const OnnxNode *node, const char *name, int64_t otherwise) {
    const OnnxAttribute *attribute = typed(node, name, ATTRIBUTE_INT);
    return attribute ? attribute->i : otherwise;
}

float onnx_float(const OnnxNode *node, const char *name, float otherwise) {
    const OnnxAttribute *real = typed(node, name, ATTRIBUTE_FLOAT), *integer = typed(node, name, ATTRIBUTE_INT);
    if (real) return real->f;
    return integer ? (float)integer->i : otherwise;
}

const char *onnx_string(const OnnxNode *node, const char *name, const char *otherwise) {
    const OnnxAttribute *attribute = typed(node, name, ATTRIBUTE_STRING);
    if (!attribute) return otherwise;
    return attribute->s.len ? (const char *)attribute->s.data : "";
}

const int64_t *onnx_ints(const OnnxNode *node, const char *name, size_t *count) {
    const OnnxAttribute *attribute = typed(node, name, ATTRIBUTE_INTS);
    *count = attribute ? attribute->n_ints : 0;
    return *count ? attribute->ints : NULL;
}

const float *onnx_floats(const OnnxNode *node, const char *name, size_t *count) {
    const OnnxAttribute *attribute = typed(node, name, ATTRIBUTE_FLOATS);
    *count = attribute ? attribute->n_floats : 0;
    return *count ? attribute->floats : NULL;
}

OnnxGraph *onnx_subgraph(const OnnxNode *node, size_t at) {
    for (size_t i = 0; i < node->n_attribute; i++) {
        const OnnxAttribute *attribute = node->attribute[i];
        if (attribute->g && at-- == 0) return attribute->g;
        if (at < attribute->n_graphs) return attribute->graphs[at];
        at -= attribute->n_graphs;
    }
    return NULL;
}

Map onnx_weights(Arena *arena, const OnnxGraph *graph) {
    Map weights = {.arena = arena};
    for (size_t i = 0; i < graph->n_initializer; i++)
        map_put(&weights, graph->initializer[i]->name, graph->initializer[i]);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        map_put(&weights, graph->sparse_initializer[i]->values->name, graph->sparse_initializer[i]->values);
    return weights;
}

Map onnx_producers(Arena *arena, const OnnxGraph *graph) {
    Map producers = {.arena = arena};
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t k = 0; k < graph->node[i]->n_output; k++)
            if (*graph->node[i]->output[k]) map_put(&producers, graph->node[i]->output[k], &graph->node[i]);
    return producers;
}

static void add_outer_reads(Arena *arena, const OnnxGraph *graph, OnnxNames *outer) {
    Arena scratch = {0};
    Map known = onnx_weights(&scratch, graph), producers = onnx_producers(&scratch, graph);
    for (size_t i = 0; i < graph->n_input; i++) map_put(&known, graph->input[i]->name, graph);
    OnnxNames read = {0};
    for (size_t i = 0; i < graph->n_node; i++) {
        OnnxNames by_node = onnx_reads(&scratch, graph->node[i]);
        LIST_EACH (name, by_node) LIST_PUSH(&scratch, read, *name);
    }
    for (size_t i = 0; i < graph->n_output; i++) LIST_PUSH(&scratch, read, graph->output[i]->name);
    LIST_EACH (name, read) {
        if (map_get(&known, *name) || map_get(&producers, *name)) continue;
        map_put(&known, *name, graph);
        LIST_PUSH(arena, *outer, *name);
    }
    arena_free(&scratch);
}

OnnxNames onnx_reads(Arena *arena, const OnnxNode *node) {
    OnnxNames names = {0};
    for (size_t i = 0; i < node->n_input; i++)
        if (*node->input[i]) LIST_PUSH(arena, names, node->input[i]);
    const OnnxGraph *graph;
    for (size_t i = 0; (graph = onnx_subgraph(node, i)); i++) add_outer_reads(arena, graph, &names);
    return names;
}

OnnxValues onnx_fed_inputs(Arena *arena, const OnnxGraph *graph) {
    Map weights = onnx_weights(arena, graph);
    OnnxValues inputs = {0};
    for (size_t i = 0; i < graph->n_input; i++)
        if (!map_get(&weights, graph->input[i]->name)) LIST_PUSH(arena, inputs, graph->input[i]);
    return inputs;
}

const OnnxShape *onnx_declared_shape(const OnnxValueInfo *info) {
    return info->type && info->type->tensor_type ? info->type->tensor_type->shape : NULL;
}
