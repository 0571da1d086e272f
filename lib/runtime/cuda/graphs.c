// Chooses which graph to update, and which to drop.
#include "runtime/cuda/graphs.h"

enum { MOST_LAUNCHES = 16384 };

#define EACH_GRAPH(each, graphs)                                                                                       \
    for (__auto_type each = &(graphs)->kept[0]; each < (graphs)->kept + (graphs)->end; each++)                         \
        if (each->key.binding)

static bool fits_beside(int count, int launches, int added) {
    return count == 0 || (count < MOST_GRAPHS && launches + added <= MOST_LAUNCHES);
}

bool graphs_have_room(const Graphs *graphs, int launches, uint64_t since) {
    int busy = 0, busy_launches = 0;
    EACH_GRAPH (each, graphs) {
        if (each->last_use <= since) continue;
        busy++;
        busy_launches += each->graph.count;
    }
    return fits_beside(busy, busy_launches, launches);
}

bool graphs_serve_binding(const Graphs *graphs, uint64_t binding) {
    EACH_GRAPH (each, graphs) {
        if (each->key.binding == binding) return true;
    }
    return false;
}

static void drop(Graphs *graphs, const Gpu *gpu, KeptGraph *kept) {
    graphs->count--;
    graphs->launches -= kept->graph.count;
    call_graph_free(&kept->graph, gpu);
    *kept = (KeptGraph){0};
}

// One of the same binding has the fewest nodes to change. Otherwise the longest idle is the least likely to be missed.
static bool is_better(const KeptGraph *one, const KeptGraph *other, uint64_t binding) {
    bool is_near = one->key.binding == binding;
    return is_near != (other->key.binding == binding) ? is_near : one->last_use < other->last_use;
}

static KeptGraph *find_idle(Graphs *graphs, const KeptGraph *wanted, uint64_t since) {
    KeptGraph *best = NULL;
    EACH_GRAPH (each, graphs) {
        if (each->last_use > since || each->layout != wanted->layout) continue;
        if (!best || is_better(each, best, wanted->key.binding)) best = each;
    }
    return best;
}

static KeptGraph *make_room(Graphs *graphs, const Gpu *gpu, int launches) {
    while (!fits_beside(graphs->count, graphs->launches, launches)) {
        KeptGraph *oldest = NULL;
        EACH_GRAPH (each, graphs) {
            if (!oldest || each->last_use < oldest->last_use) oldest = each;
        }
        if (oldest) drop(graphs, gpu, oldest);
    }
    int place = 0;
    while (graphs->kept[place].key.binding) place++;
    graphs->end = MAX(graphs->end, place + 1);
    return &graphs->kept[place];
}

bool graphs_take(Graphs *graphs, const Gpu *gpu, const Calls *calls, GraphKey key, uint64_t since, KeptGraph **taken,
                 Error *err) {
    KeptGraph wanted = {.key = key, .layout = calls_layout(calls)}, *idle = find_idle(graphs, &wanted, since);
    if (idle && call_graph_update(&idle->graph, gpu, calls)) {
        idle->key = key;
        *taken = idle;
        return true;
    }
    if (idle) drop(graphs, gpu, idle);
    *taken = NULL;
    if (!graphs_have_room(graphs, calls->count, since)) return true;
    KeptGraph *place = make_room(graphs, gpu, calls->count);
    if (!call_graph_make(&wanted.graph, gpu, calls, err)) return false;
    graphs->count++;
    graphs->launches += calls->count;
    *place = wanted;
    *taken = place;
    return true;
}

void graphs_clear(Graphs *graphs, const Gpu *gpu) {
    EACH_GRAPH (each, graphs) drop(graphs, gpu, each);
}
