// The nodes inside the branches of If, which the quantizer treats as it does a model's others.
#pragma once
#include "onnx/edit.h"

typedef struct PlacedNode {
    OnnxNode *node;
    OnnxGraph *graph;
} PlacedNode;
typedef LIST(PlacedNode) PlacedNodes;

// The graph's nodes in order, with those of each If's branches just before it. Copies of a model give the same order.
// With `lowered`, which maps names, a branch counts only if it was lowered.
PlacedNodes branch_nodes(Arena *arena, OnnxGraph *graph, const Map *lowered);
bool branch_was_lowered(const OnnxGraph *graph, const Map *lowered); // one of its nodes writes a name of the map
// Renames each tensor and node of a branch that has the name of an earlier one, as two branches often do.
void separate_branch_names(OnnxModel *model);
