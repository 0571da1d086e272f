// Times calls by running them many times in one graph.
#include "runtime/cuda/nodes.h"

#include <math.h>

typedef struct Stopwatch {
    const Gpu *gpu;
    CuStream stream;
    CuEvent start, end;
    int tries;
} Stopwatch;

static bool make_chain(CallGraph *graph, const Gpu *gpu, const Call *calls, int count, int repeats, Error *err) {
    Arena arena = {0};
    Calls chain = {0};
    for (int i = 0; i < repeats * count; i++) {
        Call call = calls[i % count];
        call.after[0] = i - 1;
        call.after_count = i > 0;
        LIST_PUSH(&arena, chain, call);
    }
    bool made = call_graph_make(graph, gpu, &chain, err);
    arena_free(&arena);
    return made;
}

// A first replay warms up, and keeps the GPU busy while the second is sent.
static CuResult time_replay(const Stopwatch *watch, const CallGraph *graph, float *milliseconds) {
    const Gpu *gpu = watch->gpu;
    CuResult result = gpu->graph_launch(graph->executable, watch->stream);
    if (!result) result = gpu->event_record(watch->start, watch->stream);
    if (!result) result = gpu->graph_launch(graph->executable, watch->stream);
    if (!result) result = gpu->event_record(watch->end, watch->stream);
    if (!result) result = gpu->event_synchronize(watch->end);
    return result ?: gpu->event_elapsed(milliseconds, watch->start, watch->end);
}

// The mean of `repeats` runs, in the quickest try.
static bool time_repeats(const Stopwatch *watch, const Call *calls, int count, int repeats, double *seconds,
                         Error *err) {
    CallGraph graph;
    if (!make_chain(&graph, watch->gpu, calls, count, repeats, err)) return false;
    CuResult result = 0;
    *seconds = INFINITY;
    for (int i = 0; !result && i < watch->tries; i++) {
        float milliseconds = 0;
        result = time_replay(watch, &graph, &milliseconds);
        *seconds = fmin(*seconds, milliseconds * 1e-3 / repeats);
    }
    call_graph_free(&graph, watch->gpu);
    return gpu_check(watch->gpu, result, "run a kernel", err);
}

// A few calls are repeated within the graph. Many make a run, which is timed as it is.
bool calls_time(const Gpu *gpu, const Call *calls, int count, CuStream stream, double *seconds, Error *err) {
    const double enough = 400e-6; // beside which the cost of starting a graph is small
    enum { MOST_REPEATS = 40, MANY_CALLS = 8, TRIES_OF_MANY = 3 };
    *seconds = 0;
    if (count == 0) return true;
    Stopwatch watch = {.gpu = gpu, .stream = stream, .tries = count >= MANY_CALLS ? TRIES_OF_MANY : 1};
    bool ok = gpu_check(gpu, gpu->event_create(&watch.start, 0), "make an event", err) &&
              gpu_check(gpu, gpu->event_create(&watch.end, 0), "make an event", err) &&
              time_repeats(&watch, calls, count, 1, seconds, err);
    if (ok && *seconds < enough && count < MANY_CALLS)
        ok = time_repeats(&watch, calls, count, (int)fmin(ceil(enough / *seconds), MOST_REPEATS), seconds, err);
    if (watch.start) gpu->event_destroy(watch.start);
    if (watch.end) gpu->event_destroy(watch.end);
    return ok;
}
