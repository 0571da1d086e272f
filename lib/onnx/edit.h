// Changing a model in memory, and writing it. Names and data that are passed in are copied.
#pragma once
#include "onnx/model.h"

// A model to edit that shares the weights of `model`, which must outlive it. Closed with onnx_close.
OnnxModel *onnx_copy(const OnnxModel *model);

// Rewrites nodes for `opset`, when the model's own is older. Nodes and tensors keep their names; new ones may be added.
// Whatever the opset, functions are inlined, initializers stop being listed as inputs, and the model is tidied.
bool onnx_upgrade(OnnxModel *model, int64_t opset, Error *err);

// A name that no tensor or node of the model has: the formatted one, with a number after it if need be.
char *onnx_unique_name(OnnxModel *model, const char *format, ...) PRINTF_LIKE(2);

// Appends a node with one output, which gets a unique name made from `output`: node->output[0]. `inputs` ends with
// NULL, as NAMES("x", "scale") does. Order does not matter until onnx_tidy.
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
OnnxNode *onnx_add_node(OnnxModel *model, OnnxGraph *graph, const char *op_type, const char *const *inputs,
                        const char *output);
// Appends a Constant node for a small tensor, and returns its output's name, which is made from `name`.
const char *onnx_add_constant(OnnxModel *model, OnnxGraph *graph, const char *name, const Tensor *value);
void onnx_set_input(OnnxModel *model, OnnxNode *node, size_t at, const char *name); // those skipped are omitted
void onnx_set_output(OnnxModel *model, OnnxNode *node, size_t at, const char *name);
void onnx_set_int(OnnxModel *model, OnnxNode *node, const char *name, int64_t value);
void onnx_set_ints(OnnxModel *model, OnnxNode *node, const char *name, const int64_t *values, size_t count);
void onnx_set_float(OnnxModel *model, OnnxNode *node, const char *name, float value);
void onnx_set_string(OnnxModel *model, OnnxNode *node, const char *name, const char *value);
void onnx_set_tensor(OnnxModel *model, OnnxNode *node, const char *name, const Tensor *value); // a small one
void onnx_remove_attribute(OnnxNode *node, const char *name);

// Adds an initializer under a unique name made from `name`, and returns that name. Narrow types are packed.
// Once a model has been given 64 MB, further large tensors go to an unnamed file in the scratch folder and are mapped
// from there, so a caller that makes weights one at a time holds only one. NULL when the disk is full.
const char *onnx_add_initializer(OnnxModel *model, OnnxGraph *graph, const char *name, const Tensor *value, Error *err);
void onnx_set_scratch_folder(OnnxModel *model, const char *folder); // "." until set; best the output's folder

// A tensor's description, for a graph's inputs, outputs or value_info. `dims` is NULL when the rank is unknown, and a
// negative size is one that is unknown.
OnnxValueInfo *onnx_value_info(OnnxModel *model, const char *name, DType type, const int64_t *dims, int rank);

// Appends to a repeated field of pointers: ONNX_APPEND(model, graph, output, info).
#define ONNX_APPEND(model, message, field, item)                                                                       \
    do {                                                                                                               \
        __typeof__(*(message)->field) appended_ = (item);                                                              \
        (message)->field = onnx_grow(model, (message)->field, (message)->n_##field);                                   \
        (message)->field[(message)->n_##field++] = appended_;                                                          \
    } while (0)
void *onnx_grow(OnnxModel *model, void *items, size_t count) __attribute__((returns_nonnull));

// Ends a round of edits, in every graph: drops the nodes, initializers and value_info that no output needs, sorts the
// nodes, and checks the model as onnx_open does. A caller that changes tensors' types clears n_value_info.
bool onnx_tidy(OnnxModel *model, Error *err);

// Writes the model to an output, which the caller commits. The weights go to a file beside it, named by their content,
// when `split` is set, when the model passes 2 GB, or when 64 MB of them lie in such files of that folder already.
// Those are referred to, not copied.
bool onnx_write(const OnnxModel *model, Output *output, bool split, Error *err);
