// The CUDA graphs that a queue keeps. They take the driver's memory, on the host and on the GPU, and it keeps as much
// as they ever took. So a graph that has fallen idle is updated to serve new sizes or addresses, and their number has a
// limit, which a workload of many shapes reaches early and then stays at.
#pragma once
#include "runtime/cuda/nodes.h"

enum { MOST_GRAPHS = 512 };

// What a graph runs.
typedef struct GraphKey {
    uint64_t binding;   // the number of a segment at one set of sizes, from 1
    uint64_t addresses; // a hash
} GraphKey;

typedef struct KeptGraph {
    CallGraph graph;
    GraphKey key; // zeros for a free place
    uint64_t layout;
    uint64_t last_use; // in the queue's count of runs
} KeptGraph;

typedef struct Graphs {
    KeptGraph kept[MOST_GRAPHS];
    int end;             // of the places that have ever been used
    int count, launches; // in all the graphs
} Graphs;

static inline bool graph_runs(const KeptGraph *kept, GraphKey key) {
    return kept && kept->key.binding == key.binding && kept->key.addresses == key.addresses;
}

// A graph is idle if it has not run after `since`, which is when the calls that want one last ran. Only idle ones are
// taken or dropped, so shapes that come in a cycle too long to fit leave the graphs that there are alone.
bool graphs_have_room(const Graphs *graphs, int launches, uint64_t since);
bool graphs_serve_binding(const Graphs *graphs, uint64_t binding);
// Sets *taken to a graph of the placed calls: an idle one of their layout, updated, or else a new one. That is NULL
// when there is no room.
bool graphs_take(Graphs *graphs, const Gpu *gpu, const Calls *calls, GraphKey key, uint64_t since, KeptGraph **taken,
                 Error *err);
void graphs_clear(Graphs *graphs, const Gpu *gpu);
