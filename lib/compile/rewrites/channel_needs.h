// What a graph asks of each feature map's channels, and the words that channels.c shares for them.
#pragma once
#include "compile/pass.h"

enum {
    VECTOR = 16,     // channels that make whole vectors in any type
    HALF_VECTOR = 8, // parts that are multiples of this are stored well enough as they are
    SECTOR = 32,     // channels that make whole sectors in any type
    MOST_CHANNELS = 1 << 14,
};
static const double MOST_SPARE_GROWTH = 1.34; // of a map, by channels that only make its accesses whole

// What the graph asks of a value.
enum {
    FEEDS_CONV = 1,
    FEEDS_BYTES = 2, // to a convolution of integers
    NEEDS_VECTORS = 4,
    NEEDS_SECTORS = 8,
    IS_AWKWARD = 16,     // a concatenation whose parts are to start at whole vectors
    SPLITS_SECTORS = 32, // or at whole sectors
    IS_PLAIN_PART = 64,  // of a concatenation that is left alone
    IS_SLICED = 128,
    STAYS_DENSE = IS_PLAIN_PART | IS_SLICED, // spare channels would cost a copy
    FEEDS = FEEDS_CONV | FEEDS_BYTES,
    NEEDS = NEEDS_VECTORS | NEEDS_SECTORS,
};

// Those, by id; or NULL where no map has to move.
const unsigned char *find_channel_needs(Graph *g);

static inline int last_axis(const Value *x) { return x->shape.rank - 1; }

// 0 for what is no map with a known number of channels.
static inline int channels_of(const Value *x) {
    Dim size = x->shape.rank > 2 ? x->shape.dims[last_axis(x)] : NULL;
    return size && dim_is_constant(size) && size->value <= MOST_CHANNELS ? (int)size->value : 0;
}

// Whether a view's channels come of its source's channels alone, and nothing else does.
bool keeps_channels_apart(const Value *x);
bool is_shuffle(const Value *x);
bool can_move_weights(const Value *x); // of a convolution
bool is_depthwise_layer(const Value *x);
