// The choices of the wgmma tactic, shared with its cost model.
#pragma once
#include "cuda/tactics/product/product_norm.h"
#include "cuda/tactics/product/product_ring.h"

typedef struct WgmmaChoice {
    const Target *target;
    Product product;
    Ring ring;
    int split;               // the blocks that share one tile's sum
    int blocks_per_sm;       // that fit side by side
    int promote;             // the stages after which FP8 sums move to FP32, or 0
    const ProductNorm *norm; // the next kernel, when the launch does it too
    bool norm_cluster;       // the blocks of a row meet in a cluster, and not through L2
} WgmmaChoice;

Dim wgmma_tiles(const WgmmaChoice *choice);          // counting a multicast cluster's as one
Dim wgmma_clusters(const WgmmaChoice *choice);       // in the grid
bool wgmma_holds_columns(const WgmmaChoice *choice); // the body's column terms stay in registers
void wgmma_offer(Site *site, WgmmaChoice choice);    // settles its runs and stages, and offers it if it fits
void wgmma_emit(Site *site, const void *choice);
double wgmma_microseconds(const Site *site, const WgmmaChoice *choice);
