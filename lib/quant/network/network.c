// Builds a Network from a model: links its nodes and tensors, and follows the data through them.
#include "quant/network/network.h"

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

// Gives each free size of the inputs a typical value of its own, so that equal values mean equal sizes.
static void set_distinct_sizes(Graph *g) {
    int64_t next = 3;
    LIST_EACH (input, g->top->parameters) {
        for (int k = 0; k < (*input)->shape.rank; k++) {
            Dim size = (*input)->shape.dims[k];
            if (size->kind == DIM_SYMBOL) g->dims->symbols.items[size->value].typical = k ? 32 * next++ : 2;
        }
    }
    dim_update_typical(g->dims);
}

static void describe_inputs(Network *network) {
    Graph *g = network->graph;
    network->inputs = graph_input_specs(g);
    Wires inputs = {0};
    LIST_EACH (name, g->input_names) LIST_PUSH(network->arena, inputs, wire_named(network, *name));
    find_padding_input(network, &inputs);
    LIST_EACH (input, inputs) (*input)->is_signal = *input != network->padding.input && can_carry_signal(*input, 0);
}

static void analyse(Graph *g, void *context) {
    Network *network = context;
    const OnnxGraph *graph = network->model->graph;
    describe_inputs(network);
    set_distinct_sizes(g);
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

static bool mixes_rows(const Value *value, int symbol) {
    const Shape *shape = value->input_count && value->inputs[0] ? &value->inputs[0]->shape : NULL;
    unsigned mixed = 0; // axes of the first input
    switch (value->op) {
    case OP_REDUCE: mixed = value->attributes.axes; break;
    case OP_GATHER: mixed = dtype_is_float(value->type) ? 1U << value->attributes.axis : 0; break;
    case OP_SCAN:
    case OP_SCATTER:
    case OP_SORT: mixed = 1U << 1; break;
    case OP_MATMUL: mixed = 1U << (shape->rank - 1); break;
    case OP_CONV: mixed = ~1U; break;
    case OP_ATTENTION: mixed = 1U << 2; break;
    case OP_LOOP: return dim_mentions_symbol(value->control->trips, symbol, symbol + 1);
    default: return false;
    }
    for (int k = 0; k < shape->rank; k++)
        if (mixed >> k & 1 && shape->dims[k]->kind == DIM_SYMBOL && shape->dims[k]->value == symbol) return true;
    return false;
}

bool network_has_rows(Network *network) {
    Graph *g = network->graph;
    Values values = block_values(g->top, network->arena);
    LIST_EACH (input, g->top->parameters) {
        if (!(*input)->shape.rank || (*input)->shape.dims[0]->kind != DIM_SYMBOL) return false;
        LIST_EACH (value, values) {
            if (mixes_rows(*value, (int)(*input)->shape.dims[0]->value)) return false;
        }
    }
    return true;
}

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
