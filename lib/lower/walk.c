// Lowers nodes in order, keeping a frame for each graph and function that is part way through.
#include "lower/walk.h"
#include "lower/plugin.h"

#include <string.h>

static Scope *new_scope(Walk *w, Scope *outer) {
    Scope *scope = NEW(&w->g->arena, Scope);
    if (outer) *scope = *outer;
    scope->outer = outer;
    scope->items = (Map){.arena = &w->g->arena};
    return scope;
}

static void bind_name(Walk *w, Scope *scope, const char *name, Item item) {
    if (!*name) return;
    map_put(&scope->items, name, arena_copy(&w->g->arena, &item, sizeof item));
    if (scope == w->top && item.tensor) map_put(&w->g->named, name, item.tensor);
    if (!scope->is_exposed || !item.tensor) return;
    map_put(w->own, name, item.tensor);
    LIST_PUSH(&w->g->arena, w->exposed, (Exposed){name, item.tensor});
}

static Item look_up(Walk *w, const Scope *scope, const char *name) {
    for (; *name && scope; scope = scope->outer) {
        const Item *item = map_get(&scope->items, name);
        if (item) return *item;
    }
    if (*name) graph_fail(w->g, "nothing defines \"%s\"", name);
    return (Item){0};
}

static Items look_up_all(Walk *w, const Scope *scope, char *const *names, size_t count) {
    Items items = {0};
    for (size_t i = 0; i < count; i++) LIST_PUSH(&w->g->arena, items, look_up(w, scope, names[i]));
    return items;
}

static void bind_outputs(Walk *w, Scope *scope, const OnnxNode *node, Items outputs) {
    if (node->n_output > (size_t)outputs.count)
        graph_fail(w->g, "%zu outputs are named, and it gives %d", node->n_output, outputs.count);
    for (size_t i = 0; i < node->n_output; i++) bind_name(w, scope, node->output[i], outputs.items[i]);
}

Frame *graph_frame(Walk *w, Scope *outer, const OnnxGraph *graph, Items arguments) {
    Graph *g = w->g;
    Frame *frame = NEW(&g->arena, Frame);
    *frame = (Frame){.scope = new_scope(w, outer), .graph = graph};
    if (!outer) w->top = frame->scope;
    frame->scope->is_exposed =
        w->own && (!outer || (outer->is_exposed && (onnx_is(w->node, "If") || w->node == w->exposed_loop)));
    w->lowered += NODES_A_SUBGRAPH + (int)graph->n_initializer;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const OnnxTensor *tensor = graph->initializer[i];
        bind_name(w, frame->scope, tensor->name, (Item){.tensor = tensor_constant(g, tensor)});
    }
    for (size_t i = 0; i < graph->n_sparse_initializer; i++) {
        const OnnxSparseTensor *tensor = graph->sparse_initializer[i];
        bind_name(w, frame->scope, tensor->values->name, (Item){.tensor = sparse_constant(g, tensor)});
    }
    OnnxValues fed = onnx_fed_inputs(&g->arena, graph);
    int defaults = outer ? 0 : (int)g->defaults.count;
    if (fed.count + defaults != arguments.count)
        graph_fail(g, "its graph takes %d inputs, and is given %d", fed.count, arguments.count);
    for (int i = 0; i < fed.count; i++) bind_name(w, frame->scope, fed.items[i]->name, arguments.items[i]);
    for (int i = 0; i < defaults; i++) {
        const char *name = g->input_names.items[g->input_names.count - defaults + i];
        bind_name(w, frame->scope, name, arguments.items[fed.count + i]);
    }
    return frame;
}

static Frame *function_frame(Walk *w, const OnnxFunction *function, const Node *n) {
    Frame *frame = NEW(&w->g->arena, Frame);
    *frame = (Frame){.caller = w->frame, .call = n->proto, .scope = new_scope(w, NULL)};
    frame->scope->function = function;
    frame->scope->call = n->proto;
    frame->scope->calling = w->frame->scope;
    for (size_t i = 0; i < function->n_input; i++)
        bind_name(w, frame->scope, function->input[i], input_item(n, (int)i));
    return frame;
}

Frame *copy_frames(Walk *w, const Frame *frame) {
    if (!frame) return NULL;
    Frame *copy = arena_copy(&w->g->arena, frame, sizeof *frame);
    copy->caller = copy_frames(w, frame->caller);
    copy->scope = new_scope(w, frame->scope);
    return copy;
}

static const OnnxAttribute *referred_attribute(const Scope *scope, const char *name) {
    const OnnxAttribute *given = onnx_attribute(scope->call, name);
    for (size_t i = 0; !given && i < scope->function->n_attribute_proto; i++)
        if (!strcmp(scope->function->attribute_proto[i]->name, name)) given = scope->function->attribute_proto[i];
    return given;
}

// A copy of a function's node, with the call's attributes in place of references to them.
static const OnnxNode *resolve_attributes(Arena *arena, const Scope *scope, const OnnxNode *node) {
    OnnxNode *copy = arena_copy(arena, node, sizeof *node);
    copy->attribute = NEW_ARRAY(arena, OnnxAttribute *, node->n_attribute);
    copy->n_attribute = 0;
    for (size_t i = 0; i < node->n_attribute; i++) {
        const OnnxAttribute *own = node->attribute[i];
        const OnnxAttribute *value = *own->ref_attr_name ? referred_attribute(scope, own->ref_attr_name) : own;
        if (!value) continue;
        OnnxAttribute *resolved = arena_copy(arena, value, sizeof *value);
        resolved->name = own->name;
        copy->attribute[copy->n_attribute++] = resolved;
    }
    return copy;
}

static Node prepare_node(Walk *w, const Scope *scope, const OnnxNode *proto) {
    Graph *g = w->g;
    const OnnxFunction *function = scope->function;
    int64_t opset = function ? onnx_opset_in(function->opset_import, function->n_opset_import, "") : 0;
    Node n = {.g = g, .walk = w, .opset = (int)(opset ? opset : onnx_opset(w->model, ""))};
    n.proto = function ? resolve_attributes(&g->arena, scope, proto) : proto;
    n.inputs = look_up_all(w, scope, proto->input, proto->n_input);
    n.outputs.count = (int)proto->n_output;
    n.outputs.items = NEW_ARRAY(&g->arena, Item, proto->n_output + 1);
    return n;
}

static void lower_node(Walk *w, const OnnxNode *proto) {
    Graph *g = w->g;
    Frame *frame = w->frame;
    w->node = proto;
    if (frame->graph == w->model->graph) g->origin = onnx_node_name(proto);
    if (++w->lowered > MAX_LOWERED_NODES)
        graph_fail(g, "the model's calls, loops and branches unfold to more than %d nodes", MAX_LOWERED_NODES);
    Node n = prepare_node(w, frame->scope, proto);
    const OnnxFunction *function = onnx_function(w->model, proto);
    if (function) {
        w->frame = function_frame(w, function, &n);
        return;
    }
    n.row = find_operator(proto->domain, proto->op_type);
    if (!n.row) graph_fail(g, "the operator is not supported");
    n.variant = n.row->variant;
    Value *first = n.row->lower(g, &n);
    if (first) set_output(&n, 0, first);
    if (w->frame == frame) bind_outputs(w, frame->scope, proto, n.outputs);
}

static void end_frame(Walk *w) {
    const Frame *frame = w->frame;
    const OnnxFunction *function = frame->scope->function;
    w->results = frame->graph ? (Items){0} : look_up_all(w, frame->scope, function->output, function->n_output);
    for (size_t i = 0; frame->graph && i < frame->graph->n_output; i++)
        LIST_PUSH(&w->g->arena, w->results, look_up(w, frame->scope, frame->graph->output[i]->name));
    w->frame = frame->caller;
    if (!w->frame) return;
    w->node = frame->call;
    if (!frame->graph && w->plugins) {
        Items inputs = look_up_all(w, frame->scope, function->input, function->n_input);
        w->results = apply_plugin(w->g, w->plugins, function, frame->call, inputs, w->results);
    }
    bind_outputs(w, w->frame->scope, frame->call, w->results);
}

Items run_frames(Walk *w, Frame *frame) {
    Frame *suspended = w->frame;
    const OnnxNode *node = w->node;
    for (w->frame = frame; (frame = w->frame);) {
        OnnxNode *const *nodes = frame->graph ? frame->graph->node : frame->scope->function->node;
        size_t count = frame->graph ? frame->graph->n_node : frame->scope->function->n_node;
        if (frame->next < count)
            lower_node(w, nodes[frame->next++]);
        else
            end_frame(w);
    }
    w->frame = suspended;
    w->node = node;
    return w->results;
}

Items run_subgraph(const Node *n, const OnnxGraph *graph, Items arguments) {
    return run_frames(n->walk, graph_frame(n->walk, n->walk->frame->scope, graph, arguments));
}

const OnnxGraph *attr_graph(const Node *n, const char *name) {
    const OnnxAttribute *attribute = onnx_attribute(n->proto, name);
    if (!attribute || !attribute->g) graph_fail(n->g, "the graph %s is missing", name);
    return attribute->g;
}

const char *inlined_name(const Node *n) {
    const char *name = onnx_node_name(n->proto);
    for (const Scope *scope = n->walk->frame->scope; scope->call; scope = scope->calling)
        name = arena_printf(&n->g->arena, "%s/%s", onnx_node_name(scope->call), name);
    return name;
}

void add_node_context(const Walk *w, Error *err) {
    if (w->node) error_context(err, "node \"%s\" (%s)", onnx_node_name(w->node), w->node->op_type);
    for (const Frame *frame = w->frame; frame; frame = frame->caller)
        if (!frame->graph)
            error_context(err, "node \"%s\", in the function %s", onnx_node_name(frame->call), frame->call->op_type);
}

Values all_tensors(Graph *g, Items items) {
    Values tensors = {0};
    LIST_EACH (item, items) {
        if (!item->tensor) graph_fail(g, "output %d of its body is not a tensor", tensors.count);
        LIST_PUSH(&g->arena, tensors, item->tensor);
    }
    return tensors;
}
