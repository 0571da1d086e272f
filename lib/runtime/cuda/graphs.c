// Keeps the graphs in order of use.
#include "runtime/cuda/graphs.h"

enum { MOST_GRAPHS = 512, MOST_LAUNCHES = 16384 };

// Shapes that come in a cycle too long to fit thus leave the graphs that there are alone.
bool graphs_make_room(Graphs *graphs, const Gpu *gpu, const Replay *replay) {
    while (graphs->count == MOST_GRAPHS || (graphs->count && graphs->launches + replay->launches > MOST_LAUNCHES)) {
        Replay *oldest = TAILQ_FIRST(&graphs->kept);
        if (oldest->last_use > replay->last_use) return false;
        graphs_drop(graphs, gpu, oldest);
    }
    return true;
}

void graphs_add(Graphs *graphs, Replay *replay) {
    if (graphs->count++ == 0) TAILQ_INIT(&graphs->kept);
    graphs->launches += replay->launches;
    TAILQ_INSERT_TAIL(&graphs->kept, replay, link);
}

void graphs_note_run(Graphs *graphs, Replay *replay) {
    replay->last_use = ++graphs->runs;
    if (!replay->graph) return;
    TAILQ_REMOVE(&graphs->kept, replay, link);
    TAILQ_INSERT_TAIL(&graphs->kept, replay, link);
}

void graphs_drop(Graphs *graphs, const Gpu *gpu, Replay *replay) {
    if (!replay->graph) return;
    gpu->graph_exec_destroy(replay->graph);
    replay->graph = NULL;
    graphs->count--;
    graphs->launches -= replay->launches;
    TAILQ_REMOVE(&graphs->kept, replay, link);
}
