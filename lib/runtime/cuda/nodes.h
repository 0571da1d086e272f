// Calls as a CUDA graph. It is built node by node: while any stream is being captured, other threads' calls can fail.
#pragma once
#include "runtime/cuda/call.h"

// Starts as {0}.
typedef struct CallGraph {
    CuGraph description; // kept, as its nodes name those of the executable
    CuGraphExec executable;
    struct CallNode *nodes;
    int count;
} CallGraph;

// Equal for placed calls that differ only in what an update can change: grids, shared memory and arguments.
uint64_t calls_layout(const Calls *calls);
bool call_graph_make(CallGraph *graph, const Gpu *gpu, const Calls *calls, Error *err);
// For calls of the graph's own layout. False if the driver refuses, and the graph is then fit only to be freed.
bool call_graph_update(CallGraph *graph, const Gpu *gpu, const Calls *calls);
bool call_graph_start(const CallGraph *graph, const Gpu *gpu, CuStream stream, Error *err);
void call_graph_free(CallGraph *graph, const Gpu *gpu); // a run of it may be pending; harmless on a zeroed one
