// Checks a model's structure, and puts its nodes in topological order.
#include "onnx/internal.h"

#include "base/json.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ATTRIBUTES = 1024, MAX_SUBGRAPHS = 1024, MAX_IMPORTS = 4096 }; // each is searched from its start

// A node while it is being sorted.
typedef struct SortedNode {
    OnnxNode *node;
    OnnxNames reads;
    int followed; // how many of `reads`
    enum { WAITING, OPEN, PLACED } state;
    struct SortedNode *reader; // the one that opened it
} SortedNode;

typedef struct NameScope {
    const struct NameScope *outer;
    Map names; // to the Step that defines each, or to `given`
} NameScope;

// The size of a graph or function once its calls are expanded.
typedef struct Extent {
    int64_t nodes, fields; // the latter are the nodes' inputs, outputs and attributes
    int depth;
    bool started, finished;
} Extent;

typedef struct Checker {
    OnnxModel *model;
    Arena arena;
    const OnnxFunction *function; // the one being checked
    SortedNode given;             // stands for inputs and initializers
    Map extents;                  // by function
    Error *err;
} Checker;

static bool check_graph(Checker *checker, OnnxGraph *graph, const NameScope *outer);

static bool define(Checker *checker, NameScope *scope, const char *name, SortedNode *step) {
    if (!*name) return error_set(checker->err, "an input or initializer has no name");
    if (!text_is_utf8(name)) return error_set(checker->err, "the name of the tensor \"%s\" is not UTF-8", name);
    void **slot = map_slot(&scope->names, name, strlen(name));
    if (*slot) return error_set(checker->err, "the tensor \"%s\" is defined twice", name);
    *slot = step;
    return true;
}

static bool is_defined(const NameScope *scope, const char *name) {
    return scope && (map_get(&scope->names, name) || is_defined(scope->outer, name));
}

static bool check_output(Checker *checker, const NameScope *scope, const char *name) {
    return is_defined(scope, name) || error_set(checker->err, "nothing computes the output \"%s\"", name);
}

// Optimizers and plugins' exporters often forget the import, and ONNX Runtime does not ask for it. Only the default
// domain has operators whose meaning depends on it.
static bool import_domain(OnnxModel *model, char *domain) {
    Onnx__ModelProto *proto = model->proto;
    if (!*domain || proto->n_opset_import == MAX_IMPORTS) return false;
    OnnxOpset **imports = NEW_ARRAY(&model->arena, OnnxOpset *, proto->n_opset_import + 1);
    memcpy(imports, proto->opset_import, proto->n_opset_import * sizeof(OnnxOpset *));
    OnnxOpset *import = imports[proto->n_opset_import++] = NEW(&model->arena, OnnxOpset);
    onnx__operator_set_id_proto__init(import);
    import->domain = domain;
    import->version = import->has_version = 1;
    proto->opset_import = imports;
    return true;
}

static bool check_node(Checker *checker, const NameScope *scope, OnnxNode *node) {
    const OnnxFunction *function = checker->function;
    if (!*node->op_type) return error_set(checker->err, "it names no operator");
    if (!text_is_utf8(node->name)) return error_set(checker->err, "its name is not UTF-8");
    if (!onnx_opset(checker->model, node->domain) &&
        !(function && onnx_opset_in(function->opset_import, function->n_opset_import, node->domain)) &&
        !import_domain(checker->model, node->domain))
        return error_set(checker->err, "the model imports no opset for its domain \"%s\"", node->domain);
    for (size_t i = 0; i < node->n_input; i++)
        if (*node->input[i] && !is_defined(scope, node->input[i]))
            return error_set(checker->err, "nothing computes its input \"%s\"", node->input[i]);
    for (size_t i = 0; i < node->n_attribute; i++)
        if (*node->attribute[i]->ref_attr_name && !function)
            return error_set(checker->err, "the attribute \"%s\" refers to a function's, outside any function",
                             node->attribute[i]->name);
    if (node->n_attribute > MAX_ATTRIBUTES || onnx_subgraph(node, MAX_SUBGRAPHS))
        return error_set(checker->err, "more attributes or subgraphs than the limit of %d", MAX_ATTRIBUTES);
    OnnxGraph *graph;
    for (size_t i = 0; (graph = onnx_subgraph(node, i)); i++)
        if (!check_graph(checker, graph, scope)) return false;
    return true;
}

// Places `step` after all that it depends on: a depth-first search, without recursion as chains are long.
static bool place(Checker *checker, const NameScope *scope, SortedNode *step, OnnxNode ***next) {
    while (step && step->state != PLACED) {
        step->state = OPEN;
        if (step->followed == step->reads.count) {
            *(*next)++ = step->node;
            step->state = PLACED;
            step = step->reader;
            continue;
        }
        const char *name = step->reads.items[step->followed++];
        SortedNode *producer = map_get(&scope->names, name);
        if (!producer || producer->state == PLACED) continue;
        if (producer->state == OPEN)
            return error_set(checker->err, "node \"%s\": its input \"%s\" depends on its own output, in a cycle",
                             onnx_node_name(step->node), name);
        producer->reader = step;
        step = producer;
    }
    return true;
}

static bool check_nodes(Checker *checker, NameScope *scope, OnnxNode **nodes, size_t count) {
    SortedNode *steps = NEW_ARRAY(&checker->arena, SortedNode, count);
    for (size_t i = 0; i < count; i++) {
        steps[i].node = nodes[i];
        for (size_t k = 0; k < nodes[i]->n_output; k++)
            if (*nodes[i]->output[k] && !define(checker, scope, nodes[i]->output[k], &steps[i])) return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!check_node(checker, scope, nodes[i]))
            return error_context(checker->err, "node \"%s\"", onnx_node_name(nodes[i]));
        steps[i].reads = onnx_reads(&checker->arena, nodes[i]);
    }
    for (size_t i = 0; i < count; i++)
        if (!place(checker, scope, &steps[i], &nodes)) return false;
    return true;
}

// As in ONNX Runtime, the last initializer of a name counts, and a Constant node of that name comes after them all.
static void drop_repeated_initializers(Checker *checker, OnnxGraph *graph) {
    Map last = {.arena = &checker->arena};
    for (size_t i = 0; i < graph->n_initializer; i++)
        map_put(&last, graph->initializer[i]->name, &graph->initializer[i]);
    for (size_t i = 0; last.count && i < graph->n_node; i++)
        if (onnx_is(graph->node[i], "Constant") && graph->node[i]->n_output)
            map_put(&last, graph->node[i]->output[0], NULL);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (map_get(&last, graph->initializer[i]->name) == &graph->initializer[i])
            graph->initializer[kept++] = graph->initializer[i];
    graph->n_initializer = kept;
}

static bool check_graph(Checker *checker, OnnxGraph *graph, const NameScope *outer) {
    drop_repeated_initializers(checker, graph);
    NameScope scope = {outer, {.arena = &checker->arena}};
    SortedNode *given = &checker->given;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (!define(checker, &scope, graph->initializer[i]->name, given)) return false;
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        if (!define(checker, &scope, graph->sparse_initializer[i]->values->name, given)) return false;
    OnnxValues inputs = onnx_fed_inputs(&checker->arena, graph);
    LIST_EACH (input, inputs)
        if (!define(checker, &scope, (*input)->name, given)) return false;
    if (!check_nodes(checker, &scope, graph->node, graph->n_node)) return false;
    for (size_t i = 0; i < graph->n_output; i++)
        if (!check_output(checker, &scope, graph->output[i]->name)) return false;
    return true;
}

static bool check_function(Checker *checker, OnnxFunction *function) {
    NameScope scope = {NULL, {.arena = &checker->arena}};
    checker->function = function;
    if (function->n_opset_import > MAX_IMPORTS || function->n_attribute_proto > MAX_ATTRIBUTES)
        return error_set(checker->err, "more opsets than the limit of %d, or attributes than that of %d", MAX_IMPORTS,
                         MAX_ATTRIBUTES);
    for (size_t i = 0; i < function->n_input; i++)
        if (!define(checker, &scope, function->input[i], &checker->given)) return false;
    if (!check_nodes(checker, &scope, function->node, function->n_node)) return false;
    for (size_t i = 0; i < function->n_output; i++)
        if (!check_output(checker, &scope, function->output[i])) return false;
    for (size_t i = 0; i < function->n_attribute_proto; i++)
        if (function->attribute_proto[i]->g && !check_graph(checker, function->attribute_proto[i]->g, &scope))
            return false;
    return true;
}

static bool measure(Checker *checker, OnnxNode *const *nodes, size_t count, int depth, Extent *extent);

static bool measure_call(Checker *checker, const OnnxFunction *function, int depth, Extent *caller) {
    void **slot = map_slot(&checker->extents, (const void *)&function, sizeof(void *));
    Extent *extent = *slot = *slot ? *slot : NEW(&checker->arena, Extent);
    if (!extent->finished) {
        if (extent->started) return error_set(checker->err, "the function \"%s\" calls itself", function->name);
        extent->started = true;
        if (!measure(checker, function->node, function->n_node, depth, extent)) return false;
        extent->depth -= depth;
        extent->finished = true;
    }
    caller->nodes += extent->nodes;
    caller->fields += extent->fields;
    caller->depth = MAX(caller->depth, depth + extent->depth);
    return true;
}

static bool measure(Checker *checker, OnnxNode *const *nodes, size_t count, int depth, Extent *extent) {
    extent->depth = MAX(extent->depth, depth);
    for (size_t i = 0; i < count && extent->depth <= ONNX_MAX_NESTING; i++) {
        const OnnxFunction *function = onnx_function(checker->model, nodes[i]);
        if (function && !measure_call(checker, function, depth + 1, extent)) return false;
        const OnnxGraph *graph;
        for (size_t k = 0; (graph = onnx_subgraph(nodes[i], k)); k++)
            if (!measure(checker, graph->node, graph->n_node, depth + 1, extent)) return false;
        if (++extent->nodes > ONNX_MAX_NODES)
            return error_set(checker->err, "its functions expand to more nodes than the limit of %d", ONNX_MAX_NODES);
        extent->fields += (int64_t)(nodes[i]->n_input + nodes[i]->n_output + nodes[i]->n_attribute);
        if (extent->fields > ONNX_MAX_FIELDS)
            return error_set(checker->err, "its functions expand to more fields than the limit of %d", ONNX_MAX_FIELDS);
    }
    return extent->depth <= ONNX_MAX_NESTING ||
           error_set(checker->err, "graphs and functions nest deeper than the limit of %d", ONNX_MAX_NESTING);
}

static int compare_functions(const void *left, const void *right) {
    const OnnxFunction *a = *(OnnxFunction *const *)left, *b = *(OnnxFunction *const *)right;
    int order = strcmp(a->name, b->name);
    if (!order) order = strcmp(a->domain, b->domain);
    return order ? order : strcmp(a->overload, b->overload);
}

const OnnxFunction *onnx_function(const OnnxModel *model, const OnnxNode *call) {
    const Onnx__ModelProto *proto = model->proto;
    if (!proto->n_functions) return NULL;
    const OnnxFunction wanted = {.name = call->op_type, .domain = call->domain, .overload = call->overload};
    const OnnxFunction *key = &wanted;
    OnnxFunction **found = bsearch(&key, proto->functions, proto->n_functions, sizeof(void *), compare_functions);
    return found ? *found : NULL;
}

static bool check_model(Checker *checker) {
    Onnx__ModelProto *proto = checker->model->proto;
    if (proto->n_opset_import > MAX_IMPORTS)
        return error_set(checker->err, "more opsets than the limit of %d", MAX_IMPORTS);
    if (!check_graph(checker, proto->graph, NULL)) return false;
    if (proto->n_functions) qsort(proto->functions, proto->n_functions, sizeof(void *), compare_functions);
    for (size_t i = 0; i < proto->n_functions; i++)
        if (!check_function(checker, proto->functions[i]))
            return error_context(checker->err, "function \"%s\"", proto->functions[i]->name);
    return measure(checker, proto->graph->node, proto->graph->n_node, 0, &(Extent){0});
}

bool onnx_check(OnnxModel *model, Error *err) {
    Checker checker = {.model = model, .given.state = PLACED, .extents.arena = &checker.arena, .err = err};
    bool valid = check_model(&checker);
    arena_free(&checker.arena);
    return valid;
}
