// The kernels around a product of few rows that its launch can do too: the host's side of few_rows_leader.cuh and
// few_rows_epilogue.cuh.
#pragma once
#include "cuda/tactics/product/product_mix.h"

enum { MOST_FOLLOWERS = 6, SLAB = 16, WIDEST_TILE = 256 };

// A norm or a pointwise kernel that makes the product's rows.
typedef struct Leader {
    Kernel kernel; // with what it norms as its anchor
    Kernel normed; // which loads that
    Plane plane;
    BodySummary body;
    int result;     // the store that the product reads
    int reductions; // as in ProductMix
} Leader;

// Kernels that read the product's result and nothing of each other: rotations, norms of heads, gates and copies.
typedef struct Followers {
    ProductMix mixes[MOST_FOLLOWERS];
    int count;
} Followers;

// A tile of columns is two runs, which start `apart` from each other.
typedef struct ColumnTile {
    int width, apart;
} ColumnTile;

const Leader *leader_describe(Site *site, const Kernel *kernel, const Product *product); // or NULL
void leader_emit(Source *source, const Leader *leader, int width);

const Followers *followers_describe(Site *site, const Product *product); // or NULL
// The narrowest tile in which each result has all that it reads; one of no width if there is none.
ColumnTile followers_tile(const Product *product, const Followers *followers);
// Emits the product's `Body` too. `followers` may be NULL.
void followers_emit(Source *source, const Product *product, const Followers *followers, ColumnTile tile);
