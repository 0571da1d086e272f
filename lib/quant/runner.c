// Gives a graph other outputs than the model's, builds it for a device, and runs it.
#include "quant/runner.h"

int runner_want(Graph *g, Value *value) {
    int place = g->top->results.count;
    graph_output(g, arena_printf(&g->arena, "probe %d", place), value);
    return place;
}

bool runner_open(Runner *runner, Graph *g, Wants *wants, void *context, int device, Error *err) {
    Values results = g->top->results;
    Names names = g->output_names;
    g->top->results = (Values){0};
    g->output_names = (Names){0};
    if (graph_try(g, wants, context, err)) {
        runner->outputs = NEW_ARRAY(&g->arena, Tensor, g->top->results.count);
        runner->engine = build_engine(g, device, &(BuildOptions){.compile.allow_fallback = true}, err);
    }
    g->top->results = results;
    g->output_names = names;
    runner->context = runner->engine ? context_open(runner->engine, err) : NULL;
    return runner->context != NULL;
}

bool runner_run(Runner *runner, const Tensor *inputs, Error *err) {
    return context_run(runner->context, inputs, runner->outputs, err);
}

void runner_close(Runner *runner) {
    context_close(runner->context);
    engine_close(runner->engine);
    *runner = (Runner){0};
}

void graph_expect(Graph *g, const Tensor *inputs) {
    for (int i = 0; i < g->top->parameters.count; i++) {
        const Shape *shape = &g->top->parameters.items[i]->shape;
        for (int k = 0; k < shape->rank; k++)
            if (shape->dims[k]->kind == DIM_SYMBOL)
                g->dims->symbols.items[shape->dims[k]->value].typical = inputs[i].dims[k];
    }
}
