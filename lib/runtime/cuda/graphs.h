// The CUDA graphs that a queue keeps. They take the driver's memory, on the host and on the GPU, and it keeps as much
// as they ever took. So their number has a limit, which a workload of many shapes reaches early and then stays at.
#pragma once
#include "runtime/cuda/driver.h"

#include <sys/queue.h>

// A segment at one set of sizes and addresses.
typedef struct Replay {
    uint64_t key, last_use; // which is 0 before its first run
    CuGraphExec graph;      // or NULL
    int launches;           // in the graph
    TAILQ_ENTRY(Replay) link;
} Replay;

typedef struct Graphs {
    TAILQ_HEAD(, Replay) kept; // the one that has been unused longest is first
    int count, launches;
    uint64_t runs;
} Graphs;

// Drops graphs until the replay's would fit, but none that has run since the replay last did. False if it would not.
bool graphs_make_room(Graphs *graphs, const Gpu *gpu, const Replay *replay);
void graphs_add(Graphs *graphs, Replay *replay);
void graphs_note_run(Graphs *graphs, Replay *replay);
void graphs_drop(Graphs *graphs, const Gpu *gpu, Replay *replay); // harmless when it has no graph
