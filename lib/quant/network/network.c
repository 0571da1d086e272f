// Builds a Network from a model: links its nodes and tensors, and follows the data through them.
#include "quant/network/network.h"

#include "compile/analyses/rows.h"
#include "lower/lower.h"
#include "onnx/edit.h"
#include "quant/network/padding.h"
#include "quant/network/runner.h"
#include "quant/network/unfuse.h"

static Wire *wire_named(Network *network, const char *name) {
    if (!*name) return NULL;
    Wire *wire = map_get(&network->wires_by_name, name);
    if (wire) return wire;
    wire = NEW(network->arena, Wire);
    *wire = (Wire){.name = name, .id = network->wires.count, .value = map_get(&network->graph->named, name)};
    map_put(&network->wires_by_name, name, wire);
    LIST_PUSH(network->arena, network->wires, wire);
    return wire;
}

static void add_layer(Network *network, OnnxNode *node) {
    Arena *arena = network->arena;
    Layer *layer = NEW(arena, Layer);
    *layer = (Layer){
        .node = node, .name = onnx_node_name(node), .id = network->layers.count, .traits = operator_traits(node)};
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
    if (onnx_subgraph(node, 0)) {
        OnnxNames reads = onnx_reads(arena, node);
        LIST_EACH (name, reads) {
            if (**name) wire_named(network, *name)->pinned = true;
        }
    }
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
    LIST_EACH (input, layer->inputs) {
        if (*input && (*input)->is_signal && (!deepest || (*input)->depth > deepest->depth)) deepest = *input;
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

static void follow_signal(Layer *layer) {
    const Wire *from = deepest_signal(layer);
    bool starts = is_table_lookup(layer) || onnx_subgraph(layer->node, 0);
    if (!from && !starts) return;
    int depth = (from ? from->depth : 0) + (starts || layer->traits & TRAIT_PRODUCT);
    LIST_EACH (output, layer->outputs) {
        Wire *wire = *output;
        if (!can_carry_signal(wire, depth)) continue;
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
        input->is_signal =
            can_carry_signal(input, 0) && !only_marks_padding(&network->places, g->top->parameters.items[i]);
    }
}

static void analyse(Graph *g, void *context) {
    (void)g;
    Network *network = context;
    const OnnxGraph *graph = network->model->graph;
    describe_inputs(network);
    for (size_t i = 0; i < graph->n_node; i++) add_layer(network, graph->node[i]);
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
    Graph *g = onnx_upgrade(model, QUANT_OPSET, err) && unfuse_model(model, err) ? lower_model(model, NULL, err) : NULL;
    if (!g) {
        onnx_close(model);
        return NULL;
    }
    Network *network = NEW(&g->arena, Network);
    *network = (Network){.arena = &g->arena, .model = model, .graph = g, .wires_by_name = {.arena = &g->arena}};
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
    LIST_EACH (layer, network->layers) {
        if ((*layer)->traits & TRAIT_QUANTIZED) return true;
    }
    return false;
}

double wire_elements(const Wire *wire) {
    double count = wire && wire->value;
    for (int k = 0; count > 0 && k < wire->value->shape.rank; k++)
        count *= (double)dim_typical(wire->value->shape.dims[k]);
    return count;
}

bool layer_reads_activation(const Layer *layer, const Wire *wire) {
    LIST_EACH (activation, layer->activations) {
        if ((*activation)->wire == wire) return true;
    }
    return false;
}
