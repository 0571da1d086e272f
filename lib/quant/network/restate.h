// Restates a model so that each of its products with constant weights is a MatMul, Gemm or convolution node of its own,
// with the weights second. The products are found among the primitives, where the compiler will find them.
#pragma once
#include "graph/graph.h"
#include "onnx/edit.h"

// Edits the model, which is at QUANT_OPSET or later, and lowers the result as lower_with_branches does.
Graph *lower_restated(OnnxModel *model, Map *own, Error *err);

// A node that may be restated, with its tensors as they were lowered.
typedef struct Restatement {
    OnnxModel *model;
    OnnxGraph *graph;
    OnnxNode *node;
    Graph *g;
    Value **inputs; // NULL where omitted
    Value *result;
} Restatement;

// Makes the node a MatMul or a Conv between rearrangements, if it is one product of an input with a constant one.
// Returns whether it did. May fail the graph.
bool restate_as_matrix(const Restatement *at);

// For those two. Each adds a node that is named after the restated one.
OnnxNode *restatement_add(const Restatement *at, const char *op_type, const char *const *inputs);
const char *restatement_constant(const Restatement *at, Tensor value);
const char *restatement_scaled(const Restatement *at, const char *x, float factor);
