// Chooses the nodes that Quench runs, and groups them into parts, each of which becomes one plan.
#pragma once
#include "onnxruntime/import.h"

typedef LIST(int) NodeGroup; // places among the model's nodes, in order
typedef LIST(NodeGroup) NodeGroups;

// Adds to the model's refusals. No path leaves a group and comes back to it.
NodeGroups partition(Imported *imported);
