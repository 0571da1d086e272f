// The walk over a model's nodes, into its subgraphs and functions, and the scopes that give names their values.
#pragma once
#include "graph/plugin.h"
#include "lower/exposed.h"
#include "lower/node.h"

// Calls, unrolled loops and branches lowered twice can multiply a model's nodes; past this many it is refused.
// Entering a subgraph takes about as much memory as several nodes, and counts as that.
enum { MAX_LOWERED_NODES = 2000000, NODES_A_SUBGRAPH = 8 };

typedef struct Scope {
    struct Scope *outer; // NULL for the model's graph and for a function
    Map items;
    const OnnxFunction *function; // that its nodes belong to, or NULL
    const OnnxNode *call;         // of that function
    const struct Scope *calling;  // where that call is
    bool is_exposed;              // its names are among the walk's `exposed`
} Scope;

// A graph or function part way through. When it ends, its results become the outputs of the caller's node.
typedef struct Frame {
    struct Frame *caller; // NULL for one whose results go to whoever runs it
    const OnnxNode *call;
    Scope *scope;
    const OnnxGraph *graph; // NULL for a function's
    size_t next;
} Frame;

// A condition known to be 1 or 0 in the branch being lowered.
typedef struct Assumption {
    const struct Assumption *outer;
    Dim condition;
    bool holds;
} Assumption;

typedef struct Walk {
    Graph *g;
    const OnnxModel *model;
    const Plugins *plugins; // may be NULL
    Scope *top;
    Frame *frame;         // an operator may push one, or end them all by setting `results` and NULL here
    Items results;        // of the outermost frame
    const OnnxNode *node; // being lowered, for errors
    const Assumption *assumed;
    Map *own;               // lower_with_branches's, or NULL
    ExposedTensors exposed; // named so far in the block being built
    bool exposes_loops;
    const OnnxNode *exposed_loop; // the innermost, or NULL
    int lowered;
    bool ranks_differ; // why the last failure came: branches gave results that cannot be joined
} Walk;

// A frame over a graph, with its initializers and arguments bound.
Frame *graph_frame(Walk *w, Scope *outer, const OnnxGraph *graph, Items arguments);
Frame *copy_frames(Walk *w, const Frame *frame); // the copies' new names do not reach the originals
Items run_frames(Walk *w, Frame *frame);         // until the outermost one ends
Items run_subgraph(const Node *n, const OnnxGraph *graph, Items arguments);
const OnnxGraph *attr_graph(const Node *n, const char *name);
const char *inlined_name(const Node *n); // led by the names of the calls that it is in
void add_node_context(const Walk *w, Error *err);
Values all_tensors(Graph *g, Items items); // fails on one that is no tensor
