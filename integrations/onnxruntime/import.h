// Turns a graph of ONNX Runtime's back into an ONNX model.
#pragma once
#include "onnx/model.h"
#include "onnxruntime/ort.h"

typedef struct Imported {
    // Its weights are ONNX Runtime's own memory. An initializer that a run may override is listed as an input too.
    OnnxModel *model;
    const OrtNode **nodes; // in the order of the model's
    const char **refusals; // for each node, why Quench does not take it; else NULL
    Map values;            // an OnnxValueInfo for each name in the top-level graph. Only dense tensors have a type.
} Imported;

// All of it lives in the model's arena, and the caller closes the model, also after a failure.
bool import_graph(const Ort *ort, const OrtGraph *graph, Imported *imported, Error *err);
// The names of a node's inputs and outputs, in its order.
bool import_ports(const Ort *ort, const OrtNode *node, Arena *arena, OnnxNames *inputs, OnnxNames *outputs, Error *err);

DType value_type(const OnnxValueInfo *info); // TYPE_NONE unless a plan can take or give it
