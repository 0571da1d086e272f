// Gives a graph other outputs than the model's, builds it for a device, and runs it.
#include "quant/runner.h"

int runner_want(Graph *g, Value *value) {
    int place = g->top->results.count;
    graph_output(g, arena_printf(&g->arena, "probe %d", place), value);
    return place;
}

// Exchanges the graph's outputs with the runner's.
static void swap_outputs(Runner *runner) {
    Graph *g = runner->graph;
    Values results = g->top->results;
    Names names = g->output_names;
    g->top->results = runner->results;
    g->output_names = runner->names;
    runner->results = results;
    runner->names = names;
}

static void unload(Runner *runner) {
    context_close(runner->context);
    engine_close(runner->engine);
    runner->context = NULL;
    runner->engine = NULL;
}

static bool load(Runner *runner, Error *err) {
    swap_outputs(runner);
    runner->engine = build_engine(runner->graph, *runner->device, &(BuildOptions){.compile.allow_fallback = true, .brief = true}, err);
    swap_outputs(runner);
    runner->context = runner->engine ? context_open(runner->engine, err) : NULL;
    return runner->context != NULL;
}

// The CPU maps the weights, so it takes a model of any size.
static bool move_to_cpu(Runner *runner, Error *err) {
    if (!err->exhausted || !runner->graph || *runner->device == DEVICE_CPU) return false;
    unload(runner);
    *runner->device = DEVICE_CPU;
    return load(runner, err);
}

bool runner_open(Runner *runner, Graph *g, Wants *wants, void *context, int *device, Error *err) {
    *runner = (Runner){.graph = g, .device = device};
    swap_outputs(runner);
    bool is_built = graph_try(g, wants, context, err);
    swap_outputs(runner);
    runner->outputs = NEW_ARRAY(&g->arena, Tensor, runner->results.count);
    return is_built && (load(runner, err) || move_to_cpu(runner, err));
}

bool runner_run(Runner *runner, const Tensor *inputs, Error *err) {
    return context_run(runner->context, inputs, runner->outputs, err) ||
           (move_to_cpu(runner, err) && context_run(runner->context, inputs, runner->outputs, err));
}

void runner_close(Runner *runner) {
    unload(runner);
    *runner = (Runner){0};
}

void graph_expect(Graph *g, const Tensor *inputs) {
    for (int i = 0; i < g->top->parameters.count; i++) {
        const Shape *shape = &g->top->parameters.items[i]->shape;
        for (int k = 0; k < shape->rank; k++)
            if (shape->dims[k]->kind == DIM_SYMBOL)
                g->dims->symbols.items[shape->dims[k]->value].typical = inputs[i].dims[k];
    }
    dim_update_typical(g->dims);
}
