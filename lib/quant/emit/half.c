// Decides which float layers compute in FP16: those whose ranges allow it, where a tensor would be stored.
#include "quant/network/sets.h"
#include "quant/quantizer.h"

#include <math.h>

static const float half_highest = 65504;
static const float half_margin = 4;          // data may reach this far past what calibration saw
static const float half_faintest = 0x1p-12F; // a tensor whose peak is lower loses bits to underflow

typedef struct Range {
    bool known;
    float peak;  // 0 when nothing says
    bool hazard; // it takes in a constant beyond FP16, such as a mask's, whether or not the samples showed that
} Range;

// Infinities are left out: FP16 has them too.
static float constant_peak(Quantizer *q, Value *x) {
    Graph *g = q->g;
    if (dim_is(value_count(g, x), 0)) return 0;
    Value *size = unary(g, SCALAR_ABS, cast(g, x, TYPE_F32));
    size = where(g, binary(g, SCALAR_LESS, size, real(g, TYPE_F32, INFINITY)), size, real(g, TYPE_F32, 0));
    float peak =
        *(float *)fold_scratch(q, x->shape.rank ? reduce(g, SCALAR_MAX, size, (1U << x->shape.rank) - 1) : size);
    arena_free(&q->scratch);
    return peak;
}

static const Range *range_of(Quantizer *q, const Wire *wire) {
    Range *range = &q->ranges[wire->id];
    if (range->known) return range;
    const Observation *seen = statistics_find(q->statistics, wire->name);
    Number number;
    if (known_number(wire->value, &number))
        range->peak = isfinite(number.real) ? (float)fabs(number.real) : 0;
    else
        range->peak = wire->value->constant ? constant_peak(q, wire->value) : seen ? seen->peak : 0;
    range->hazard = !wire->is_signal && range->peak > half_highest;
    range->known = true;
    return range;
}

static int data_inputs(const Layer *layer) { return layer->traits & TRAIT_FIRST_ONLY ? 1 : layer->inputs.count; }

static void derive_ranges(Quantizer *q, const Layer *layer) {
    if (!(layer->traits & (TRAIT_POINTWISE | TRAIT_BOUNDED | TRAIT_UNIT))) return;
    LIST_EACH (output, layer->outputs) {
        if (!wire_is_data(*output)) continue;
        Range derived = *range_of(q, *output);
        bool is_unseen = !statistics_find(q->statistics, (*output)->name);
        for (int i = 0; i < data_inputs(layer) && !(layer->traits & TRAIT_UNIT); i++) {
            const Wire *input = layer->inputs.items[i];
            if (!wire_is_float(input) || (input->value->constant && layer->traits & TRAIT_LIMITS)) continue;
            derived.hazard |= range_of(q, input)->hazard;
            if (is_unseen && layer->traits & TRAIT_BOUNDED)
                derived.peak = fmaxf(derived.peak, range_of(q, input)->peak);
        }
        q->ranges[(*output)->id] = derived;
    }
}

// Why the tensor cannot be FP16, or NULL.
static const char *misfit(Quantizer *q, const Wire *wire) {
    if (!wire_is_float(wire)) return NULL;
    const Range *range = range_of(q, wire);
    if (range->hazard) return arena_printf(q->arena, "\"%s\" takes in a constant beyond FP16's range", wire->name);
    if (range->peak > (wire->value->constant ? half_highest : half_highest / half_margin))
        return arena_printf(q->arena, "\"%s\" reaches %.3g, too near FP16's limit", wire->name, range->peak);
    if (range->peak > 0 && range->peak < half_faintest)
        return arena_printf(q->arena, "\"%s\" is at most %.3g, too small for FP16", wire->name, range->peak);
    return NULL;
}

static bool is_rounded(const Layer *layer, const Precision *precisions) {
    return layer && precision_is_quantized(precisions[layer->id]);
}

static const Wire *result_of(const Layer *layer, const Precision *precisions) {
    return layer->product && is_rounded(layer, precisions) ? layer->product->result : layer->outputs.items[0];
}

// A divisor is often kept from zero by a constant that FP16 would round to zero.
static bool is_divisor(const Wire *wire) {
    LIST_EACH (reader, wire->readers)
        if (onnx_is((*reader)->node, "Div") && (*reader)->inputs.items[1] == wire) return wire->is_signal;
    return false;
}

static bool is_candidate(const Layer *layer, const Precision *precisions) {
    Precision precision = precisions[layer->id];
    if (!(layer->traits & TRAIT_HALF) || (precision != PRECISION_FP16 && precision != PRECISION_INT4)) return false;
    const Wire *result = layer->outputs.items[0];
    if (is_rounded(layer->absorbed_by, precisions) || !result || !result->depth || is_divisor(result)) return false;
    if (result->value->type != TYPE_F32 || (layer->outputs.count > 1 && !(layer->traits & TRAIT_VIEW))) return false;
    LIST_EACH (input, layer->inputs) {
        const Layer *writer = *input ? (*input)->writer : NULL;
        if (*input && onnx_is(layer->node, "Div") && is_divisor(*input)) return false;
        if (layer->traits & TRAIT_POINTWISE && writer && writer->traits & TRAIT_WIDE && (*input)->is_signal)
            return false;
    }
    return true;
}

static const char *layer_misfit(Quantizer *q, const Layer *layer, const Precision *precisions) {
    const char *why = misfit(q, result_of(layer, precisions));
    for (int i = 0; !why && i < data_inputs(layer); i++) why = misfit(q, layer->inputs.items[i]);
    for (int i = 0; !why && i < layer->outputs.count; i++) why = misfit(q, layer->outputs.items[i]);
    return why;
}

static bool fuses(const Layer *layer) { return layer->traits & (TRAIT_POINTWISE | TRAIT_VIEW); }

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
    if (!q->ranges) {
        q->ranges = NEW_ARRAY(q->arena, Range, q->network->wires.count);
        LIST_EACH (layer, layers) derive_ranges(q, *layer);
    }
    for (int id = 0; id < layers.count; id++) {
        if (!is_candidate(layers.items[id], precisions)) continue;
        const char *why = layer_misfit(q, layers.items[id], precisions);
        half[id] = !why;
        if (why_not) why_not[id] = why;
    }
    drop_idle_regions(q, precisions, half);
    return half;
}
