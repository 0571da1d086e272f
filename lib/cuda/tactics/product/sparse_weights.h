// Weights with at most two that are not zero in every four along the sum, and the form in which tensor cores take them.
#pragma once
#include "cuda/tactics/product/product.h"

// A sparse instruction takes so many bytes of the sum. For 64 columns it reads half of the weights, and their places.
enum { SPARSE_STEP_BYTES = 64, SPARSE_VALUE_BYTES = 2048, SPARSE_PLACE_BYTES = 512 };

// A tile has 64 columns for each of its members' blocks.
typedef struct SparseTile {
    int members, blocks, slice_bytes;
    int cluster; // the tiles come in multiples of this
} SparseTile;

static inline int sparse_bytes(int dense_bytes) {
    return dense_bytes / (2 * SPARSE_VALUE_BYTES) * (SPARSE_VALUE_BYTES + SPARSE_PLACE_BYTES);
}

// Whether the weights have the pattern, and the product suits a kernel that skips their zeros.
bool product_is_sparse(const Site *site, const Product *product);
// Weights [columns, taps, channels] as product_sparse.cuh describes them, with each tap in whole slices.
Value *sparse_packed_weights(Graph *g, Value *weights, SparseTile tile);
int sparse_weight_buffer(Site *site, Value *packed); // which the tuner is told of
