// Finds the input that marks padding by its name, and the tensors that have its tokens by their sizes.
#include "quant/network/padding.h"

#include "base/words.h"

#include <ctype.h>
#include <string.h>

static bool name_has(const Wire *input, const char *word) { return strcasestr(input->name, word); }

static bool name_has_ending(const Wire *input, const char *ending) {
    const char *at = strcasestr(input->name, ending);
    return at && !isalpha((unsigned char)at[strlen(ending)]);
}

static bool has_rank(const Wire *input, int rank) { return input->value && input->value->shape.rank == rank; }

// A mask named for padding is 1 on it, the other way round.
static bool is_mask(const Wire *input) {
    if (!has_rank(input, 2) || !name_has_ending(input, "mask") || name_has(input, "pad")) return false;
    return !wire_is_float(input) || name_has(input, "att");
}

static bool is_lengths(const Wire *input) {
    static const char *const endings[] = {"length", "lengths", "len", "lens"};
    static const char *const others[] = {"max", "min", "past", "cache", "target", "out"};
    bool is_named = false;
    for (int i = 0; i < COUNT_OF(endings); i++) is_named |= name_has_ending(input, endings[i]);
    for (int i = 0; i < COUNT_OF(others); i++) is_named &= !name_has(input, others[i]);
    return is_named && has_rank(input, 1) && !wire_is_float(input);
}

// The one size after an input's first that is free, or NULL.
static Dim free_length(const Wire *input) {
    Dim length = NULL;
    for (int k = 1; input->value && k < input->value->shape.rank; k++) {
        if (input->value->shape.dims[k]->kind != DIM_SYMBOL) continue;
        if (length) return NULL;
        length = input->value->shape.dims[k];
    }
    return length;
}

// Lengths are taken only where there is no doubt of what they measure.
void find_padding_input(Network *network, const Wires *inputs) {
    Padding by_lengths = {0};
    int list_count = 0, length_count = 0;
    LIST_EACH (input, *inputs) {
        if (is_mask(*input)) {
            network->padding = (Padding){*input, (*input)->value->shape.dims[1]};
            return;
        }
        Dim length = free_length(*input);
        length_count += length && length != by_lengths.length;
        list_count += is_lengths(*input);
        if (length) by_lengths.length = length;
        if (is_lengths(*input)) by_lengths.input = *input;
    }
    if (list_count == 1 && length_count == 1) network->padding = by_lengths;
}

// Sizes that went through Reshape are often equal without being spelt alike.
static bool same_size(Dim size, Dim other) {
    if (size == other) return true;
    return !dim_is_constant(size) && !dim_is_constant(other) && dim_typical(size) == dim_typical(other);
}

static int axis_by_mask(const Wire *wire, const Shape *mask) {
    const Shape *shape = &wire->value->shape;
    if (shape->rank == 2) return same_size(shape->dims[0], dim_mul(mask->dims[0], mask->dims[1])) ? 0 : -1;
    bool is_alike =
        shape->rank == 3 && same_size(shape->dims[0], mask->dims[0]) && same_size(shape->dims[1], mask->dims[1]);
    return is_alike && !wire->is_map ? 1 : -1;
}

// Speech models shorten their time axis as they go, so any one size that follows from the inputs' length counts.
static int axis_by_lengths(const Wire *wire, const Padding *padding) {
    const Shape *shape = &wire->value->shape;
    if (!shape->rank || !same_size(shape->dims[0], padding->input->value->shape.dims[0])) return -1;
    int axis = -1, symbol = (int)padding->length->value;
    for (int k = 1; k < shape->rank; k++) {
        if (!dim_mentions_symbol(shape->dims[k], symbol, symbol + 1)) continue;
        if (axis > 0) return -1;
        axis = k;
    }
    return axis;
}

void find_padded_wires(Network *network) {
    const Wire *input = network->padding.input;
    LIST_EACH (each, network->wires) {
        Wire *wire = *each;
        if (!input || wire == input || !wire_is_data(wire)) continue;
        wire->token_axis =
            has_rank(input, 2) ? axis_by_mask(wire, &input->value->shape) : axis_by_lengths(wire, &network->padding);
        wire->is_padded = wire->token_axis >= 0;
    }
}

bool padding_choose(Network *network, const char *choice, Error *err) {
    int keeps = false;
    if (choice && !choice_parse(PADDING_NAMES, choice, &keeps, err)) return error_context(err, "padding");
    LIST_EACH (wire, network->wires) (*wire)->is_padded &= !keeps;
    return true;
}

// Those with their row's largest value, which suits a mask of 1 and 0 as well as one that is added to scores.
static Value *unmasked(Graph *g, Value *mask) {
    mask = cast(g, mask, TYPE_F32);
    return binary(g, SCALAR_EQUAL, mask, reduce(g, SCALAR_MAX, mask, 1U << 1));
}

// Bool [batch, tokens], where the tokens stand evenly for the inputs' length. The first is always real.
static Value *within_lengths(Graph *g, const Padding *padding, Dim tokens) {
    Value *lengths = cast(g, padding->input->value, TYPE_I64);
    Shape shape = SHAPE(lengths->shape.dims[0], tokens);
    Value *starts = index_value(g, shape, dim_div(dim_mul(dim_axis(1, tokens), padding->length), tokens));
    lengths = binary(g, SCALAR_MAX, lengths, integer(g, TYPE_I64, 1));
    return binary(g, SCALAR_LESS, starts, reshape(g, lengths, SHAPE(shape.dims[0], dim(g, 1))));
}

Value *wire_real_tokens(const Network *network, const Wire *wire) {
    Graph *g = network->graph;
    const Padding *padding = &network->padding;
    const Shape *shape = &wire->value->shape;
    Value *real = has_rank(padding->input, 2) ? unmasked(g, padding->input->value)
                                              : within_lengths(g, padding, shape->dims[wire->token_axis]);
    Dim axes[MAX_RANK], tokens = real->shape.dims[1];
    shape_axes(shape, axes);
    axes[1] = wire->token_axis ? axes[wire->token_axis] : dim_mod(axes[0], tokens);
    if (!wire->token_axis) axes[0] = dim_div(axes[0], tokens);
    for (int k = 0; k < 2; k++) axes[k] = dim_min(axes[k], dim_addi(real->shape.dims[k], -1));
    return view(g, real, *shape, axes);
}

Value *wire_unpadded(const Network *network, const Wire *wire, float fill) {
    Graph *g = network->graph;
    Value *x = cast(g, wire->value, TYPE_F32);
    return wire->is_padded ? where(g, wire_real_tokens(network, wire), x, real(g, TYPE_F32, fill)) : x;
}
