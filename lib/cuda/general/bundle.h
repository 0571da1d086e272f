// Bundles that repeat: a whole loop of small kernels, such as a recurrent layer, in one launch.
#pragma once
#include "cuda/emit/source.h"

enum { MOST_STAGES = 32 };

// Kernels that a bundle runs in order. The first are the site's own, and the rest may be made up.
typedef struct Stages {
    const Kernel *kernels;
    int count;
    Dim passes; // how often they run, with AXIS_PASS counting; NULL for once
    Dim slices; // one for each block
} Stages;

// Sets the number of slices at which all the stages run fastest, and gives a pass's time; infinity when none will do.
double bundle_best_slices(Site *site, Stages *stages);
void bundle_emit(Site *site, const Stages *stages);
