// Finds the tensors that can be stored in 8 bits: products' inputs, and every stored feature map between convolutions.
#include "quant/network/network.h"

#include <string.h>

static bool can_be_activation(const Wire *wire, int axis) {
    if (!wire_is_data(wire) || wire->value->type == TYPE_F64 || axis >= wire->value->shape.rank) return false;
    if (wire_is_dequantized(wire)) return false;
    Dim channels = wire->value->shape.dims[axis];
    return wire->activation ? wire->activation->axis == axis : dim_is_constant(channels) && channels->value > 0;
}

static void read_activation(Network *network, Layer *layer, Wire *wire, int axis, Role role) {
    if (layer_reads_activation(layer, wire)) return;
    if (!wire->activation) {
        wire->activation = NEW(network->arena, Activation);
        int64_t channels =
            layer->product ? layer->product->groups * layer->product->channels : wire->value->shape.dims[axis]->value;
        *wire->activation =
            (Activation){.wire = wire, .id = network->activations.count, .axis = axis, .channels = channels};
        LIST_PUSH(network->arena, network->activations, wire->activation);
    }
    LIST_PUSH(network->arena, wire->activation->readers, layer);
    LIST_PUSH(network->arena, layer->activations, wire->activation);
    layer->role = role;
}

bool wire_is_gate(const Wire *wire) {
    const Shape *shape = &wire->value->shape;
    for (int k = 2; k < shape->rank; k++)
        if (!dim_is(shape->dims[k], 1)) return false;
    return true;
}

static bool is_stored_map(const Wire *wire) {
    return can_be_activation(wire, 1) && wire->is_map && !wire_is_gate(wire);
}

// Whether a join can run in the kernel that makes the tensor. That kernel cannot leave out part of its result.
static bool can_host(const Wire *wire) {
    if (wire->writer && (onnx_is(wire->writer->node, "Slice") || onnx_is(wire->writer->node, "Split"))) return false;
    return wire_is_gate(wire) ||
           (wire->kernel && (wire->kernel->product || onnx_is(wire->kernel->node, "AveragePool")));
}

static bool is_made_from(const Wire *wire, const Wire *source) {
    return wire->kernel && wire->kernel->inputs.count && wire->kernel->inputs.items[0] == source;
}

// A pool is no deeper than its input. Of two others that are as deep, one that can host a join runs last.
static bool comes_after(const Wire *a, const Wire *b) {
    if (a->depth != b->depth) return a->depth > b->depth;
    return is_made_from(a, b) || (!is_made_from(b, a) && can_host(a) && !can_host(b));
}

// A join runs in the epilogue of its deepest input, which is then never stored. Its other inputs are skips.
static void find_skips(Network *network, Layer *join) {
    const Wire *deepest = NULL;
    LIST_EACH (input, join->inputs) {
        const Wire *wire = *input;
        if (!wire_is_data(wire)) continue;
        if (!wire_is_gate(wire) && !wire->is_map) return;
        if (!deepest || comes_after(wire, deepest)) deepest = wire;
    }
    const Wire *fused = deepest && can_host(deepest) ? deepest : NULL;
    const Wire *first = join->inputs.items[0], *last = join->inputs.items[join->inputs.count - 1];
    if (!wire_is_data(first) || !wire_is_data(last) || first->kernel == last->kernel) return;
    LIST_EACH (input, join->inputs) {
        if (*input != fused && is_stored_map(*input)) read_activation(network, join, *input, 1, ROLE_READER);
    }
}

static void find_reads(Network *network, Layer *layer) {
    Wire *x = layer->inputs.count ? layer->inputs.items[0] : NULL;
    if (layer->product) {
        if (!x->activation || x->activation->axis == layer->product->axis)
            read_activation(network, layer, x, layer->product->axis, ROLE_PRODUCT);
        else
            layer->obstacle = "another layer reads its input along another axis";
    } else if (layer->is_in_loop) {
        return;
    } else if (layer->traits & TRAIT_JOIN) {
        find_skips(network, layer);
    } else if ((layer->traits & TRAIT_POOL || onnx_is(layer->node, "ReduceMean")) && is_stored_map(x)) {
        read_activation(network, layer, x, 1, ROLE_READER);
    }
}

static bool is_only_read_in_8_bits(const Wire *wire) {
    if (!wire || wire->pinned || !wire->activation || wire->activation->axis != 1 || wire->value->shape.rank < 3)
        return false;
    LIST_EACH (reader, wire->readers) {
        if (!layer_reads_activation(*reader, wire)) return false;
    }
    return true;
}

// Element `at` of a node's constant integer input; `otherwise` when that is omitted.
static bool known_setting(Graph *g, const Layer *layer, int input, int at, int64_t otherwise, int64_t *setting) {
    const Wire *wire = input < layer->inputs.count ? layer->inputs.items[input] : NULL;
    *setting = otherwise;
    if (!wire) return true;
    Dim elements[MAX_RANK], count = value_count(g, wire->value);
    if (!dim_is_constant(count) || count->value > MAX_RANK || at >= count->value) return false;
    if (!known_dims(g, wire->value, elements) || !dim_is_constant(elements[at])) return false;
    *setting = elements[at]->value;
    return true;
}

static bool find_first_channel(Graph *g, Layer *slice) {
    const Shape *shape = &slice->inputs.items[0]->value->shape;
    Dim count = value_count(g, slice->inputs.items[1]->value);
    for (int i = 0; dim_is_constant(count) && i < count->value; i++) {
        int64_t axis, start, step, channels = shape->dims[1]->value;
        if (!known_setting(g, slice, 3, i, i, &axis)) return false;
        if (axis != 1 && axis != 1 - shape->rank) continue;
        if (!known_setting(g, slice, 1, i, 0, &start) || !known_setting(g, slice, 4, i, 1, &step) || step != 1)
            return false;
        slice->first_channel = start < 0 ? MAX(0, start + channels) : MIN(start, channels);
    }
    return dim_is_constant(count);
}

// Whether each channel of the outputs holds values from one known channel of the inputs.
static bool follows_channels(Graph *g, Layer *layer) {
    const OnnxNode *node = layer->node;
    if (onnx_is(node, "Slice")) return find_first_channel(g, layer);
    if (!onnx_is(node, "Resize")) return true;
    return !strcmp(onnx_string(node, "mode", "nearest"), "nearest") &&
           strcmp(onnx_string(node, "coordinate_transformation_mode", ""), "tf_crop_and_resize") != 0 &&
           dim_is(layer->inputs.items[0]->value->shape.dims[1], layer->outputs.items[0]->activation->channels);
}

static void find_carrier(Network *network, Layer *layer) {
    if (!(layer->traits & TRAIT_CARRIER) || layer->is_in_loop) return;
    LIST_EACH (output, layer->outputs) {
        if (!is_only_read_in_8_bits(*output)) return;
    }
    int data_inputs = layer->traits & TRAIT_FIRST_ONLY ? 1 : layer->inputs.count;
    for (int i = 0; i < data_inputs; i++)
        if (!can_be_activation(layer->inputs.items[i], 1) || !layer->inputs.items[i]->is_signal) return;
    if (!follows_channels(network->graph, layer)) return;
    for (int i = 0; i < data_inputs; i++) read_activation(network, layer, layer->inputs.items[i], 1, ROLE_CARRIER);
    layer->role = ROLE_CARRIER;
}

void find_activations(Network *network) {
    LIST_EACH (layer, network->layers) find_reads(network, *layer);
    for (int i = network->layers.count - 1; i >= 0; i--) find_carrier(network, network->layers.items[i]);
}
