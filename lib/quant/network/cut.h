// Edits that let a model be given a tensor in place of the one that it computes.
#pragma once
#include "graph/dim.h"
#include "onnx/edit.h"

// Gives an output of the node a new name, which it returns. Its readers keep the old one.
const char *set_output_aside(OnnxModel *model, OnnxNode *node, const char *name);
// Sizes that are equal among the shapes of one graph are declared so.
void add_input_like(OnnxModel *model, const char *name, DType type, const Shape *shape);
