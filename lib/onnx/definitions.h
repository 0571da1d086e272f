// Operators that a user defines, as the functions of another ONNX file.
#pragma once
#include "onnx/model.h"

// Gives the model those of the file's functions that it calls, and checks each call against its function. A node finds
// a function by domain and name, or else by name alone, unless `is_built_in` holds of it. The model's own functions
// come first. Errors start with `path` where the file is at fault.
bool onnx_add_definitions(OnnxModel *model, const char *path, bool (*is_built_in)(const OnnxNode *node), Error *err);

// Whether the node calls one of the functions that were added so.
bool onnx_calls_definition(const OnnxModel *model, const OnnxNode *node);
