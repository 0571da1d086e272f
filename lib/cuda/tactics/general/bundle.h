// Bundles that repeat: a whole loop of small kernels, such as a recurrent layer, in one launch. See bundle.c.
#pragma once
#include "cuda/emit/source.h"

enum { MOST_STAGES = 32 };

// Kernels that a bundle runs in order. In a loop they are made up from the site's own.
typedef struct Stages {
    const Kernel *kernels;
    int count;
    Dim slices; // one for each block
    Dim passes; // NULL for no loop; else how often all run but the first and last `outside`, with AXIS_PASS counting
    int outside;
    int first_private; // in a loop, the buffers from this one on are the bundle's own
} Stages;

// Sets the number of slices at which all the stages run fastest, and gives a pass's time; infinity when none will do.
double bundle_best_slices(Site *site, Stages *stages);
void bundle_emit(Site *site, const Stages *stages);
