// Cuts a kernel along its first axis into equal slices of fixed size, one for each block of a launch.
#pragma once
#include "cuda/emit/source.h"

typedef struct SliceUse {
    int buffer;
    bool written;
    bool local; // slice s touches only part s of the buffer, cut into as many equal parts
} SliceUse;

typedef struct Slice {
    Kernel kernel; // its offsets mention AXIS_BLOCK
    LIST(SliceUse) uses;
} Slice;

// NULL when the kernel cannot be cut into that many. A buffer with a place in `resident`, which may be NULL, is one of
// which each block has only its own part.
Slice *slice_kernel(Site *site, const Kernel *kernel, Dim count, const int *resident);
// The size of each of `count` equal parts of a whole, when it is a constant; else 0.
int64_t fixed_share(Dim whole, Dim count);
