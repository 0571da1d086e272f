// A matrix product or a convolution of any layout, seen as `layers` products of a[m, k] and b[n, k].
#pragma once
#include "cuda/emit/run.h"

typedef struct Contraction {
    const Kernel *kernel;
    Dim layers, m, n, k;
    bool grouped; // the layers' results lie side by side among the space's columns; else one under another
} Contraction;

// A copy of the kernel in which constant weights are stored with k innermost, and so can be loaded as vectors.
Kernel *with_dense_weights(Site *site, const Kernel *kernel);
// The same, but in the very buffer that the tensor-core tactics read, where the kernel may also have such a variant.
Kernel *with_shared_weights(Site *site, const Kernel *kernel);
Contraction contraction_of(const Site *site, const Kernel *kernel);
// Where element (outer, k) of operand 0 or 1 is in a layer. The caller fills in the columns and the width.
RunPlace contraction_place(const Contraction *c, int operand, Dim layer, Dim outer, Dim k);
// Where the element at these positions of a strided operand is.
RunPlace access_place(const Access *access, const Dim *positions);

enum { TILE_THREADS = 256, TILE_DEPTH = 16, TILE_RUN = 4 }; // as in tile.cuh
