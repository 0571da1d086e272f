// Picks the float layers that run in FP16: those whose tensors the placement allows, where one would be stored.
#include "compile/analyses/half.h"
#include "quant/calibrate/peaks.h"
#include "quant/network/sets.h"
#include "quant/quantizer.h"

static int data_inputs(const Layer *layer) { return layer->traits & TRAIT_FIRST_ONLY ? 1 : layer->inputs.count; }

// Why the tensor cannot be FP16, or NULL.
static const char *misfit(Quantizer *q, const Wire *wire) {
    const char *why = wire_is_float(wire) ? half_misfit(q->half, wire->own) : NULL;
    return why ? arena_printf(q->arena, "\"%s\" %s", wire->name, why) : NULL;
}

static HalfNeed need_of(const Quantizer *q, const Wire *wire) {
    return wire_is_float(wire) ? half_need(q->half, wire->own) : NEED_NOTHING;
}

static bool is_rounded(const Layer *layer, const Precision *precisions) {
    return layer && precision_is_quantized(precisions[layer->id]);
}

static const Wire *result_of(const Layer *layer, const Precision *precisions) {
    return layer->product && is_rounded(layer, precisions) ? layer->product->result : layer->outputs.items[0];
}

// A state that comes from the data may go round from run to run, and would be rounded each time.
static bool is_given_state(const Layer *recurrent) {
    enum { FIRST_STATE = 5 };
    for (int i = FIRST_STATE; i < recurrent->inputs.count; i++)
        if (recurrent->inputs.items[i] && recurrent->inputs.items[i]->is_signal) return true;
    return false;
}

// A layer's inputs and result share a type in ONNX, so a product rounds a result whose digits matter, as it does its
// inputs.
static bool is_candidate(const Quantizer *q, const Layer *layer, const Precision *precisions) {
    Precision precision = precisions[layer->id];
    if (!(layer->traits & TRAIT_HALF) || (precision != PRECISION_FP16 && precision != PRECISION_INT4)) return false;
    const Wire *result = layer->outputs.items[0];
    if (is_rounded(layer->absorbed_by, precisions) || !result || !result->depth || !wire_is_float(result)) return false;
    if (result->value->type != TYPE_F32) return false;
    if (layer->traits & TRAIT_RECURRENT ? is_given_state(layer)
                                        : layer->outputs.count > 1 && !(layer->traits & TRAIT_VIEW))
        return false;
    if (layer->was_quantized || (layer->is_in_loop && precision != PRECISION_INT4)) return false;
    if (layer->traits & TRAIT_PRODUCT) return need_of(q, result_of(layer, precisions)) != NEED_RANGE;
    LIST_EACH (input, layer->inputs)
        if (*input &&
            (wire_is_dequantized(*input) || (layer->traits & TRAIT_POINTWISE && need_of(q, *input) == NEED_RANGE)))
            return false;
    return !need_of(q, result);
}

static const char *layer_misfit(Quantizer *q, const Layer *layer, const Precision *precisions) {
    const char *why = misfit(q, result_of(layer, precisions));
    for (int i = 0; !why && i < data_inputs(layer); i++) why = misfit(q, layer->inputs.items[i]);
    for (int i = 0; !why && i < layer->outputs.count; i++) why = misfit(q, layer->outputs.items[i]);
    return why;
}

static bool fuses(const Layer *layer) { return layer->traits & (TRAIT_POINTWISE | TRAIT_VIEW); }

// ONNX Runtime's optimizer crashes on an FP16 Transpose that several float MatMuls read.
static bool is_shared_transpose(const Layer *layer, const Precision *precisions) {
    int products = 0;
    LIST_EACH (reader, layer->outputs.items[0]->readers)
        products += onnx_is((*reader)->node, "MatMul") && !is_rounded(*reader, precisions);
    return onnx_is(layer->node, "Transpose") && products > 1;
}

// Whether a float tensor next to the layer has to be stored. What is not stored may as well stay FP32.
static bool needs_storage(const Layer *layer, const Precision *precisions) {
    if (!fuses(layer)) return true;
    const Wire *result = layer->outputs.items[0];
    LIST_EACH (input, layer->inputs) {
        if (*input && (*input)->is_signal && (*input)->kernel != result->kernel) return true;
    }
    LIST_EACH (reader, result->readers) {
        if (!fuses(*reader) && !is_rounded(*reader, precisions)) return true;
    }
    return false;
}

// Keeps FP16 in those connected regions where something is stored.
static void drop_idle_regions(Quantizer *q, const Precision *precisions, bool *half) {
    Layers layers = q->network->layers;
    int *regions = sets_new(q->arena, layers.count);
    bool *stores = NEW_ARRAY(q->arena, bool, layers.count);
    LIST_EACH (layer, layers) {
        LIST_EACH (input, (*layer)->inputs) {
            const Layer *writer = *input ? (*input)->writer : NULL;
            if (writer && is_rounded(writer->absorbed_by, precisions)) writer = writer->absorbed_by;
            if (writer && half[writer->id] && half[(*layer)->id]) sets_join(regions, writer->id, (*layer)->id);
        }
    }
    for (int id = 0; id < layers.count; id++)
        if (half[id] && needs_storage(layers.items[id], precisions)) stores[sets_root(regions, id)] = true;
    for (int id = 0; id < layers.count; id++) half[id] &= stores[sets_root(regions, id)];
}

bool *pick_half(Quantizer *q, const Precision *precisions, const char **why_not) {
    Layers layers = q->network->layers;
    bool *half = NEW_ARRAY(q->arena, bool, layers.count);
    if (q->settings->float_type == FLOAT_FP32) return half;
    if (!q->half)
        q->half = place_half(q->g, TYPE_F16, statistics_peaks(q->arena, q->statistics, &q->network->own_values));
    for (int id = 0; id < layers.count; id++) {
        if (!is_candidate(q, layers.items[id], precisions)) continue;
        const char *why = layer_misfit(q, layers.items[id], precisions);
        half[id] = !why && !is_shared_transpose(layers.items[id], precisions);
        if (why_not) why_not[id] = why;
    }
    drop_idle_regions(q, precisions, half);
    return half;
}
