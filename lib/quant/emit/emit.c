// Writes a placement into a copy of the model. A tensor keeps its name for as long as it keeps its meaning, in
// whichever float type; its other forms are made when first read.
#include "quant/network/branches.h"
#include "quant/quantizer.h"

#include <stdlib.h>
#include <string.h>

// The forms that a tensor has so far.
typedef struct Forms {
    const char *name; // as it is computed; NULL until its writer is emitted, and for a carrier's output
    DType type;
    const char *half, *single, *original;
    const char *coded[QUANTIZED_PRECISIONS]; // after the DQ
    const char *restored;                    // the INT8 form, with its factors and shifts undone
} Forms;

typedef struct ModelWriter {
    Quantizer *q;
    OnnxModel *model;
    PlacedNodes nodes; // the model's, by layer
    OnnxGraph *graph;  // that new nodes go to
    const Precision *precisions;
    const bool *half;  // by layer
    const char *gates; // the input of a gated model, or NULL
    Forms *forms;      // by wire
} ModelWriter;

static const char *named(ModelWriter *e, const char *stem, const char *suffix) {
    return arena_printf(&e->model->arena, "%s/%s", stem, suffix);
}

static OnnxNode *add(ModelWriter *e, const char *op_type, const char *const *inputs, const char *stem,
                     const char *suffix) {
    return onnx_add_node(e->model, e->graph, op_type, inputs, named(e, stem, suffix));
}

static OnnxNode *add_cast(ModelWriter *e, const char *name, DType type) {
    OnnxNode *node = add(e, "Cast", NAMES(name), name, dtype_name(type));
    onnx_set_int(e->model, node, "to", type);
    return node;
}

static const char *add_number(ModelWriter *e, const char *stem, const char *suffix, DType type, double value) {
    int64_t element = 0;
    number_store(type, &element, 0,
                 dtype_is_float(type) ? (Number){.real = value} : (Number){.integer = (int64_t)value});
    return add_initializer(e->q, e->model, named(e, stem, suffix), &(Tensor){.type = type, .data = &element});
}

// Multiplies or adds by a value for each of an activation's channels, or by a scalar when those are all alike.
static const char *by_channel(ModelWriter *e, const char *op_type, const char *x, const Activation *activation,
                              const float *values, const char *suffix) {
    if (!values) return x;
    Tensor tensor = {
        TYPE_F32, activation->wire->value->shape.rank - activation->axis, {activation->channels}, (void *)values};
    for (int k = 1; k < tensor.rank; k++) tensor.dims[k] = 1;
    bool are_alike = true;
    for (int64_t c = 1; c < activation->channels; c++) are_alike &= values[c] == values[0];
    if (are_alike) tensor.rank = 0;
    const char *constant =
        add_initializer(e->q, e->model, named(e, named(e, activation->wire->name, suffix), "by"), &tensor);
    return add(e, op_type, NAMES(x, constant), activation->wire->name, suffix)->output[0];
}

static const char *convert_constant(ModelWriter *e, const Wire *wire, DType type) {
    Tensor tensor = {type, wire->value->shape.rank, .data = fold_scratch(e->q, cast(e->q->g, wire->value, type))};
    for (int k = 0; k < tensor.rank; k++) tensor.dims[k] = wire->value->shape.dims[k]->value;
    const char *name = add_initializer(e->q, e->model, named(e, wire->name, dtype_name(type)), &tensor);
    arena_free(&e->q->scratch);
    return name;
}

// A tensor's forms are made in the graph that computes it, so that all its readers can share them. Returns the graph to
// go back to.
static OnnxGraph *enter_graph_of(ModelWriter *e, const Wire *wire) {
    OnnxGraph *current = e->graph;
    e->graph = wire->writer ? e->nodes.items[wire->writer->id].graph : e->model->graph;
    return current;
}

static const char *read_as(ModelWriter *e, const Wire *wire, DType type) {
    Forms *forms = &e->forms[wire->id];
    if (forms->type == type) return forms->name;
    const char **form = type == TYPE_F16 ? &forms->half : type == TYPE_F32 ? &forms->single : &forms->original;
    if (*form) return *form;
    if (wire->value->constant && !wire_is_dequantized(wire)) return *form = convert_constant(e, wire, type);
    OnnxGraph *current = enter_graph_of(e, wire);
    *form = add_cast(e, forms->name, type)->output[0];
    e->graph = current;
    return *form;
}

// Makes an output of `node`, which is of `type`, the wire's value.
static void define(ModelWriter *e, const Wire *wire, OnnxNode *node, int slot, DType type) {
    bool casts_back = wire->pinned && type != wire->value->type;
    const char *name = casts_back ? onnx_unique_name(e->model, "%s/%s", wire->name, dtype_name(type)) : wire->name;
    onnx_set_output(e->model, node, (size_t)slot, name);
    Forms *forms = &e->forms[wire->id];
    *forms = (Forms){.name = name, .type = type};
    if (!casts_back) return;
    onnx_set_output(e->model, add_cast(e, name, wire->value->type), 0, wire->name);
    if (wire->value->type == TYPE_F32) forms->single = wire->name;
}

// ONNX Runtime copies a pair to the far side of a MaxPool, or of the Reshape that it puts before a MatMul and an Add of
// a vector. It then makes the copy unsigned, and finds it mistyped. It leaves a DQ with no zero point signed.
static bool is_copied_by_runtime(const Activation *activation) {
    LIST_EACH (each, activation->readers) {
        const Layer *reader = *each;
        if (reader->role == ROLE_READER && onnx_is(reader->node, "MaxPool")) return true;
        if (!reader->product || activation->wire->value->shape.rank < 3 || !onnx_is(reader->node, "MatMul")) continue;
        LIST_EACH (next, reader->product->result->readers) {
            LIST_EACH (term, (*next)->inputs)
                if (onnx_is((*next)->node, "Add") && wire_is_float(*term) && (*term)->value->shape.rank == 1)
                    return true;
        }
    }
    return false;
}

static const char *add_pair(ModelWriter *e, const char *name, const Wire *wire, const Coding *coding) {
    bool is_at_risk = coding->type == TYPE_I8 && is_copied_by_runtime(wire->activation);
    bool turns_unsigned = is_at_risk && coding->zero_point;
    DType type = turns_unsigned ? TYPE_U8 : coding->type;
    const char *stem = named(e, wire->name, dtype_name(type));
    const char *scale = add_number(e, stem, "scale", TYPE_F32, coding->scale);
    const char *zero = add_number(e, stem, "zero_point", type, coding->zero_point + 128 * turns_unsigned);
    const char *codes = add(e, "QuantizeLinear", NAMES(name, scale, zero), stem, "quantized")->output[0];
    if (is_at_risk && !turns_unsigned) zero = NULL;
    return add(e, "DequantizeLinear", NAMES(codes, scale, zero), stem, "dequantized")->output[0];
}

static const char *read_coded(ModelWriter *e, const Activation *activation, Precision precision) {
    const Wire *wire = activation->wire;
    const char **coded = &e->forms[wire->id].coded[precision];
    if (*coded) return *coded;
    const Coding *coding = activation_coding(e->q, activation, precision);
    OnnxGraph *current = enter_graph_of(e, wire);
    const char *name = by_channel(e, "Mul", read_as(e, wire, TYPE_F32), activation, coding->factors, "smoothed");
    name = by_channel(e, "Add", name, activation, coding->shifts, "shifted");
    *coded = coding->type ? add_pair(e, name, wire, coding) : name;
    e->graph = current;
    return *coded;
}

static const char *read_restored(ModelWriter *e, const Activation *activation) {
    const char **restored = &e->forms[activation->wire->id].restored;
    if (*restored) return *restored;
    const Coding *coding = activation_coding(e->q, activation, PRECISION_INT8);
    float *inverses = coding->factors ? NEW_ARRAY(&e->model->arena, float, activation->channels) : NULL;
    float *offsets = coding->shifts ? NEW_ARRAY(&e->model->arena, float, activation->channels) : NULL;
    for (int64_t c = 0; inverses && c < activation->channels; c++) inverses[c] = 1 / coding->factors[c];
    for (int64_t c = 0; offsets && c < activation->channels; c++) offsets[c] = -coding->shifts[c];
    OnnxGraph *current = enter_graph_of(e, activation->wire);
    const char *name =
        by_channel(e, "Add", read_coded(e, activation, PRECISION_INT8), activation, offsets, "unshifted");
    *restored = by_channel(e, "Mul", name, activation, inverses, "restored");
    e->graph = current;
    return *restored;
}

static OnnxNode *add_gate(ModelWriter *e, const Layer *layer, const char *on, const char *off) {
    const char *place = add_number(e, layer->name, "place", TYPE_I64, layer->id);
    const char *gate = add(e, "Gather", NAMES(e->gates, place), layer->name, "gate")->output[0];
    return add(e, "Where", NAMES(gate, on, off), layer->name, "gated");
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

static const char *add_weights(ModelWriter *e, const Layer *layer, const Rounded *rounded) {
    move_into_branch(e, rounded->weights);
    move_into_branch(e, rounded->scales);
    bool in_blocks = e->precisions[layer->id] == PRECISION_INT4;
    OnnxNode *node = add(e, "DequantizeLinear", NAMES(rounded->weights, rounded->scales), layer->name, "weights");
    onnx_set_int(e->model, node, "axis", in_blocks ? !rounded->output_axis : rounded->output_axis);
    if (in_blocks) onnx_set_int(e->model, node, "block_size", block_size(e->q, layer->product->channels));
    return node->output[0];
}

// A product of INT4 weights keeps the type of a source that has 16 bits.
static DType product_type(const ModelWriter *e, const Layer *layer) {
    DType own = layer->product->result->value->type;
    if (e->precisions[layer->id] != PRECISION_INT4 || e->gates) return TYPE_F32;
    return e->half[layer->id]                                                  ? TYPE_F16
           : dtype_bytes(own) == 2 && e->q->settings->float_type != FLOAT_FP32 ? own
                                                                               : TYPE_F32;
}

// Returns the last node of the product's quantized form, which also stands for the nodes that it absorbs.
static OnnxNode *add_product(ModelWriter *e, const Layer *layer) {
    Precision precision = e->precisions[layer->id];
    const Rounded *rounded = layer_rounded(e->q, layer, precision);
    const Activation *activation = layer->activations.items[0];
    bool is_plain = precision == PRECISION_INT4 && !activation_coding(e->q, activation, precision)->factors;
    DType type = product_type(e, layer);
    const char *x = is_plain ? read_as(e, activation->wire, type) : read_coded(e, activation, precision);
    const char *weights = add_weights(e, layer, rounded), *bias = rounded->bias;
    if (type != TYPE_F32) {
        x = is_plain ? x : add_cast(e, x, type)->output[0];
        weights = add_cast(e, weights, type)->output[0];
        bias = bias ? add_cast(e, bias, type)->output[0] : NULL;
    }
    const OnnxNode *original = layer->node;
    bool is_matmul = onnx_is(original, "MatMul");
    OnnxNode *node = add(e, original->op_type, NAMES(x, weights, is_matmul ? NULL : bias), layer->name, "sums");
    if (!e->gates) node->name = (char *)layer->name;
    if (onnx_is(original, "Gemm")) {
        onnx_set_int(e->model, node, "transA", onnx_int(original, "transA", 0));
        onnx_set_int(e->model, node, "transB", 1);
    } else {
        for (size_t i = 0; i < original->n_attribute; i++)
            ONNX_APPEND(e->model, node, attribute, original->attribute[i]);
    }
    return is_matmul && bias ? add(e, "Add", NAMES(node->output[0], bias), layer->name, "biased") : node;
}

// A carrier works on coded values, which its family gives one meaning, so its Q rounds nothing.
static void emit_carrier(ModelWriter *e, const Layer *layer, OnnxNode *node) {
    for (int i = 0; i < layer->inputs.count; i++) {
        const Wire *input = layer->inputs.items[i];
        if (input && layer_reads_activation(layer, input))
            onnx_set_input(e->model, node, (size_t)i, read_coded(e, input->activation, PRECISION_INT8));
        else if (wire_is_float(input))
            onnx_set_input(e->model, node, (size_t)i, read_as(e, input, input->value->type));
    }
    for (int i = 0; i < layer->outputs.count; i++) {
        const Wire *output = layer->outputs.items[i];
        onnx_set_output(e->model, node, (size_t)i, onnx_unique_name(e->model, "%s/coded", output->name));
        const char *coded =
            add_pair(e, node->output[i], output, activation_coding(e->q, output->activation, PRECISION_INT8));
        e->forms[output->id] = (Forms){.coded[PRECISION_INT8] = coded};
    }
}

static const char *read_input(ModelWriter *e, const Layer *layer, int slot, DType type) {
    const Wire *wire = layer->inputs.items[slot];
    const Forms *forms = &e->forms[wire->id];
    if (layer->traits & TRAIT_SIZES) return forms->name ? forms->name : forms->coded[PRECISION_INT8];
    if (layer->role == ROLE_READER && e->precisions[layer->id] == PRECISION_INT8 &&
        layer_reads_activation(layer, wire)) {
        const char *restored = read_restored(e, wire->activation);
        return e->gates ? add_gate(e, layer, restored, read_as(e, wire, TYPE_F32))->output[0] : restored;
    }
    return read_as(e, wire, type && !(slot && layer->traits & TRAIT_FIRST_ONLY) ? type : wire->value->type);
}

static void emit_float(ModelWriter *e, const Layer *layer, OnnxNode *node) {
    bool reads_activations = layer->role == ROLE_READER && e->precisions[layer->id] == PRECISION_INT8;
    DType type = e->half[layer->id] ? TYPE_F16 : reads_activations ? TYPE_F32 : TYPE_NONE; // none keeps the model's
    for (int i = 0; i < layer->inputs.count; i++)
        if (wire_is_float(layer->inputs.items[i]))
            onnx_set_input(e->model, node, (size_t)i, read_input(e, layer, i, type));
    for (int i = 0; i < layer->outputs.count; i++) {
        const Wire *output = layer->outputs.items[i];
        if (wire_is_float(output)) define(e, output, node, i, type ? type : output->value->type);
    }
}

static bool is_rounded(const ModelWriter *e, const Layer *layer) {
    return layer && layer->role == ROLE_PRODUCT && precision_is_quantized(e->precisions[layer->id]);
}

// Once the float form of a product's result is there, a gate chooses between the two.
static void gate_product(ModelWriter *e, const Layer *product, OnnxNode *last) {
    const Wire *result = product->product->result;
    onnx_set_output(e->model, last, 0, onnx_unique_name(e->model, "%s/float", result->name));
    const char *off =
        result->value->type == TYPE_F32 ? last->output[0] : add_cast(e, last->output[0], TYPE_F32)->output[0];
    define(e, result, add_gate(e, product, add_product(e, product)->output[0], off), 0, TYPE_F32);
}

static void emit_layer(ModelWriter *e, const Layer *layer) {
    OnnxNode *node = e->nodes.items[layer->id].node;
    e->graph = e->nodes.items[layer->id].graph;
    const Layer *product = layer->absorbed_by ? layer->absorbed_by : layer;
    if (is_rounded(e, product) && !e->gates) {
        node->n_output = 0; // so nothing needs it
        if (product == layer) define(e, layer->product->result, add_product(e, layer), 0, product_type(e, layer));
    } else if (layer->role == ROLE_CARRIER && e->precisions[layer->id] == PRECISION_INT8 && !e->gates) {
        emit_carrier(e, layer, node);
    } else {
        emit_float(e, layer, node);
        if (is_rounded(e, product) && product->product->result->writer == layer) gate_product(e, product, node);
    }
}

static int by_name(const void *a, const void *b) {
    return strcmp((*(OnnxTensor *const *)a)->name, (*(OnnxTensor *const *)b)->name);
}

static void finish(ModelWriter *e) {
    OnnxGraph *graph = e->model->graph;
    LIST_EACH (placed, e->nodes) placed->graph->n_value_info = 0;
    // The order in which weights were rounded depends on the search, and the file should not.
    if (graph->n_initializer) qsort((void *)graph->initializer, graph->n_initializer, sizeof(OnnxTensor *), by_name);
    must(e->q, onnx_tidy(e->model, e->q->g->err));
}

static void round_weights(ModelWriter *e) {
    Quantizer *q = e->q;
    progress_begin(q->options.progress, "rounding weights", q->network->layers.count);
    LIST_EACH (layer, q->network->layers) {
        if (is_rounded(e, *layer)) layer_rounded(q, *layer, e->precisions[(*layer)->id]);
        progress_advance(q->options.progress, 1);
    }
    progress_end(q->options.progress);
}

static void emit(Quantizer *q, const Precision *precisions, bool gated) {
    const Network *network = q->network;
    ModelWriter e = {.q = q, .precisions = precisions};
    onnx_close(q->trial);
    q->trial = NULL;
    round_weights(&e);
    e.model = q->trial = onnx_copy(q->weights);
    Arena *arena = &e.model->arena;
    e.half = gated ? NEW_ARRAY(arena, bool, network->layers.count) : pick_half(q, precisions, NULL);
    e.nodes = branch_nodes(arena, e.model->graph, &q->g->named);
    e.forms = NEW_ARRAY(arena, Forms, network->wires.count);
    LIST_EACH (wire, network->wires) {
        if (wire_is_float(*wire)) e.forms[(*wire)->id] = (Forms){.name = (*wire)->name, .type = (*wire)->value->type};
    }
    if (gated) {
        e.gates = onnx_unique_name(e.model, "gates");
        int64_t count = network->layers.count;
        ONNX_APPEND(e.model, e.model->graph, input, onnx_value_info(e.model, e.gates, TYPE_BOOL, &count, 1));
    }
    LIST_EACH (layer, network->layers) emit_layer(&e, *layer);
    finish(&e);
}

void emit_model(Quantizer *q, const Precision *precisions) { emit(q, precisions, false); }
void emit_gated_model(Quantizer *q, const Precision *precisions) { emit(q, precisions, true); }
