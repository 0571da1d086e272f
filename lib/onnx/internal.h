// What the files of lib/onnx share.
#pragma once
#include "onnx/model.h"

enum { ONNX_EXTERNAL = 1 }; // a tensor's data_location

// Decodes a message into `arena`. Tensors' raw_data points into `data`, and other byte strings end with a zero.
void *onnx_decode(Arena *arena, const ProtobufCMessageDescriptor *kind, const void *data, size_t bytes, Error *err);
// Copies a message and those within it. Strings, bytes and lists of numbers are shared.
void *onnx_clone(Arena *arena, const void *message);

OnnxModel *onnx_open_functions(const char *path, Error *err); // as onnx_open, but the file may lack a graph
// Notes in `opsets`, by its address, the default domain's opset of each node that comes from a function: an int64_t.
bool onnx_inline_functions(OnnxModel *model, Map *opsets, Error *err);
bool onnx_load_weights(OnnxModel *model, Error *err);
const char *onnx_path_within(const char *folder, const char *path); // the rest of `path`, or NULL; both are resolved
OnnxEntry *onnx_make_entry(Arena *arena, const char *key, const char *value);
bool onnx_check(OnnxModel *model, Error *err); // sorts the nodes too
// Names outlast edits that rename tensors, so a model and its quantized form can be given the same random numbers.
void onnx_name_draws(OnnxModel *model);
void onnx_end_editing(OnnxModel *model);

// The bytes that a tensor's type and shape call for in a file; -1 for a type that has no DType.
bool onnx_stored_bytes(const OnnxTensor *proto, int64_t *bytes, Error *err);
bool onnx_normalize_tensor(Arena *arena, OnnxTensor *proto, Error *err); // moves typed fields to raw_data
OnnxTensor *onnx_make_tensor(Arena *arena, const Tensor *value);         // with raw_data's length but not its data
void onnx_pack_tensor(const Tensor *value, uint8_t *stored);             // into zeroed bytes
