// Writes a placement into a copy of the model, a layer at a time.
#include "quant/emit/writer.h"
#include "quant/scales/tied.h"

#include <stdlib.h>
#include <string.h>

static OnnxNode *add_gate(ModelWriter *e, const Layer *layer, const char *on, const char *off) {
    const char *place = write_number(e, layer->name, "place", TYPE_I64, layer->id);
    const char *gate = write_node(e, "Gather", NAMES(e->gates, place), layer->name, "gate")->output[0];
    return write_node(e, "Where", NAMES(gate, on, off), layer->name, "gated");
}

// A carrier works on coded values, which its family gives one meaning, so its Q rounds nothing.
static void emit_carrier(ModelWriter *e, const Layer *layer, OnnxNode *node) {
    for (int i = 0; i < layer->inputs.count; i++) {
        const Wire *input = layer->inputs.items[i];
        if (input && layer_reads_activation(layer, input))
            onnx_set_input(e->model, node, (size_t)i, coded_form(e, input->activation, PRECISION_INT8));
        else if (wire_is_float(input))
            onnx_set_input(e->model, node, (size_t)i, form_as(e, input, input->value->type));
    }
    for (int i = 0; i < layer->outputs.count; i++) {
        const Wire *output = layer->outputs.items[i];
        onnx_set_output(e->model, node, (size_t)i, onnx_unique_name(e->model, "%s/coded", output->name));
        const char *coded =
            write_pair(e, node->output[i], output, activation_coding(e->q, output->activation, PRECISION_INT8));
        e->forms[output->id] = (Forms){.coded[PRECISION_INT8] = coded};
    }
}

static const char *read_input(ModelWriter *e, const Layer *layer, int slot, DType type) {
    const Wire *wire = layer->inputs.items[slot];
    const Forms *forms = &e->forms[wire->id];
    if (layer->traits & TRAIT_SIZES) return forms->name ? forms->name : forms->coded[PRECISION_INT8];
    if (layer->role == ROLE_READER && e->precisions[layer->id] == PRECISION_INT8 &&
        layer_reads_activation(layer, wire)) {
        const char *restored = restored_form(e, wire->activation);
        return e->gates ? add_gate(e, layer, restored, form_as(e, wire, TYPE_F32))->output[0] : restored;
    }
    return form_as(e, wire, type && !(slot && layer->traits & TRAIT_FIRST_ONLY) ? type : wire->value->type);
}

static void emit_float(ModelWriter *e, const Layer *layer, OnnxNode *node) {
    bool reads_activations = layer->role == ROLE_READER && e->precisions[layer->id] == PRECISION_INT8;
    DType type = e->half[layer->id] ? TYPE_F16 : reads_activations ? TYPE_F32 : TYPE_NONE; // none keeps the model's
    for (int i = 0; i < layer->inputs.count; i++)
        if (wire_is_float(layer->inputs.items[i]))
            onnx_set_input(e->model, node, (size_t)i, read_input(e, layer, i, type));
    for (int i = 0; i < layer->outputs.count; i++) {
        const Wire *output = layer->outputs.items[i];
        if (wire_is_float(output)) define_wire(e, output, node, i, type ? type : output->value->type);
    }
}

static bool is_rounded(const ModelWriter *e, const Layer *layer) {
    return layer && layer->role == ROLE_PRODUCT && precision_is_quantized(e->precisions[layer->id]);
}

// Once the float form of a result is there, the product's gate chooses between it and the `rounded` one.
static void gate_result(ModelWriter *e, const Layer *product, const Wire *result, OnnxNode *last,
                        const OnnxNode *rounded) {
    onnx_set_output(e->model, last, 0, onnx_unique_name(e->model, "%s/float", result->name));
    const char *off =
        result->value->type == TYPE_F32 ? last->output[0] : write_cast(e, last->output[0], TYPE_F32)->output[0];
    define_wire(e, result, add_gate(e, product, rounded->output[0], off), 0, TYPE_F32);
}

// The error of a lookup in a product's weights counts as that product's.
static void emit_tied(ModelWriter *e, const Layer *layer, OnnxNode *node, const Layer *product) {
    OnnxNode *rounded = write_lookup(e, layer, product);
    if (e->gates) {
        emit_float(e, layer, node);
        gate_result(e, product, layer->outputs.items[0], node, rounded);
    } else {
        node->n_output = 0;
        define_wire(e, layer->outputs.items[0], rounded, 0, TYPE_F32);
    }
}

static void emit_layer(ModelWriter *e, const Layer *layer) {
    OnnxNode *node = e->nodes.items[layer->id].node;
    e->graph = e->nodes.items[layer->id].graph;
    const Layer *product = layer->absorbed_by ? layer->absorbed_by : layer;
    const Layer *tied = tied_product(e->q, layer);
    if (is_rounded(e, tied) && e->precisions[tied->id] == PRECISION_INT8) {
        emit_tied(e, layer, node, tied);
    } else if (is_rounded(e, product) && !e->gates) {
        node->n_output = 0; // so nothing needs it
        if (product == layer)
            define_wire(e, layer->product->result, write_product(e, layer), 0, written_type(e, layer));
    } else if (layer->role == ROLE_CARRIER && e->precisions[layer->id] == PRECISION_INT8 && !e->gates) {
        emit_carrier(e, layer, node);
    } else {
        emit_float(e, layer, node);
        if (is_rounded(e, product) && product->product->result->writer == layer)
            gate_result(e, product, product->product->result, node, write_product(e, product));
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
