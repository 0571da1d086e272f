// The default precision of each layer, and what follows from a set of choices.
#include "base/words.h"
#include "quant/quantizer.h"

#include <math.h>
#include <string.h>

// Below these an 8-bit product saves less than rounding its input costs.
enum { NARROWEST = 16, FEWEST_VECTOR_WEIGHTS = 1 << 19 };
enum { FEWEST_SEEN = 3 }; // values of a channel. Fewer give no range on which a budget could rest.

bool pattern_add(Arena *arena, Patterns *patterns, const char *text, bool is_type_only, Error *err) {
    Pattern pattern = {.text = text, .is_type_only = is_type_only};
    int status = regcomp(&pattern.regex, text, REG_EXTENDED);
    if (status) {
        char cause[256];
        regerror(status, &pattern.regex, cause, sizeof cause);
        return error_set(err, "\"%s\" is no regular expression: %s", text, cause);
    }
    LIST_PUSH(arena, *patterns, pattern);
    return true;
}

// A pattern matches a whole operator type, or any part of a node's name.
static bool matches(const Pattern *pattern, const Layer *layer) {
    regmatch_t match;
    const char *type = layer->node->op_type;
    if (!regexec(&pattern->regex, type, 1, &match, 0) && !match.rm_so && !type[match.rm_eo]) return true;
    if (pattern->is_type_only) return false;
    return !strcmp(pattern->text, layer->name) || !regexec(&pattern->regex, layer->name, 0, NULL, 0);
}

static const Pattern *first_match(const Patterns *patterns, const Layer *layer) {
    LIST_EACH (pattern, *patterns) {
        if (matches(pattern, layer)) return pattern;
    }
    return NULL;
}

// A slip in a name would otherwise quantize the very layer that was meant to be spared.
static void check_patterns(Quantizer *q, const Patterns *patterns, const char *option) {
    LIST_EACH (pattern, *patterns) {
        Nearest nearest = {.typed = pattern->text};
        bool is_used = pattern->is_type_only;
        LIST_EACH (layer, q->network->layers) is_used = is_used || matches(pattern, *layer);
        if (is_used) continue;
        LIST_EACH (layer, q->network->layers) {
            nearest_offer(&nearest, (*layer)->name);
            nearest_offer(&nearest, (*layer)->node->op_type);
        }
        error_set(q->g->err, "%s '%s' matches no node's name or operator type", option, pattern->text);
        if (nearest.best) error_hint(q->g->err, "%s '%s'", option, nearest.best);
        graph_raise(q->g);
    }
}

static bool is_matrix_product(const Layer *layer) {
    return layer->role == ROLE_PRODUCT && (onnx_is(layer->node, "MatMul") || onnx_is(layer->node, "Gemm"));
}

const char *precision_obstacle(const Quantizer *q, const Layer *layer, Precision precision) {
    if (!precision_is_quantized(precision)) return NULL;
    if (layer->role == ROLE_NONE) return layer->obstacle ? layer->obstacle : "it reads no tensor that can be 8-bit";
    if (precision == PRECISION_INT4) return is_matrix_product(layer) ? NULL : "INT4 is for MatMul and Gemm";
    if (precision == PRECISION_FP8 && layer->role != ROLE_PRODUCT) return "FP8 is for products";
    LIST_EACH (activation, layer->activations) {
        if (q->profiles[(*activation)->id].usable) continue;
        const Observation *seen = statistics_find(q->statistics, (*activation)->wire->name);
        if (!seen) return "there are no statistics for its input";
        return isfinite(seen->peak) ? "no sample reached it" : "its input held NaN or infinity in calibration";
    }
    return NULL;
}

// Why the precision is a poor default for a layer that could have it, or NULL.
static const char *drawback(const Quantizer *q, const Layer *layer, Precision precision) {
    const WeightedProduct *product = layer->product;
    if (layer->role != ROLE_PRODUCT) return NULL;
    int64_t length = product->channels * product->taps;
    if (precision == PRECISION_INT4) {
        if (product->result->pinned) return "it writes an output, where no later layer evens out INT4's error";
        if (length % block_size(q, length) == 0) return NULL;
        return length % 32 ? "no block divides its rows" : "only --block-size 32 divides its rows";
    }
    if (is_matrix_product(layer) && MIN(length, product->outputs) < NARROWEST)
        return "slower in 8 bits: it is too narrow";
    const Shape *shape = &product->result->value->shape;
    bool is_gate = product->result->is_map;
    for (int k = 2; k < shape->rank; k++) is_gate &= dim_is(shape->dims[k], 1);
    if (is_gate && length * product->outputs < FEWEST_VECTOR_WEIGHTS)
        return "slower in 8 bits: it is a small matrix times a vector";
    if (q->judge && !isinf(q->options.max_error) && q->profiles[layer->activations.items[0]->id].count < FEWEST_SEEN)
        return "calibration saw too few values of its input to give it a range: give more samples";
    return NULL;
}

static Choice default_choice(Quantizer *q, const Layer *layer) {
    const Pattern *included = first_match(&q->options.include, layer);
    const Pattern *excluded = included ? NULL : first_match(&q->options.exclude, layer);
    if (excluded) {
        bool only_half = true;
        for (int precision = 0; precision < QUANTIZED_PRECISIONS; precision++)
            only_half &= !q->options.allowed[precision];
        return (Choice){only_half ? PRECISION_FP32 : PRECISION_FP16,
                        arena_printf(q->arena, "excluded by '%s'", excluded->text), .fixed = true};
    }
    if (!included && q->options.only.count && layer->role == ROLE_PRODUCT && !first_match(&q->options.only, layer))
        return (Choice){PRECISION_FP16, "not among the nodes to quantize", .fixed = true};
    const char *reason = "no narrower precision was asked for";
    for (int precision = 0; precision < QUANTIZED_PRECISIONS; precision++) {
        if (!q->options.allowed[precision]) continue;
        reason = precision_obstacle(q, layer, precision);
        if (!reason && included)
            return (Choice){precision, arena_printf(q->arena, "included by '%s'", included->text), .fixed = true};
        reason = reason ? reason : drawback(q, layer, precision);
        if (!reason) return (Choice){precision, "the default", .fixed = false};
    }
    return (Choice){PRECISION_FP16, reason, .fixed = false};
}

Choice *place_by_default(Quantizer *q) {
    check_patterns(q, &q->options.include, "--include");
    check_patterns(q, &q->options.exclude, "--exclude");
    check_patterns(q, &q->options.only, "--nodes_to_quantize");
    Choice *choices = NEW_ARRAY(q->arena, Choice, q->network->layers.count);
    LIST_EACH (layer, q->network->layers) choices[(*layer)->id] = default_choice(q, *layer);
    return choices;
}

// A gate's small products stay in float, and say nothing of the map that it scales.
static bool follows_int8_product(const Wire *wire, const Precision *precisions) {
    const Layer *kernel = wire->kernel;
    while (kernel &&
           (!(kernel->traits & TRAIT_PRODUCT) || (wire_is_gate(kernel->outputs.items[0]) && !wire_is_gate(wire))))
        kernel = kernel->inputs.count && kernel->inputs.items[0] ? kernel->inputs.items[0]->kernel : NULL;
    return kernel && precisions[kernel->id] == PRECISION_INT8;
}

static bool reads_int8_maps(const Layer *layer, const Precision *precisions) {
    LIST_EACH (activation, layer->activations) {
        if (!follows_int8_product((*activation)->wire, precisions)) return false;
    }
    return true;
}

static bool feeds_only_int8(const Layer *layer, const Precision *precisions) {
    LIST_EACH (output, layer->outputs) {
        LIST_EACH (reader, (*output)->readers) {
            if (precisions[(*reader)->id] != PRECISION_INT8) return false;
        }
    }
    return true;
}

Precision *placement_settle(Quantizer *q, const Choice *choices) {
    Layers layers = q->network->layers;
    Precision *precisions = NEW_ARRAY(q->arena, Precision, layers.count);
    for (int id = 0; id < layers.count; id++) precisions[id] = choices[id].precision;
    for (int id = layers.count - 1; id >= 0; id--) {
        const Layer *layer = layers.items[id];
        if (precisions[id] != PRECISION_INT8 || layer->role == ROLE_PRODUCT) continue;
        if (!(layer->role == ROLE_READER ? reads_int8_maps : feeds_only_int8)(layer, precisions))
            precisions[id] = PRECISION_FP16;
    }
    return precisions;
}
