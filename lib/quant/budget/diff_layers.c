// Compares a quantized model with its float original at each layer's result. Three graphs run: the float one, the
// quantized one, and the quantized one cut at every result, where it is given the float values instead. Layers are
// taken a stretch at a time, so that their results need not all be held.
#include "lower/lower.h"
#include "quant/budget/diff.h"
#include "quant/network/cut.h"
#include "quant/network/padding.h"

#include <math.h>
#include <stdlib.h>

static const double stretch_bytes = 256e6;

typedef struct Comparison {
    Network *network;
    const OnnxModel *quantized;
    Graph *whole; // lowered from it
    Map layers_by_result;
    int *device;
} Comparison;

typedef struct LayerStretch {
    const Comparison *comparison;
    LayerDiff *layers;
    int count;
    Wires given;            // the results that they read, which are inputs of the cut model
    const char **own_names; // of the layers' results in the cut model
    OnnxModel *model;       // that is cut
    Graph *cut;
    Runner floats, totals, owns;
} LayerStretch;

// Pointwise nodes and views count as part of the layer after them, unless they end the model.
static const Wire *result_of(const Layer *layer) {
    const Wire *result = layer->product         ? layer->product->result
                         : layer->outputs.count ? layer->outputs.items[0]
                                                : NULL;
    if (layer->absorbed_by || !result || !result->is_signal) return NULL;
    bool fuses = layer->traits & (TRAIT_POINTWISE | TRAIT_VIEW);
    return !fuses || layer->role == ROLE_READER || result->pinned ? result : NULL;
}

static void find_layers(Comparison *comparison, LayerDiffs *layers) {
    Network *network = comparison->network;
    LIST_EACH (layer, network->layers) {
        const Wire *result = result_of(*layer);
        const Value *twin = result ? map_get(&comparison->whole->named, result->name) : NULL;
        if (!twin || twin->constant || twin->op == OP_INPUT || !dtype_is_float(twin->type) ||
            twin->shape.rank != result->value->shape.rank)
            continue;
        LIST_PUSH(network->arena, *layers, (LayerDiff){.layer = *layer, .result = result});
        map_put(&comparison->layers_by_result, result->name, result);
    }
}

static void find_given(LayerStretch *stretch, const Map *producers) {
    Arena *arena = &stretch->model->arena;
    Map seen = {.arena = arena};
    OnnxNames waiting = {0};
    for (int i = 0; i < stretch->count; i++) LIST_PUSH(arena, waiting, stretch->layers[i].result->name);
    for (int i = 0; i < waiting.count; i++) {
        OnnxNode **producer = map_get(producers, waiting.items[i]);
        OnnxNames reads = producer ? onnx_reads(arena, *producer) : (OnnxNames){0};
        LIST_EACH (name, reads) {
            if (map_get(&seen, *name)) continue;
            map_put(&seen, *name, *name);
            Wire *result = map_get(&stretch->comparison->layers_by_result, *name);
            if (result)
                LIST_PUSH(arena, stretch->given, result);
            else
                LIST_PUSH(arena, waiting, *name);
        }
    }
}

// Gives the name to a new input, and returns the name that the producer's output takes in its place.
static const char *cut_at(LayerStretch *stretch, const Map *producers, const Wire *wire) {
    OnnxModel *model = stretch->model;
    const Value *twin = map_get(&stretch->comparison->whole->named, wire->name);
    const char *own = set_output_aside(model, *(OnnxNode **)map_get(producers, wire->name), wire->name);
    const char *given = onnx_unique_name(model, "%s/given", wire->name);
    add_input_like(model, given, TYPE_F32, &wire->value->shape);
    OnnxNode *cast = onnx_add_node(model, model->graph, "Cast", NAMES(given), given);
    onnx_set_int(model, cast, "to", twin->type);
    onnx_set_output(model, cast, 0, wire->name);
    return own;
}

static bool cut_model(LayerStretch *stretch, Error *err) {
    OnnxModel *model = stretch->model = onnx_copy(stretch->comparison->quantized);
    Map producers = onnx_producers(&model->arena, model->graph), renamed = {.arena = &model->arena};
    find_given(stretch, &producers);
    LIST_EACH (wire, stretch->given) map_put(&renamed, (*wire)->name, cut_at(stretch, &producers, *wire));
    stretch->own_names = NEW_ARRAY(&model->arena, const char *, stretch->count);
    model->graph->n_output = model->graph->n_value_info = 0;
    for (int i = 0; i < stretch->count; i++) {
        const char *name = stretch->layers[i].result->name, *own = map_get(&renamed, name);
        const Value *twin = map_get(&stretch->comparison->whole->named, name);
        stretch->own_names[i] = own ? own : name;
        ONNX_APPEND(model, model->graph, output, onnx_value_info(model, stretch->own_names[i], twin->type, NULL, 0));
    }
    stretch->cut = onnx_tidy(model, err) ? lower_model(model, NULL, err) : NULL;
    return stretch->cut != NULL;
}

static void want_floats(Graph *g, void *context) {
    const LayerStretch *stretch = context;
    for (int i = 0; i < stretch->count; i++)
        runner_want(g, without_padding(stretch->comparison->network, stretch->layers[i].result->value, NAN));
    LIST_EACH (wire, stretch->given) runner_want(g, cast(g, (*wire)->value, TYPE_F32));
}

static void want_named(Graph *g, const char *name) { runner_want(g, cast(g, map_get(&g->named, name), TYPE_F32)); }

static void want_totals(Graph *g, void *context) {
    const LayerStretch *stretch = context;
    for (int i = 0; i < stretch->count; i++) want_named(g, stretch->layers[i].result->name);
}

static void want_owns(Graph *g, void *context) {
    const LayerStretch *stretch = context;
    for (int i = 0; i < stretch->count; i++) want_named(g, stretch->own_names[i]);
}

static bool compare_inference(LayerStretch *stretch, const Tensor *inputs, Error *err) {
    const Comparison *comparison = stretch->comparison;
    if (!runner_run(&stretch->floats, inputs, err) || !runner_run(&stretch->totals, inputs, err)) return false;
    int own_count = comparison->network->inputs.count, count = own_count + stretch->given.count;
    Tensor *all = NEW_ARRAY(&stretch->model->arena, Tensor, count);
    int required = inputs_required(&comparison->network->inputs), added = stretch->given.count;
    for (int i = 0; i < own_count; i++) all[i < required ? i : i + added] = inputs[i]; // those with a default come last
    for (int i = 0; i < added; i++) all[required + i] = stretch->floats.outputs[stretch->count + i];
    if (!stretch->owns.context) {
        graph_expect(stretch->cut, all);
        if (!runner_open(&stretch->owns, stretch->cut, want_owns, stretch, comparison->device, err)) return false;
    }
    if (!runner_run_extended(&stretch->owns, all, inputs, own_count, err)) return false;
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < stretch->count; i++) {
        difference_add(&stretch->layers[i].total, &stretch->floats.outputs[i], &stretch->totals.outputs[i]);
        difference_add(&stretch->layers[i].own, &stretch->floats.outputs[i], &stretch->owns.outputs[i]);
    }
    return true;
}

static bool compare_stretch(const Comparison *comparison, LayerDiff *layers, int count, Inferences inferences,
                            Error *err) {
    LayerStretch stretch = {.comparison = comparison, .layers = layers, .count = count};
    bool ok =
        cut_model(&stretch, err) &&
        runner_open(&stretch.floats, comparison->network->graph, want_floats, &stretch, comparison->device, err) &&
        runner_open(&stretch.totals, comparison->whole, want_totals, &stretch, comparison->device, err);
    for (int i = 0; ok && i < inferences.count; i++) ok = compare_inference(&stretch, inferences.items[i], err);
    runner_close(&stretch.floats);
    runner_close(&stretch.totals);
    runner_close(&stretch.owns);
    if (stretch.cut) graph_free(stretch.cut);
    onnx_close(stretch.model);
    return ok;
}

static int by_own_error(const void *first, const void *second) {
    const LayerDiff *a = first, *b = second;
    double own = difference_error(&a->own), other = difference_error(&b->own);
    return own != other ? (own < other) - (own > other) : a->layer->id - b->layer->id;
}

static bool takes_same_inputs(const Network *network, const Graph *g) {
    if (g->top->parameters.count != network->inputs.count) return false;
    for (int i = 0; i < network->inputs.count; i++)
        if (g->top->parameters.items[i]->shape.rank != network->inputs.items[i].rank) return false;
    return true;
}

bool diff_layers(Network *network, const OnnxModel *quantized, Inferences inferences, int device, LayerDiffs *layers,
                 Error *err) {
    Comparison comparison = {network, quantized, lower_model(quantized, NULL, err), {.arena = network->arena}, &device};
    if (!comparison.whole) return false;
    bool ok = takes_same_inputs(network, comparison.whole) || error_set(err, "its inputs are not the float model's");
    if (ok) {
        graph_expect(comparison.whole, inferences.items[0]);
        find_layers(&comparison, layers);
    }
    for (int first = 0, end = 0; ok && first < layers->count; first = end) {
        for (double bytes = 0; end < layers->count && bytes < stretch_bytes; end++)
            bytes += sizeof(float) * wire_elements(layers->items[end].result);
        ok = compare_stretch(&comparison, layers->items + first, end - first, inferences, err);
    }
    graph_free(comparison.whole);
    if (ok && layers->count) qsort(layers->items, (size_t)layers->count, sizeof(LayerDiff), by_own_error);
    return ok;
}
