// Sorts the lines of a tensor, for the sort primitive and for the tactics that need one on the way.
#pragma once
#include "cuda/tactics/general/dense.h"

typedef struct Sort {
    const Access *x, *out; // as in sort.cu
    bool narrow_keys;      // the elements that matter have 32 bits or fewer
    bool descending;
    Dim workspace_start; // in bytes
} Sort;

// Adds the launches to the site's variant, and sets the size of its workspace.
void sort_emit(Site *site, const Sort *sort);
