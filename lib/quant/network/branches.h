// The nodes inside the branches of If, which the quantizer treats as it does a model's others. A loop's body counts
// as a branch.
#pragma once
#include "onnx/edit.h"

typedef struct PlacedNode {
    OnnxNode *node;
    OnnxGraph *graph;
    bool is_in_loop;
} PlacedNode;
typedef LIST(PlacedNode) PlacedNodes;

bool is_loop(const OnnxNode *node);
OnnxGraph *branch_of(const OnnxNode *node, size_t at); // NULL past its last
// The graph's nodes in order, with those of each one's branches just before it. Copies of a model give the same order.
// With `lowered`, which maps names, a branch counts only if it was lowered.
PlacedNodes branch_nodes(Arena *arena, OnnxGraph *graph, const Map *lowered);
bool branch_was_lowered(const OnnxGraph *graph, const Map *lowered); // one of its nodes writes a name of the map
// Renames each tensor and node of a branch that has the name of an earlier one, as two branches often do.
void separate_branch_names(OnnxModel *model);
