// Moves a max pool ahead of the epilogue of the convolution that it follows.
#pragma once
#include "cuda/tactics/product/product.h"

// A square window at stride 2, whose positions outside the image repeat the edge.
typedef struct Pooled {
    int taps, before;
    Kernel kernel; // its space is the pool's result, and its body takes the largest sum of each window as the anchor
} Pooled;

// False unless `pool` is such a pool over all that the 2-D convolution stores, and no larger sum gives a smaller value.
bool pooled_describe(Site *site, const Product *conv, const Kernel *pool, Pooled *pooled);
