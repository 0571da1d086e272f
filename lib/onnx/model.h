// ONNX models in memory: opening them, and reading their tensors, attributes and structure.
#pragma once
#include "base/dtype.h"
#include "base/file.h"
#include "base/map.h"
#include "onnx/onnx.pb-c.h"

// The fields are those of onnx.proto. An absent name, domain, op_type, dim_param or ref_attr_name is "".
typedef Onnx__GraphProto OnnxGraph;
typedef Onnx__FunctionProto OnnxFunction;
typedef Onnx__NodeProto OnnxNode;
typedef Onnx__AttributeProto OnnxAttribute;
typedef Onnx__TensorProto OnnxTensor;
typedef Onnx__SparseTensorProto OnnxSparseTensor;
typedef Onnx__ValueInfoProto OnnxValueInfo;
typedef Onnx__TypeProto OnnxType;
typedef Onnx__TensorShapeProto OnnxShape;
typedef Onnx__TensorShapeProto__Dimension OnnxDimension;
typedef Onnx__OperatorSetIdProto OnnxOpset;
typedef Onnx__StringStringEntryProto OnnxEntry;

typedef enum OnnxAttributeType {
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_GRAPH,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_INTS,
    ATTRIBUTE_STRINGS,
    ATTRIBUTE_TENSORS,
    ATTRIBUTE_GRAPHS,
    ATTRIBUTE_SPARSE_TENSOR,
    ATTRIBUTE_SPARSE_TENSORS,
    ATTRIBUTE_TYPE,
    ATTRIBUTE_TYPES,
} OnnxAttributeType;

enum { ONNX_MAX_NESTING = 32, ONNX_MAX_NODES = 1000000, ONNX_MAX_MESSAGES = 8000000, ONNX_MAX_FIELDS = 32000000 };
#define ONNX_MAX_ELEMENTS ((int64_t)1 << 40) // of one tensor

typedef struct OnnxMapping {
    Mapping file;
    const char *path; // of a weight file, with links resolved; otherwise NULL
} OnnxMapping;

typedef struct OnnxModel {
    Arena arena; // holds everything but the weights
    const char *path;
    Onnx__ModelProto *proto;
    OnnxGraph *graph;              // proto->graph
    LIST(OnnxMapping) mappings;    // the model's file, its weight files, and scratch space
    int borrowed;                  // how many of them belong to the model that this one is a copy of
    struct OnnxModel *definitions; // the file that some of its functions came from, which it closes; or NULL
    Strings whole_calls;           // the functions that are never inlined, as a user's kernel may stand in for them
    struct OnnxEditing *editing;   // private to edit.c
} OnnxModel;

// Reads and checks a model and maps its weights. Errors start with `path`. Once it is open:
// - every numeric tensor's bytes are in raw_data, of the right length, wherever the file kept them;
// - the nodes of every graph and function are in topological order, counting what their subgraphs read;
// - every name that is read is defined in scope, and no graph defines one twice;
// - the names of nodes and tensors are UTF-8, so they are the same in plans, statistics and recipes;
// - the default domain is spelt "", and every node's domain is imported;
// - every attribute has its type set, and holds the tensor, graph or type that this promises unless it is a reference;
// - no function calls itself, and graphs and calls together nest no deeper than ONNX_MAX_NESTING.
OnnxModel *onnx_open(const char *path, Error *err);
OnnxModel *onnx_parse(const void *data, size_t bytes, Error *err); // no external weights; `data` outlives the model
OnnxModel *onnx_empty_model(void);                                 // only its arena, for a caller that makes the proto
void onnx_close(OnnxModel *model);                                 // NULL is allowed

// 32 hex digits that stand for the graph and its weights, wherever the weights are kept. Reads them all.
const char *onnx_hash(const OnnxModel *model, Arena *arena);
int64_t onnx_weight_bytes(const OnnxModel *model); // of all its tensors, those in attributes too
const OnnxMapping *onnx_weight_file(const OnnxModel *model, const OnnxTensor *tensor); // NULL unless it is external
bool onnx_is_split(const OnnxModel *model); // its weights are external, but for a few, and can be used where they lie

int64_t onnx_opset(const OnnxModel *model, const char *domain); // 0 when not imported
int64_t onnx_opset_in(OnnxOpset *const *imports, size_t count, const char *domain);
const OnnxFunction *onnx_function(const OnnxModel *model, const OnnxNode *call); // NULL unless it calls a local one

// The data is read-only and aligned for its type. It points into the model's mapping, or into `arena` when it had to be
// unpacked or aligned. Fails for a type that has no DType, such as strings.
bool onnx_tensor(Arena *arena, const OnnxTensor *proto, Tensor *tensor, Error *err);
const char *onnx_type_name(int32_t number); // for those types too; never NULL
bool onnx_sparse_tensor(Arena *arena, const OnnxSparseTensor *proto, Tensor *dense, Error *err);
// A file that holds one TensorProto, as test_data_set folders do. All is copied into `arena`. `name` may be NULL.
bool onnx_parse_tensor(Arena *arena, const void *data, size_t bytes, Tensor *tensor, const char **name, Error *err);

bool onnx_is(const OnnxNode *node, const char *op_type); // in the default domain
const char *onnx_input(const OnnxNode *node, size_t at); // NULL when omitted
const char *onnx_node_name(const OnnxNode *node);        // its name, or else its first output's
bool onnx_draws(const OnnxNode *node);                   // it may draw random numbers
bool onnx_holds_draws(const void *message);              // it is such a node, or has one at any depth

// NULL or `otherwise` when absent or of another type. An integer is taken for a float.
OnnxAttribute *onnx_attribute(const OnnxNode *node, const char *name);
int64_t onnx_int(const OnnxNode *node, const char *name, int64_t otherwise);
float onnx_float(const OnnxNode *node, const char *name, float otherwise);
const char *onnx_string(const OnnxNode *node, const char *name, const char *otherwise);
const int64_t *onnx_ints(const OnnxNode *node, const char *name, size_t *count);
const float *onnx_floats(const OnnxNode *node, const char *name, size_t *count);
OnnxGraph *onnx_subgraph(const OnnxNode *node, size_t at); // its graph attributes in order; NULL past the last

typedef LIST(const char *) OnnxNames;
typedef LIST(OnnxValueInfo *) OnnxValues;

// The names that a node reads: its inputs, and what its subgraphs take from outside. A name may come twice.
OnnxNames onnx_reads(Arena *arena, const OnnxNode *node);
OnnxValues onnx_fed_inputs(Arena *arena, const OnnxGraph *graph); // the inputs that are not initializers too
// From IR version 4, an input that has an initializer may be given another value. Some exporters list every weight so.
// Where many, or most of a model's matrices, are listed, they are all `frozen` as constants. Else they are `open`.
typedef struct OnnxDefaults {
    OnnxValues open, frozen;
} OnnxDefaults;
OnnxDefaults onnx_defaults(Arena *arena, const OnnxModel *model);
const OnnxShape *onnx_declared_shape(const OnnxValueInfo *info); // NULL unless it is a tensor of known rank
Map onnx_weights(Arena *arena, const OnnxGraph *graph);   // initializers by name: OnnxTensor *, the values if sparse
Map onnx_producers(Arena *arena, const OnnxGraph *graph); // by the name of an output: OnnxNode **, into graph->node

// Calls `visit` on each message of one kind at any depth, outermost first, until one returns false:
// onnx_visit(model->proto, &onnx__node_proto__descriptor, count_node, &counts).
typedef bool OnnxVisitor(void *message, void *context);
bool onnx_visit(const void *root, const ProtobufCMessageDescriptor *kind, OnnxVisitor *visit, void *context);
