// Writes the quantized form of a product.
#include "quant/emit/writer.h"

#include <string.h>

static const char *add_integers(ModelWriter *e, const Layer *layer, const char *suffix, const int64_t *values,
                                int count) {
    return add_initializer(e->q, e->model, part_name(e, layer->name, suffix),
                           &(Tensor){TYPE_I64, 1, {count}, (void *)values});
}

static bool pads_first(const ModelWriter *e, const Layer *layer) {
    const WeightedProduct *product = layer->product;
    bool has_pads = false;
    for (int i = 0; i < COUNT_OF(product->pads); i++) has_pads |= product->pads[i] != 0;
    return has_pads && activation_coding(e->q, layer->activations.items[0], e->precisions[layer->id])->shifts;
}

// The padding is shifted with the rest, and the compiler makes it the convolution's own again.
static const char *padded_form(ModelWriter *e, const Layer *layer) {
    const Activation *activation = layer->activations.items[0];
    const Wire *wire = activation->wire;
    const char *x = e->forms[wire->id].name ? form_as(e, wire, TYPE_F32) : write_decoding(e, activation, NULL);
    const char *pads = add_integers(e, layer, "pads", layer->product->pads, 2 * wire->value->shape.rank);
    x = write_node(e, "Pad", NAMES(x, pads), layer->name, "padded")->output[0];
    return write_coding(e, x, activation, activation_coding(e->q, activation, PRECISION_INT8));
}

// ONNX Runtime looks for a DQ's weights in its own graph alone.
static void move_into_branch(ModelWriter *e, const char *name) {
    OnnxGraph *top = e->model->graph;
    for (size_t i = 0; e->graph != top && i < top->n_initializer; i++) {
        if (strcmp(top->initializer[i]->name, name) != 0) continue;
        ONNX_APPEND(e->model, e->graph, initializer, top->initializer[i]);
        top->initializer[i] = top->initializer[--top->n_initializer];
    }
}

// A grouped transposed convolution has no axis of output channels, so its weights are rearranged after their DQ.
static const char *channels_first(ModelWriter *e, const Layer *layer, const char *weights) {
    const WeightedProduct *product = layer->product;
    const Shape *shape = &layer->inputs.items[1]->value->shape;
    int64_t sizes[MAX_RANK] = {product->groups, product->outputs / product->groups, product->channels, product->taps};
    weights =
        write_node(e, "Reshape", NAMES(weights, add_integers(e, layer, "groups", sizes, 4)), layer->name, "grouped")
            ->output[0];
    OnnxNode *swapped = write_node(e, "Transpose", NAMES(weights), layer->name, "swapped");
    onnx_set_ints(e->model, swapped, "perm", (int64_t[]){0, 2, 1, 3}, 4);
    for (int axis = 0; axis < shape->rank; axis++) sizes[axis] = shape->dims[axis]->value;
    const char *own_shape = add_integers(e, layer, "shape", sizes, shape->rank);
    return write_node(e, "Reshape", NAMES(swapped->output[0], own_shape), layer->name, "joined")->output[0];
}

// Without VNNI, ONNX Runtime's sums are exact only if it makes the weights unsigned, and for that it needs these.
static const char *add_zero_points(ModelWriter *e, const Layer *layer) {
    if (e->precisions[layer->id] != PRECISION_INT8) return NULL;
    int64_t count = layer->product->outputs;
    const char *name = add_initializer(e->q, e->model, part_name(e, layer->name, "int8_zero_points"),
                                       &(Tensor){TYPE_I8, 1, {count}, NEW_ARRAY(&e->model->arena, int8_t, count)});
    move_into_branch(e, name);
    return name;
}

static const char *add_weights(ModelWriter *e, const Layer *layer, const Rounded *rounded) {
    move_into_branch(e, rounded->weights);
    move_into_branch(e, rounded->scales);
    bool in_blocks = e->precisions[layer->id] == PRECISION_INT4;
    const char *zeros = add_zero_points(e, layer);
    OnnxNode *node =
        write_node(e, "DequantizeLinear", NAMES(rounded->weights, rounded->scales, zeros), layer->name, "weights");
    onnx_set_int(e->model, node, "axis", in_blocks ? !rounded->output_axis : rounded->output_axis);
    if (in_blocks) onnx_set_int(e->model, node, "block_size", block_size(e->q, layer->product->channels));
    bool is_rearranged = onnx_is(layer->node, "ConvTranspose") && !rounded->output_axis;
    return is_rearranged ? channels_first(e, layer, node->output[0]) : node->output[0];
}

DType written_type(const ModelWriter *e, const Layer *layer) {
    DType own = layer->product->result->value->type;
    if (e->precisions[layer->id] != PRECISION_INT4 || e->gates) return TYPE_F32;
    if (e->half[layer->id]) return TYPE_F16;
    return dtype_bytes(own) == 2 && e->q->settings->float_type != FLOAT_FP32 ? own : TYPE_F32;
}

OnnxNode *write_product(ModelWriter *e, const Layer *layer) {
    Precision precision = e->precisions[layer->id];
    const Rounded *rounded = layer_rounded(e->q, layer, precision);
    const Activation *activation = layer->activations.items[0];
    bool is_plain = precision == PRECISION_INT4 && !activation_coding(e->q, activation, precision)->factors;
    bool is_padded = pads_first(e, layer);
    DType type = written_type(e, layer);
    const char *x = is_plain    ? form_as(e, activation->wire, type)
                    : is_padded ? padded_form(e, layer)
                                : coded_form(e, activation, precision);
    const char *weights = add_weights(e, layer, rounded), *bias = rounded->bias;
    if (type != TYPE_F32) {
        x = is_plain ? x : write_cast(e, x, type)->output[0];
        weights = write_cast(e, weights, type)->output[0];
        bias = bias ? write_cast(e, bias, type)->output[0] : NULL;
    }
    const OnnxNode *original = layer->node;
    bool is_matmul = onnx_is(original, "MatMul");
    OnnxNode *node = write_node(e, original->op_type, NAMES(x, weights, is_matmul ? NULL : bias), layer->name, "sums");
    if (!e->gates) node->name = (char *)layer->name;
    if (onnx_is(original, "Gemm")) {
        onnx_set_int(e->model, node, "transA", onnx_int(original, "transA", 0));
        onnx_set_int(e->model, node, "transB", 1);
    } else {
        for (size_t i = 0; i < original->n_attribute; i++)
            ONNX_APPEND(e->model, node, attribute, original->attribute[i]);
    }
    if (is_padded) {
        onnx_remove_attribute(node, "pads");
        onnx_remove_attribute(node, "auto_pad");
    }
    return is_matmul && bias ? write_node(e, "Add", NAMES(node->output[0], bias), layer->name, "biased") : node;
}
