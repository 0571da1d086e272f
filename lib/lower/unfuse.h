// Takes ONNX Runtime's fused nodes, withdrawn operators and some plugins apart into simpler ones. This is their one
// definition: lowering goes through the parts, and the quantizer writes them to its file.
#pragma once
#include "graph/graph.h"
#include "onnx/edit.h"

bool is_fused_node(const OnnxNode *node);
// The node becomes the first part, and keeps its name. The others are appended to its graph in order, in their forms of
// opset 21, and the last writes the node's result. `inputs` has a value for each of its inputs that is not omitted.
bool unfuse_node(OnnxModel *model, OnnxGraph *graph, OnnxNode *node, Value *const *inputs, Error *err);
