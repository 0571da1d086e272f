// Brings the tensors inside the branches of an If out as more of its results, for lower_with_branches.
#pragma once
#include "graph/graph.h"

typedef struct Exposed {
    const char *name;
    Value *value;
} Exposed;
typedef LIST(Exposed) ExposedTensors;

// One name of either branch, with what each gives for it.
typedef struct ExposedPair {
    const char *name;
    Value *values[2];
} ExposedPair;
typedef LIST(ExposedPair) ExposedPairs;

// A branch that lacks a name gives an empty tensor for it. A name of two types or ranks is left out. The constants,
// which need no result, are appended to `outer`.
ExposedPairs pair_exposed(Graph *g, Block *const *blocks, const ExposedTensors *const *tensors, ExposedTensors *outer);
