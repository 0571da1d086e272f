// Recognises products with constant weights, and counts multiply-adds.
#include "compile/analyses/dequantized.h"
#include "quant/network/network.h"

#include <string.h>

static bool is_constant(const Wire *wire) { return wire_is_float(wire) && wire->value->constant; }
static Wire *input_of(const Layer *layer, int at) { return at < layer->inputs.count ? layer->inputs.items[at] : NULL; }
static int64_t size_of(const Value *constant, int axis) { return constant->shape.dims[axis]->value; }

// A constant that varies only along `axis` of a tensor of rank `rank`, as F32 [count]; else NULL.
static Value *channel_vector(Graph *g, const Wire *wire, int rank, int axis, int64_t count) {
    if (!is_constant(wire) || wire->value->shape.rank > rank) return NULL;
    Value *x = wire->value;
    for (int k = 0; k < x->shape.rank; k++)
        if (size_of(x, k) != 1 && (k + rank - x->shape.rank != axis || size_of(x, k) != count)) return NULL;
    return broadcast(g, reshape(g, cast(g, x, TYPE_F32), SHAPE(value_count(g, x))), SHAPE(dim(g, count)));
}

static void set_weights(Graph *g, WeightedProduct *product, Value *weights) {
    product->outputs = size_of(weights, 0);
    product->channels = size_of(weights, 1);
    product->taps = value_count(g, weights)->value / (product->outputs * product->channels);
    Shape shape = SHAPE(dim(g, product->outputs), dim(g, product->channels), dim(g, product->taps));
    product->weights = reshape(g, cast(g, weights, TYPE_F32), shape);
}

static void scale_outputs(Graph *g, WeightedProduct *product, Value *factors) {
    Value *column = reshape(g, factors, SHAPE(value_count(g, factors), dim(g, 1), dim(g, 1)));
    product->weights = binary(g, SCALAR_MUL, product->weights, column);
    if (product->bias) product->bias = binary(g, SCALAR_MUL, product->bias, factors);
}

static void add_bias(Graph *g, WeightedProduct *product, Value *bias) {
    product->bias = product->bias ? binary(g, SCALAR_ADD, product->bias, bias) : bias;
}

static bool has_padding(const OnnxNode *node, int64_t taps) {
    size_t count = 0;
    const int64_t *pads = onnx_ints(node, "pads", &count);
    for (size_t i = 0; pads && i < count; i++)
        if (pads[i]) return true;
    return taps > 1 && !strncmp(onnx_string(node, "auto_pad", ""), "SAME", 4);
}

// The compiler makes such a pad the convolution's own, if the zeros that it adds are zeros in 8 bits too.
static bool follows_constant_pad(const Layer *layer) {
    const Layer *writer = layer->inputs.items[0]->writer;
    return writer && onnx_is(writer->node, "Pad") && !strcmp(onnx_string(writer->node, "mode", "constant"), "constant");
}

int64_t window_setting(const OnnxNode *node, const char *name, size_t at, int64_t otherwise) {
    size_t count = 0;
    const int64_t *values = onnx_ints(node, name, &count);
    return values && at < count ? values[at] : otherwise;
}

// False when the padding depends on a free size.
static bool find_pads(const Layer *layer, int64_t *pads) {
    const OnnxNode *node = layer->node;
    const Shape *x = &input_of(layer, 0)->own->shape, *y = &layer->outputs.items[0]->own->shape;
    const char *automatic = onnx_string(node, "auto_pad", "");
    for (int axis = 2, spatial = x->rank - 2; axis < x->rank; axis++) {
        int64_t *before = &pads[axis], *after = &pads[x->rank + axis];
        *before = window_setting(node, "pads", axis - 2, 0);
        *after = window_setting(node, "pads", spatial + axis - 2, 0);
        if (strncmp(automatic, "SAME", 4) != 0) continue;
        int64_t extent =
            (size_of(input_of(layer, 1)->value, axis) - 1) * window_setting(node, "dilations", axis - 2, 1);
        Dim last = dim_muli(dim_addi(y->dims[axis], -1), window_setting(node, "strides", axis - 2, 1));
        Dim total = dim_sub(dim_addi(last, extent + 1), x->dims[axis]);
        if (!dim_is_constant(total)) return false;
        *before = (MAX(total->value, 0) + !strcmp(automatic, "SAME_LOWER")) / 2;
        *after = MAX(total->value, 0) - *before;
    }
    return true;
}

// A transposed convolution's weights, [groups * channels, outputs / groups, taps..], as [outputs, channels, taps].
static Value *outputs_first(Graph *g, Value *weights, int64_t groups) {
    Dim channels = dim_divi(weights->shape.dims[0], groups), outputs = weights->shape.dims[1];
    Dim taps = dim_div(value_count(g, weights), dim_mul(weights->shape.dims[0], outputs));
    Value *grouped = reshape(g, weights, SHAPE(dim(g, groups), channels, outputs, taps));
    return reshape(g, move_axis(g, grouped, 2, 1), SHAPE(dim_muli(outputs, groups), channels, taps));
}

// Each of these fills in the product, or returns what stands in the way.
static const char *read_convolution(Graph *g, const Layer *layer, WeightedProduct *product) {
    bool transposed = onnx_is(layer->node, "ConvTranspose");
    Value *weights = input_of(layer, 1)->value;
    product->groups = onnx_int(layer->node, "group", 1);
    set_weights(g, product, transposed ? outputs_first(g, weights, product->groups) : weights);
    product->axis = 1;
    product->reads_padding = transposed || has_padding(layer->node, product->taps) || follows_constant_pad(layer);
    product->can_pad_first = product->reads_padding && !transposed && find_pads(layer, product->pads);
    product->bias = channel_vector(g, input_of(layer, 2), 1, 0, product->outputs);
    return input_of(layer, 2) && !product->bias ? "its bias is not constant" : NULL;
}

static const char *read_matrix(Graph *g, const Layer *layer, WeightedProduct *product) {
    const OnnxNode *node = layer->node;
    Value *weights = input_of(layer, 1)->value;
    if (weights->shape.rank != 2) return "its weights are not one matrix";
    set_weights(g, product, onnx_int(node, "transB", 0) ? weights : move_axis(g, weights, 1, 0));
    product->groups = 1;
    product->axis = onnx_int(node, "transA", 0) ? 0 : input_of(layer, 0)->value->shape.rank - 1;
    float alpha = onnx_float(node, "alpha", 1);
    if (alpha != 1) scale_outputs(g, product, real(g, TYPE_F32, alpha));
    if (!input_of(layer, 2)) return NULL;
    Value *bias = channel_vector(g, input_of(layer, 2), 2, 1, product->outputs);
    if (!bias) return "its bias is not one constant row";
    add_bias(g, product, binary(g, SCALAR_MUL, bias, real(g, TYPE_F32, onnx_float(node, "beta", 1))));
    return NULL;
}

// The compiler runs it in 8 bits as it stands, or its weights have fewer than that.
static bool is_quantized_already(Graph *g, const Wire *x, const Wire *weights) {
    Dequantized form;
    if (!as_dequantized(g, weights->value, &form)) return false;
    Block *outer = g->block;
    g->block = x->own->block ? x->own->block : outer;
    bool is_quantized = dtype_info(form.steps->type)->bits < 8 || as_dequantized(g, x->own, &form);
    g->block = outer;
    return is_quantized;
}

static const char *read_product(Graph *g, Layer *layer, WeightedProduct *product) {
    const OnnxNode *node = layer->node;
    bool is_matrix = onnx_is(node, "MatMul") || onnx_is(node, "Gemm");
    if (!is_matrix && !onnx_is(node, "Conv") && !onnx_is(node, "ConvTranspose"))
        return "the operator has no 8-bit form";
    const Wire *x = input_of(layer, 0), *weights = input_of(layer, 1);
    if (!is_constant(weights)) return "it has no constant weights";
    if (!wire_is_data(x) || !layer->outputs.items[0] || !layer->outputs.items[0]->is_signal)
        return "it does not read the model's data";
    layer->was_quantized = is_quantized_already(g, x, weights);
    if (layer->was_quantized) return "it is quantized already";
    if (wire_is_hidden(x)) return "calibration cannot gather its input over the loop's passes";
    if (x->value->type == TYPE_F64) return "it is in double precision";
    if (dim_is(value_count(g, weights->value), 0)) return "it is empty";
    return is_matrix ? read_matrix(g, layer, product) : read_convolution(g, layer, product);
}

static bool absorb_batch_norm(Graph *g, WeightedProduct *product, const Layer *norm) {
    Value *vectors[4]; // scale, bias, mean, variance
    for (int i = 0; i < 4; i++) {
        vectors[i] = channel_vector(g, input_of(norm, i + 1), 1, 0, product->outputs);
        if (!vectors[i]) return false;
    }
    Value *epsilon = real(g, TYPE_F32, onnx_float(norm->node, "epsilon", 1e-5F));
    Value *deviation = unary(g, SCALAR_SQRT, binary(g, SCALAR_ADD, vectors[3], epsilon));
    add_bias(g, product, unary(g, SCALAR_NEG, vectors[2]));
    scale_outputs(g, product, binary(g, SCALAR_DIV, vectors[0], deviation));
    add_bias(g, product, vectors[1]);
    return true;
}

// Folds the next node into the product, if it only scales or shifts each output channel.
static bool absorb(Graph *g, WeightedProduct *product, const Layer *next, int axis) {
    if (next->outputs.count != 1) return false;
    if (onnx_is(next->node, "BatchNormalization"))
        return axis == 1 && !onnx_int(next->node, "training_mode", 0) && absorb_batch_norm(g, product, next);
    bool adds = onnx_is(next->node, "Add");
    if (!adds && !onnx_is(next->node, "Mul")) return false;
    const Wire *other = input_of(next, input_of(next, 0) == product->result);
    Value *vector = channel_vector(g, other, product->result->value->shape.rank, axis, product->outputs);
    if (!vector) return false;
    (adds ? add_bias : scale_outputs)(g, product, vector);
    return true;
}

static void absorb_followers(Graph *g, Layer *layer) {
    WeightedProduct *product = layer->product;
    Wire *result = product->result = layer->outputs.items[0];
    int axis = result->is_map ? 1 : result->value->shape.rank - 1;
    while (!result->pinned && !result->measured && result->readers.count == 1) {
        Layer *next = result->readers.items[0];
        if (next->graph != layer->graph || !wire_is_data(next->outputs.count ? next->outputs.items[0] : NULL)) return;
        if (!absorb(g, product, next, axis)) return;
        next->absorbed_by = layer;
        result = product->result = next->outputs.items[0];
    }
}

void find_products(Network *network) {
    LIST_EACH (each, network->layers) {
        Layer *layer = *each;
        if (!(layer->traits & TRAIT_PRODUCT)) continue;
        WeightedProduct *product = NEW(network->arena, WeightedProduct);
        layer->obstacle = read_product(network->graph, layer, product);
        if (layer->obstacle) continue;
        layer->product = product;
        absorb_followers(network->graph, layer);
    }
}

static double typical_size(const Wire *wire, int axis) {
    const Shape *shape = &wire->own->shape;
    return shape->rank ? MAX(1, (double)dim_typical(shape->dims[(axis + shape->rank) % shape->rank])) : 1;
}

double layer_multiply_adds(const Layer *layer) {
    const OnnxNode *node = layer->node;
    const Wire *x = input_of(layer, 0), *w = input_of(layer, 1);
    if (!(layer->traits & TRAIT_PRODUCT) || !wire_is_float(x) || !wire_is_float(w)) return 0;
    if (!wire_is_data(x) && !wire_is_data(w)) return 0;
    if (!(layer->traits & TRAIT_HALF)) // recurrent: each step of each row meets both matrices
        return wire_elements(x) / typical_size(x, -1) * (wire_elements(w) + wire_elements(input_of(layer, 2)));
    double outputs = wire_elements(layer->outputs.items[0]);
    if (onnx_is(node, "Conv")) return outputs * wire_elements(w) / typical_size(w, 0);
    if (onnx_is(node, "ConvTranspose")) return wire_elements(x) * wire_elements(w) / typical_size(w, 0);
    if (!strcmp(node->op_type, "MultiHeadAttention") || onnx_is(node, "Attention"))
        return (outputs + wire_elements(x)) * typical_size(w, -2);
    return outputs * typical_size(x, onnx_int(node, "transA", 0) ? -2 : -1);
}

double network_multiply_adds(const Network *network) {
    double total = 0;
    LIST_EACH (layer, network->layers) total += layer_multiply_adds(*layer);
    return total;
}

double network_work(const Network *network) {
    enum { OPERATIONS_PER_ELEMENT = 40 }; // what a product does in the time that it takes to store and load one
    double total = 1 + 2 * network_multiply_adds(network);
    LIST_EACH (wire, network->wires) {
        if ((*wire)->is_signal) total += OPERATIONS_PER_ELEMENT * wire_elements(*wire);
    }
    return total;
}
