// Lowers a whole model: checks that every node is supported, then walks them from the inputs to the outputs.
#include "lower/lower.h"
#include "lower/ports.h"
#include "lower/states.h"
#include "lower/ties.h"
#include "lower/walk.h"

static const InputRequest as_declared;

typedef struct Lowering {
    Walk walk;
    InputChoices *inputs;
} Lowering;

static void refuse_unsupported(Graph *g, const OnnxModel *model) {
    enum { MOST_LISTED = 20 };
    UnsupportedNodes nodes = lower_unsupported(&g->arena, model);
    if (!nodes.count) return;
    Text list = {.arena = &g->arena};
    for (int i = 0; i < MIN(nodes.count, MOST_LISTED); i++)
        text_printf(&list, "\n  node \"%s\": %s", onnx_node_name(nodes.items[i].node), nodes.items[i].reason);
    error_set(g->err, "%d %s not supported:%s", nodes.count, nodes.count == 1 ? "node is" : "nodes are", list.chars);
    error_hint(
        g->err,
        "--operators to define them; onnx-info lists them all, and onnx-split --from and --to cut a model around them");
    graph_raise(g);
}

static void lower_graph(Graph *g, void *context) {
    Lowering *lowering = context;
    Walk *w = &lowering->walk;
    const OnnxGraph *graph = w->model->graph;
    refuse_unsupported(g, w->model);
    const Wishes *wishes = &lowering->inputs->request->wishes;
    Items inputs = add_inputs(g, w->model, lowering->inputs);
    if (!wishes->are_fed_back) name_states(g, &wishes->states);
    w->plugins = &wishes->plugins;
    Items results = run_frames(w, graph_frame(w, NULL, graph, inputs));
    g->origin = NULL;
    add_outputs(g, graph, results);
    LIST_EACH (tensor, w->exposed) map_put(&g->named, tensor->name, tensor->value);
}

static Graph *lower_once(const OnnxModel *model, InputChoices *inputs, Map *own, const char **culprit, Error *err) {
    Graph *g = graph_new();
    if (own) *own = (Map){.arena = &g->arena};
    Lowering lowering = {.walk = {.g = g, .model = model, .own = own, .exposes_loops = inputs->request->exposes_loops},
                         .inputs = inputs};
    if (graph_try(g, lower_graph, &lowering, err)) return g;
    if (culprit)
        *culprit = g->origin;
    else
        add_node_context(&lowering.walk, err);
    graph_free(g);
    return NULL;
}

// Where names of sizes repeat, a trial with each size apart shows which must be equal. If the model does not lower so,
// they all are.
static Graph *lower_tied(const OnnxModel *model, InputChoices untied, Map *own, const char **culprit, Error *err) {
    Arena arena = {0};
    Map ties = {.arena = &arena}, pins = {.arena = &arena};
    InputChoices inputs = untied;
    inputs.ties = &ties;
    inputs.pins = &pins;
    Graph *g;
    while ((g = lower_once(model, &inputs, own, culprit, err)) &&
           (pin_state_sizes(g, &inputs.request->wishes.states, &pins) || (inputs.names_repeat && find_ties(g, &ties))))
        graph_free(g);
    if (!g && inputs.names_repeat) g = lower_once(model, &untied, own, culprit, err);
    arena_free(&arena);
    return g;
}

// Some operands have to be constants. Where an input with a default is one of those, all defaults become constants.
static Graph *lower_whole(const OnnxModel *model, const InputRequest *request, Map *own, const char **culprit,
                          Error *err) {
    Arena arena = {0};
    Graph *g = lower_tied(model, (InputChoices){.request = request}, own, culprit, err);
    if (!g && onnx_defaults(&arena, model).open.count)
        g = lower_tied(model, (InputChoices){request, .freezes = true}, own, culprit, err);
    arena_free(&arena);
    return g;
}

Graph *lower_model(const OnnxModel *model, const ShapeRanges *ranges, Error *err) {
    return lower_with_inputs(model, ranges ? &(InputRequest){.ranges = *ranges} : &as_declared, err);
}

Graph *lower_with_inputs(const OnnxModel *model, const InputRequest *request, Error *err) {
    return lower_whole(model, request, NULL, NULL, err);
}

Graph *lower_with_branches(const OnnxModel *model, Map *own, Error *err) {
    Error refusal;
    Graph *g = lower_whole(model, &(InputRequest){.exposes_loops = true}, own, NULL, &refusal);
    return g ? g : lower_whole(model, &as_declared, own, NULL, err);
}

bool lower_rehearse(const OnnxModel *model, const char **culprit, Error *err) {
    *culprit = NULL;
    Graph *g = lower_whole(model, &as_declared, NULL, culprit, err);
    if (g) graph_free(g);
    return g;
}
