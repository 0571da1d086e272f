// Extracts the subgraph between named tensors.
#include "split/split.h"

#include "base/words.h"
#include "lower/lower.h"

#include <string.h>

typedef struct Cutter {
    Arena arena;
    OnnxModel *part;
    Graph *types;
    Map edges, declared; // OnnxValueInfos: of the model's inputs and outputs, and of its other tensors
    Map sizes;           // Dims, by the names given to them
} Cutter;

OnnxNames value_names(Arena *arena, OnnxValueInfo *const *infos, size_t count) {
    OnnxNames names = {0};
    for (size_t i = 0; i < count; i++) LIST_PUSH(arena, names, infos[i]->name);
    return names;
}

OnnxNames input_names(Arena *arena, const OnnxModel *model) {
    OnnxValues inputs = onnx_fed_inputs(arena, model->graph);
    return value_names(arena, inputs.items, inputs.count);
}

static void index_values(Map *map, OnnxValueInfo *const *infos, size_t count) {
    for (size_t i = 0; i < count; i++) map_put(map, infos[i]->name, infos[i]);
}

// Equal sizes get one name, and others never do.
static char *size_name(Cutter *cutter, Dim size) {
    const char *name = size->kind == DIM_SYMBOL ? dim_text(size) : NULL;
    Dim holder = name ? map_get(&cutter->sizes, name) : NULL;
    if (!name || (holder && holder != size)) name = arena_printf(&cutter->arena, "size_%d", size->id);
    map_put(&cutter->sizes, name, size);
    return arena_printf(&cutter->part->arena, "%s", name);
}

static OnnxValueInfo *describe_lowered(Cutter *cutter, const char *name, const Value *value) {
    const Shape *shape = &value->shape;
    int64_t dims[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        dims[axis] = dim_is_constant(shape->dims[axis]) ? shape->dims[axis]->value : -1;
    OnnxValueInfo *info = onnx_value_info(cutter->part, name, value->type, dims, shape->rank);
    for (int axis = 0; axis < shape->rank; axis++)
        if (dims[axis] < 0) onnx_declared_shape(info)->dim[axis]->dim_param = size_name(cutter, shape->dims[axis]);
    return info;
}

static OnnxValueInfo *describe(Cutter *cutter, const char *name) {
    const Value *value = cutter->types ? map_get(&cutter->types->named, name) : NULL;
    if (value) return describe_lowered(cutter, name, value);
    OnnxValueInfo *info = map_get(&cutter->edges, name);
    return info ? info : map_get(&cutter->declared, name);
}

// Whatever defined the tensor gives way to the input.
static void detach(OnnxModel *part, const Map *producers, const Map *weights, const char *name) {
    OnnxNode **producer = map_get(producers, name);
    for (size_t i = 0; producer && i < (*producer)->n_output; i++)
        if (!strcmp((*producer)->output[i], name)) (*producer)->output[i] = onnx_unique_name(part, "%s/unused", name);
    OnnxTensor *weight = map_get(weights, name);
    if (weight) weight->name = onnx_unique_name(part, "%s/unused", name);
}

static bool set_inputs(Cutter *cutter, OnnxNames names, Error *err) {
    OnnxGraph *graph = cutter->part->graph;
    Map producers = onnx_producers(&cutter->arena, graph), weights = onnx_weights(&cutter->arena, graph);
    Map listed = {.arena = &cutter->arena};
    OnnxValues own = {.items = graph->input, .count = (int)graph->n_input};
    graph->input = NULL;
    graph->n_input = 0;
    LIST_EACH (name, names) {
        if (map_get(&listed, *name)) continue;
        map_put(&listed, *name, *name);
        OnnxValueInfo *info = describe(cutter, *name);
        if (!info) return error_set(err, "\"%s\" cannot be an input: it is no tensor of a known type", *name);
        detach(cutter->part, &producers, &weights, *name);
        ONNX_APPEND(cutter->part, graph, input, info);
    }
    LIST_EACH (info, own)
        if (!map_get(&listed, (*info)->name)) ONNX_APPEND(cutter->part, graph, input, *info);
    return true;
}

static void set_outputs(Cutter *cutter, OnnxNames names) {
    OnnxGraph *graph = cutter->part->graph;
    graph->n_output = graph->n_value_info = 0;
    LIST_EACH (name, names) {
        OnnxValueInfo *info = describe(cutter, *name);
        if (!info) {
            info = onnx_value_info(cutter->part, *name, TYPE_NONE, NULL, 0);
            info->type = NULL;
        }
        ONNX_APPEND(cutter->part, graph, output, info);
    }
}

Map read_names(Arena *arena, const OnnxGraph *graph) {
    Map read = {.arena = arena};
    index_values(&read, graph->output, graph->n_output);
    for (size_t i = 0; i < graph->n_node; i++) {
        OnnxNames names = onnx_reads(arena, graph->node[i]);
        LIST_EACH (name, names) map_put(&read, *name, *name);
    }
    return read;
}

static void drop_unread_inputs(Cutter *cutter, OnnxNames wanted) {
    OnnxGraph *graph = cutter->part->graph;
    Map read = read_names(&cutter->arena, graph);
    LIST_EACH (name, wanted) map_put(&read, *name, *name);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_input; i++)
        if (map_get(&read, graph->input[i]->name)) graph->input[kept++] = graph->input[i];
    graph->n_input = kept;
}

OnnxModel *cut_model(const OnnxModel *model, Graph *types, OnnxNames inputs, OnnxNames outputs, Error *err) {
    Cutter cutter = {.part = onnx_copy(model), .types = types};
    cutter.edges.arena = cutter.declared.arena = cutter.sizes.arena = &cutter.arena;
    OnnxGraph *graph = cutter.part->graph;
    index_values(&cutter.edges, graph->output, graph->n_output);
    index_values(&cutter.edges, graph->input, graph->n_input);
    index_values(&cutter.declared, graph->value_info, graph->n_value_info);
    set_outputs(&cutter, outputs);
    bool cut = set_inputs(&cutter, inputs, err) && onnx_tidy(cutter.part, err);
    if (cut) drop_unread_inputs(&cutter, inputs);
    arena_free(&cutter.arena);
    if (cut) return cutter.part;
    onnx_close(cutter.part);
    return NULL;
}

// Lowers just the nodes that `names` need. The caller frees the graph, if there is one, and then closes *head.
static Graph *lower_head(const OnnxModel *model, OnnxNames names, OnnxModel **head, Error *err) {
    Arena arena = {0};
    onnx_close(*head);
    *head = cut_model(model, NULL, input_names(&arena, model), names, err);
    arena_free(&arena);
    return *head ? lower_model(*head, NULL, err) : NULL;
}

OnnxModel *cut_between(const OnnxModel *model, OnnxNames inputs, OnnxNames outputs, Error *err) {
    Arena arena = {0};
    OnnxNames edges = {0};
    LIST_EACH (name, inputs) LIST_PUSH(&arena, edges, *name);
    LIST_EACH (name, outputs) LIST_PUSH(&arena, edges, *name);
    OnnxModel *head = NULL;
    Graph *types = lower_head(model, edges, &head, err);
    if (!types && inputs.count) types = lower_head(model, inputs, &head, err);
    OnnxModel *cut = cut_model(model, types, inputs, outputs, err);
    graph_free(types);
    onnx_close(head);
    arena_free(&arena);
    return cut;
}

static OnnxNames all_tensor_names(Arena *arena, const OnnxModel *model) {
    const OnnxGraph *graph = model->graph;
    OnnxNames names = input_names(arena, model);
    for (size_t i = 0; i < graph->n_initializer; i++) LIST_PUSH(arena, names, graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t k = 0; k < graph->node[i]->n_output; k++)
            if (*graph->node[i]->output[k]) LIST_PUSH(arena, names, graph->node[i]->output[k]);
    return names;
}

static bool no_such_tensor(const OnnxModel *model, OnnxNames known, const char *name, Error *err) {
    error_set(err, "the model has no tensor \"%s\"", name);
    for (size_t i = 0; i < model->graph->n_node; i++) {
        const OnnxNode *node = model->graph->node[i];
        if (node->n_output && !strcmp(node->name, name))
            return error_hint(err, "that is a node; its output is \"%s\"", node->output[0]);
    }
    Nearest nearest = {.typed = name};
    LIST_EACH (candidate, known) nearest_offer(&nearest, *candidate);
    return nearest.best ? error_hint(err, "\"%s\"", nearest.best) : error_hint(err, "onnx-info --nodes lists them");
}

// The longest start of `list` that is a name and ends at a comma or at the end.
static const char *leading_name(const Map *known, const char *list) {
    for (size_t length = strlen(list); length > 0; length--) {
        const char *name = !list[length] || list[length] == ',' ? map_find(known, list, length) : NULL;
        if (name) return name;
    }
    return NULL;
}

bool tensor_names_parse(Arena *arena, const OnnxModel *model, Strings lists, OnnxNames *names, Error *err) {
    OnnxNames all = all_tensor_names(arena, model);
    Map known = {.arena = arena}, taken = {.arena = arena};
    LIST_EACH (name, all) map_put(&known, *name, *name);
    LIST_EACH (list, lists) {
        for (const char *rest = *list; *rest;) {
            const char *name = leading_name(&known, rest);
            if (!name && *rest == ' ') {
                rest++;
                continue;
            }
            if (!name)
                return no_such_tensor(model, all, arena_printf(arena, "%.*s", (int)strcspn(rest, ","), rest), err);
            if (!map_get(&taken, name)) LIST_PUSH(arena, *names, name);
            map_put(&taken, name, name);
            rest += strlen(name);
            rest += *rest == ',';
        }
    }
    return true;
}
