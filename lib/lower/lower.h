// Lowers an ONNX model to a graph of primitives.
#pragma once
#include "base/formats.h"
#include "base/shapes.h"
#include "graph/graph.h"
#include "graph/plugin.h"
#include "onnx/pairs.h"

enum { LOWER_OLDEST_OPSET = 7, LOWER_NEWEST_OPSET = 29 };

// What a plan is to have besides the model's own behaviour.
typedef struct Wishes {
    StatePairs states;
    bool are_fed_back;      // by the caller, so that the operators treat them as any input
    int64_t state_capacity; // 0 for the usual
    Plugins plugins;        // only for a graph that a GPU alone will run
} Wishes;

// `ranges` may be NULL: the graph then takes any shape that the model does. The graph reads the model's weights in
// place, so it is freed (graph_free) before the model is closed. Errors do not repeat the model's path.
//
// - Each free size of an input is a bare symbol, and sizes with one dim_param share it where the graph needs them to be
//   equal. A size whose minimum and maximum agree is a constant.
// - `named` maps each tensor of the model's top-level graph to its Value, and a value's origin is onnx_node_name of
//   the top-level node that it came from.
// - A sequence among the inputs or outputs is two tensors: NAME, its elements stacked and padded with zeros, and
//   NAME.sizes, a row of sizes for each.
// - A model with unsupported nodes fails before any work, with all of them listed.
Graph *lower_model(const OnnxModel *model, const ShapeRanges *ranges, Error *err);

typedef struct InputRequest {
    ShapeRanges ranges;
    PortFormats formats; // each with its input's name
    InputAxis rows;      // when free, the first symbol: one for a batch that is to change
    Wishes wishes;       // the graph's states are only named: see states.h
    bool exposes_loops;  // for lower_with_branches
} InputRequest;

Graph *lower_with_inputs(const OnnxModel *model, const InputRequest *request, Error *err);

// Whether the model lowers. If not, *culprit is the onnx_node_name of the top-level node at fault, or NULL when the
// fault is in the inputs or outputs.
bool lower_rehearse(const OnnxModel *model, const char **culprit, Error *err);

// As lower_model, but `named` holds the tensors inside the branches of If too, whose names must all differ. Each is one
// more result of the If, which is empty when the other branch runs. `own` is set to map every name to its value in its
// own block.
// It also holds those in a loop that has products, unless the model lowers only with that loop unrolled. What a product
// with constant weights reads is a result, with the passes joined along its first axis, if its sizes are the same in
// each. The others are their own values, which no run can fetch.
Graph *lower_with_branches(const OnnxModel *model, Map *own, Error *err);

InputSpecs graph_input_specs(Graph *g); // in the graph's arena

typedef struct Unsupported {
    const OnnxNode *node;
    const char *reason;
} Unsupported;
typedef LIST(Unsupported) UnsupportedNodes;

bool lower_has_operator(const OnnxNode *node); // it is built in
// Every node that has no lowering, those of subgraphs and called functions included.
UnsupportedNodes lower_unsupported(Arena *arena, const OnnxModel *model);

// The manual's table of operators, in Markdown.
const char *lower_operator_table(Arena *arena);
