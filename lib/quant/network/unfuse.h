// Takes ONNX Runtime's fused nodes apart, so that the products inside them can be quantized.
#pragma once
#include "onnx/edit.h"

// The model is at QUANT_OPSET or later. A node's name goes to its first part, and its result's name to its last.
bool unfuse_model(OnnxModel *model, Error *err);
