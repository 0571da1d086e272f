// Finds the feature maps that need spare channels, going back from the convolutions that read them.
//
// Memory has to read a sector to write a part of it. So a large map of bytes has spare channels wherever a kernel's
// stores would end within a sector that it does not go on to fill.
#include "compile/rewrites/channel_needs.h"

enum {
    LARGE_MAP = 1 << 22, // elements, and pixels, from which a map seldom stays in the cache while it is written
    MANY_PIXELS = 48000,
};

bool keeps_channels_apart(const Value *x) {
    if (!channels_of(x) || !channels_of(x->inputs[0])) return false;
    unsigned own = 1U << last_axis(x);
    for (int axis = 0; axis < last_axis(x->inputs[0]); axis++)
        if (x->index[axis]->axes & own) return false;
    Dim channel = x->index[last_axis(x->inputs[0])];
    return channel->axes == own && !dim_mentions_symbol(channel, 0, INT32_MAX);
}

bool is_shuffle(const Value *x) {
    return x->op == OP_VIEW && !is_fixed((Value *)x) && keeps_channels_apart(x) &&
           !dim_stride(x->index[last_axis(x->inputs[0])], last_axis(x));
}

bool can_move_weights(const Value *x) {
    return x->op == OP_CONV && x->inputs[1]->constant && !x->attributes.conv.has_gaps && channels_of(x) &&
           channels_of(x->inputs[0]) && dtype_bytes(x->inputs[1]->type) <= 2 && x->inputs[1]->type != TYPE_F8E4M3FNUZ &&
           x->inputs[1]->type != TYPE_F8E5M2FNUZ; // they have no -0
}

bool is_depthwise_layer(const Value *x) {
    return x->attributes.conv.groups == channels_of(x) && channels_of(x) == channels_of(x->inputs[0]);
}

static bool is_worth_filling(const Value *x, int own) {
    int64_t elements = dim_typical(shape_count(x->shape.dims[0]->pool, &x->shape));
    return own & FEEDS_BYTES && !(own & STAYS_DENSE) && elements >= LARGE_MAP &&
           elements >= (int64_t)MANY_PIXELS * channels_of(x);
}

// The rows of a map that a convolution reads start at whole vectors, so an odd one leaves holes.
static bool is_odd(const Value *x, int own) {
    int unit = is_worth_filling(x, own) ? VECTOR : HALF_VECTOR;
    return channels_of(x) > HALF_VECTOR && channels_of(x) % unit;
}

static bool is_joined_map(const Value *x) { return x->op == OP_CONCAT && x->attributes.axis == last_axis(x); }

static bool is_awkward(const Value *x) {
    for (int i = 0; i < x->input_count; i++)
        if (channels_of(x->inputs[i]) % HALF_VECTOR || is_shuffle(before_float_casts(x->inputs[i]))) return true;
    return false;
}

// Whether spare outputs of convolutions are enough to give x whole sectors.
static bool can_fill_sectors(Value *x) {
    int64_t filled = ROUND_UP(channels_of(x), SECTOR);
    if ((double)filled > MOST_SPARE_GROWTH * (double)channels_of(x)) return false;
    if (channels_of(x) % SECTOR == 0) return true;
    while (x->op == OP_POINTWISE || (can_move_weights(x) && is_depthwise_layer(x)))
        x = x->inputs[x->op == OP_POINTWISE ? MAX(free_operand(x), 0) : 0];
    for (int i = 0; is_joined_map(x) && i < x->input_count; i++)
        if (!can_fill_sectors(x->inputs[i])) return false;
    return is_joined_map(x) || (can_move_weights(x) && x->attributes.conv.groups == 1);
}

static bool splits_sectors(const Value *x, int own) {
    bool splits = false;
    if (!(own & NEEDS_SECTORS) && !is_worth_filling(x, own)) return false;
    for (int i = 0; i < x->input_count; i++) {
        if (!can_fill_sectors(x->inputs[i])) return false;
        splits |= channels_of(x->inputs[i]) % SECTOR != 0;
    }
    return splits;
}

// What a value that feeds a convolution asks of itself.
static int own_needs(const Value *x, int own) {
    if (x->op == OP_CONV) return is_odd(x, own) ? NEEDS_VECTORS : 0;
    if (!is_joined_map(x)) return 0;
    return splits_sectors(x, own) ? IS_AWKWARD | SPLITS_SECTORS : is_awkward(x) ? IS_AWKWARD : 0;
}

// What a value's own needs ask of its operands.
static int passed_needs(const Value *x, int own) {
    switch (x->op) {
    case OP_CONV:
        return (x->type == TYPE_I32 ? FEEDS : FEEDS_CONV) |
               (can_move_weights(x) && is_depthwise_layer(x) ? own & (NEEDS | IS_PLAIN_PART) : 0);
    case OP_CONCAT:
        return (own & FEEDS) | (own & SPLITS_SECTORS ? NEEDS : own & IS_AWKWARD ? NEEDS_VECTORS : IS_PLAIN_PART);
    case OP_POINTWISE: return own & (FEEDS | NEEDS | STAYS_DENSE);
    case OP_REDUCE: return x->attributes.axes >> last_axis(x) ? 0 : own & (FEEDS | NEEDS);
    case OP_VIEW:
        if (!keeps_channels_apart(x)) return 0;
        if (channels_of(x) != channels_of(x->inputs[0])) return (own & FEEDS) | (is_shuffle(x) ? 0 : IS_SLICED);
        return own & (FEEDS | NEEDS | (is_shuffle(x) ? 0 : STAYS_DENSE));
    default: return 0;
    }
}

const unsigned char *find_channel_needs(Graph *g) {
    unsigned char *needed = NEW_ARRAY(&g->arena, unsigned char, g->value_count);
    Values values = block_values(g->top, &g->arena);
    bool has_work = false;
    for (int at = values.count - 1; at >= 0; at--) {
        const Value *x = values.items[at];
        if (needed[x->id] & FEEDS_CONV && channels_of(x)) needed[x->id] |= own_needs(x, needed[x->id]);
        has_work |= needed[x->id] & NEEDS_VECTORS || (needed[x->id] & FEEDS_CONV && is_shuffle(x));
        for (int i = 0; i < x->input_count && channels_of(x); i++)
            if (x->inputs[i]) needed[x->inputs[i]->id] |= passed_needs(x, needed[x->id]);
    }
    return has_work ? needed : NULL;
}
