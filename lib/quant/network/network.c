// Builds a Network from a model: links its nodes and tensors, and follows the data through them.
#include "quant/network/network.h"

#include "compile/analyses/rows.h"
#include "lower/lower.h"
#include "onnx/edit.h"
#include "quant/network/branches.h"
#include "quant/network/padding.h"
#include "quant/network/restate.h"
#include "quant/network/runner.h"

static Wire *wire_named(Network *network, const char *name) {
    if (!*name) return NULL;
    Wire *wire = map_get(&network->wires_by_name, name);
    if (wire) return wire;
    wire = NEW(network->arena, Wire);
    *wire = (Wire){.name = name, .id = network->wires.count, .value = map_get(&network->graph->named, name)};
    wire->own = wire->value ? map_get(&network->own_values, name) : NULL;
    map_put(&network->wires_by_name, name, wire);
    LIST_PUSH(network->arena, network->wires, wire);
    return wire;
}

// The body's layers were the last to be added. What a loop carries is taken for the model's data.
static void add_body_input(Network *network, const char *name) {
    Wire *wire = wire_named(network, name);
    if (!wire) return;
    wire->beside = network->layers.items[network->layers.count - 1];
    wire->is_signal = wire->is_from_input = wire_is_data(wire);
}

// The nodes of a branch are layers, so only its results have to keep their names. Any other subgraph stays as it is.
static void pin_for_subgraphs(Network *network, Layer *layer) {
    const OnnxNode *node = layer->node;
    bool are_layers = branch_of(node, 0);
    const OnnxGraph *graph;
    for (size_t at = 0; (graph = onnx_subgraph(node, at)); at++) {
        bool is_lowered = branch_of(node, at) && branch_was_lowered(graph, &network->graph->named);
        are_layers &= is_lowered;
        for (size_t i = 0; is_lowered && i < graph->n_input; i++) add_body_input(network, graph->input[i]->name);
        for (size_t i = 0; is_lowered && i < graph->n_output; i++)
            if (*graph->output[i]->name)
                LIST_PUSH(network->arena, layer->branch_results, wire_named(network, graph->output[i]->name));
    }
    LIST_EACH (result, layer->branch_results) (*result)->pinned = true;
    OnnxNames reads = are_layers ? (OnnxNames){0} : onnx_reads(network->arena, node);
    LIST_EACH (name, reads) {
        if (**name) wire_named(network, *name)->pinned = true;
    }
}

static void add_layer(Network *network, PlacedNode placed) {
    Arena *arena = network->arena;
    OnnxNode *node = placed.node;
    Layer *layer = NEW(arena, Layer);
    *layer = (Layer){.node = node,
                     .graph = placed.graph,
                     .is_in_loop = placed.is_in_loop,
                     .name = onnx_node_name(node),
                     .id = network->layers.count,
                     .traits = operator_traits(node)};
    if (placed.graph != network->model->graph) layer->traits &= ~TRAIT_PICK; // a trial cannot be given its picks
    for (size_t i = 0; i < node->n_input; i++) {
        Wire *wire = wire_named(network, node->input[i]);
        LIST_PUSH(arena, layer->inputs, wire);
        if (wire && layer->traits & TRAIT_SIZES)
            wire->measured = true;
        else if (wire)
            LIST_PUSH(arena, wire->readers, layer);
    }
    for (size_t i = 0; i < node->n_output; i++) {
        Wire *wire = wire_named(network, node->output[i]);
        LIST_PUSH(arena, layer->outputs, wire);
        if (wire) wire->writer = layer;
    }
    if (onnx_subgraph(node, 0)) pin_for_subgraphs(network, layer);
    LIST_PUSH(arena, network->layers, layer);
}

// Pixels and sound often come in as narrow integers, which sizes, positions and tokens never do.
static bool can_carry_signal(const Wire *wire, int depth) {
    if (!wire || !wire->value || wire->value->constant) return false;
    DType type = wire->value->type;
    return dtype_is_float(type) || (!depth && type != TYPE_BOOL && dtype_bytes(type) <= 2);
}

static bool is_table_lookup(const Layer *layer) {
    if (layer->traits & TRAIT_EMBEDS) return true;
    if (!onnx_is(layer->node, "Gather")) return false;
    const Wire *table = layer->inputs.items[0];
    return wire_is_float(table) && table->value->constant && table->value->shape.rank > 1;
}

static const Wire *deepest_signal(const Layer *layer) {
    const Wire *deepest = NULL;
    const Wires *sources = layer->branch_results.count ? &layer->branch_results : &layer->inputs;
    LIST_EACH (input, *sources) {
        const Wire *signal = !*input ? NULL : (*input)->is_signal ? *input : (*input)->holds;
        if (signal && (!deepest || signal->depth > deepest->depth)) deepest = signal;
    }
    return deepest;
}

static bool makes_map(const Layer *layer) {
    if (onnx_is(layer->node, "Conv") || onnx_is(layer->node, "ConvTranspose")) return true;
    if (!(layer->traits & (TRAIT_POINTWISE | TRAIT_POOL | TRAIT_CARRIER))) return false;
    LIST_EACH (input, layer->inputs) {
        if (*input && (*input)->is_map) return true;
    }
    return false;
}

static bool reads_input(const Layer *layer) {
    LIST_EACH (input, layer->inputs) {
        if (*input && (*input)->is_from_input) return !(layer->traits & TRAIT_SIZES);
    }
    return false;
}

// What a convolution reads is a picture or a sound, even if it came in as wide integers.
static void follow_signal(Layer *layer) {
    const Wire *from = deepest_signal(layer);
    bool is_from_input = reads_input(layer);
    bool starts = is_table_lookup(layer) || onnx_subgraph(layer->node, 0) || onnx_draws(layer->node) ||
                  (!from && is_from_input && onnx_is(layer->node, "Conv"));
    int depth = (from ? from->depth : 0) + (starts || layer->traits & TRAIT_PRODUCT);
    LIST_EACH (output, layer->outputs) {
        Wire *wire = *output;
        if (!wire) continue;
        wire->is_from_input = is_from_input;
        if (!wire->value || (dtype_bytes(wire->value->type) == 1 && wire->value->type != TYPE_BOOL)) wire->holds = from;
        if ((!from && !starts) || !can_carry_signal(wire, depth)) continue;
        wire->is_signal = true;
        wire->is_map = makes_map(layer);
        wire->depth = depth;
        wire->kernel = from && layer->traits & (TRAIT_POINTWISE | TRAIT_VIEW) ? from->kernel : layer;
    }
}

static void describe_inputs(Network *network) {
    Graph *g = network->graph;
    network->inputs = graph_input_specs(g);
    mark_rows(g, &network->inputs);
    network->places = find_places(g);
    for (int i = 0; i < g->input_names.count; i++) {
        Wire *input = wire_named(network, g->input_names.items[i]);
        input->is_from_input = true;
        input->is_signal =
            can_carry_signal(input, 0) && !only_marks_padding(&network->places, g->top->parameters.items[i]);
    }
}

static void analyse(Graph *g, void *context) {
    Network *network = context;
    const OnnxGraph *graph = network->model->graph;
    describe_inputs(network);
    PlacedNodes nodes = branch_nodes(network->arena, network->model->graph, &g->named);
    LIST_EACH (node, nodes) add_layer(network, *node);
    for (size_t i = 0; i < graph->n_output; i++) {
        Wire *output = wire_named(network, graph->output[i]->name);
        output->pinned = true;
        LIST_PUSH(network->arena, network->outputs, output);
    }
    LIST_EACH (layer, network->layers) follow_signal(*layer);
    find_padded_wires(network);
    find_products(network);
    find_activations(network);
}

Network *network_open(const OnnxModel *source, Error *err) {
    OnnxModel *model = onnx_copy(source);
    Map own;
    Graph *g = onnx_upgrade(model, QUANT_OPSET, err) ? lower_restated(model, &own, err) : NULL;
    if (!g) {
        onnx_close(model);
        return NULL;
    }
    Network *network = NEW(&g->arena, Network);
    *network = (Network){
        .arena = &g->arena, .model = model, .graph = g, .wires_by_name = {.arena = &g->arena}, .own_values = own};
    if (graph_try(g, analyse, network, err)) return network;
    network_close(network);
    return NULL;
}

void network_close(Network *network) {
    if (!network) return;
    OnnxModel *model = network->model;
    graph_free(network->graph);
    onnx_close(model);
}

void network_expect(Network *network, const Tensor *inputs) { graph_expect(network->graph, inputs); }

bool network_is_quantized(const Network *network) {
    bool has_codes = false;
    LIST_EACH (layer, network->layers) {
        if ((*layer)->product) return false;
        has_codes |= ((*layer)->traits & TRAIT_QUANTIZED) != 0;
    }
    return has_codes;
}

double wire_elements(const Wire *wire) {
    double count = wire && wire->value;
    for (int k = 0; count > 0 && k < wire->value->shape.rank; k++)
        count *= (double)dim_typical(wire->own->shape.dims[k]);
    return count;
}

bool layer_reads_activation(const Layer *layer, const Wire *wire) {
    LIST_EACH (activation, layer->activations) {
        if ((*activation)->wire == wire) return true;
    }
    return false;
}
