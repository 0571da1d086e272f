// Gives a graph other outputs than the model's, builds it for a device, and runs it.
#include "quant/network/runner.h"

#include "graph/build.h"

enum { LARGEST_PACKED = 1 << 14, PACKED = -1 };

// Where a wanted value is among the engine's outputs.
typedef struct OutputPlace {
    int output;     // or PACKED, which is the last
    int64_t offset; // in that
} OutputPlace;

int runner_want(Graph *g, Value *value) {
    int place = g->top->results.count;
    graph_output(g, arena_printf(&g->arena, "probe %d", place), value);
    return place;
}

// Small floats of fixed shape share one output, as each copy from a GPU costs as much as a hundred kilobytes do.
static void pack_outputs(Graph *g, void *context) {
    Runner *runner = context;
    runner->wanted = g->top->results;
    runner->places = NEW_ARRAY(&g->arena, OutputPlace, runner->wanted.count);
    g->top->results = (Values){0};
    g->output_names = (Names){0};
    Values parts = {0};
    int64_t offset = 0;
    for (int i = 0; i < runner->wanted.count; i++) {
        Value *x = runner->wanted.items[i];
        Dim count = value_count(g, x);
        if (x->type != TYPE_F32 || !shape_is_static(&x->shape) || count->value > LARGEST_PACKED) {
            runner->places[i] = (OutputPlace){.output = runner_want(g, x)};
            continue;
        }
        runner->places[i] = (OutputPlace){PACKED, offset};
        LIST_PUSH(&g->arena, parts, reshape(g, x, SHAPE(count)));
        offset += count->value;
    }
    if (parts.count) runner_want(g, concat(g, parts.items, parts.count, 0));
}

static void unpack_outputs(Runner *runner) {
    for (int i = 0; i < runner->wanted.count; i++) {
        const OutputPlace *slot = &runner->places[i];
        if (slot->output != PACKED) {
            runner->outputs[i] = runner->fetched[slot->output];
            continue;
        }
        const Shape *shape = &runner->wanted.items[i]->shape;
        float *pack = runner->fetched[runner->results.count - 1].data;
        runner->outputs[i] = (Tensor){TYPE_F32, shape->rank, .data = pack + slot->offset};
        for (int k = 0; k < shape->rank; k++) runner->outputs[i].dims[k] = shape->dims[k]->value;
    }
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
    runner->engine = build_engine(runner->graph, *runner->device,
                                  &(BuildOptions){.compile.allow_fallback = true, .brief = true}, err);
    swap_outputs(runner);
    runner->context = runner->engine ? context_open(runner->engine, err) : NULL;
    return runner->context != NULL;
}

// The CPU maps the weights, so it takes a model of any size.
static bool move_to_cpu(Runner *runner, Error *err) {
    if (!err->exhausted || *runner->device == DEVICE_CPU) return false;
    unload(runner);
    *runner->device = DEVICE_CPU;
    return load(runner, err);
}

bool runner_open(Runner *runner, Graph *g, Wants *wants, void *context, int *device, Error *err) {
    *runner = (Runner){.graph = g, .device = device};
    bool is_built = true;
    if (wants) {
        swap_outputs(runner);
        is_built = graph_try(g, wants, context, err) && graph_try(g, pack_outputs, runner, err);
        swap_outputs(runner);
    } else {
        runner->results = g->top->results;
        runner->names = g->output_names;
    }
    runner->fetched = NEW_ARRAY(&g->arena, Tensor, runner->results.count);
    runner->outputs = wants ? NEW_ARRAY(&g->arena, Tensor, runner->wanted.count) : runner->fetched;
    return is_built && (load(runner, err) || move_to_cpu(runner, err));
}

static bool run_pinned(Runner *runner, const Tensor *inputs, const Tensor *sample, int sample_count, Error *err) {
    return context_pin_draws(runner->context, sample, sample_count, err) &&
           context_run(runner->context, inputs, runner->fetched, err);
}

bool runner_run_extended(Runner *runner, const Tensor *inputs, const Tensor *sample, int sample_count, Error *err) {
    bool has_run = run_pinned(runner, inputs, sample, sample_count, err) ||
                   (move_to_cpu(runner, err) && run_pinned(runner, inputs, sample, sample_count, err));
    if (has_run) unpack_outputs(runner);
    return has_run;
}

bool runner_run(Runner *runner, const Tensor *inputs, Error *err) {
    return runner_run_extended(runner, inputs, inputs, runner->graph->top->parameters.count, err);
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
