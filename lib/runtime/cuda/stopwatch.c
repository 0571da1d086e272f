// Times calls by running them many times in one graph.
#include "runtime/cuda/nodes.h"

#include <math.h>

typedef struct Stopwatch {
    const Gpu *gpu;
    CuStream stream;
    CuEvent start, end;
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

// The mean of `repeats` runs. A first replay warms up, and keeps the GPU busy while the second is sent.
static bool time_repeats(const Stopwatch *watch, const Call *calls, int count, int repeats, double *seconds,
                         Error *err) {
    const Gpu *gpu = watch->gpu;
    CallGraph graph;
    if (!make_chain(&graph, gpu, calls, count, repeats, err)) return false;
    float milliseconds = 0;
    CuResult result = gpu->graph_launch(graph.executable, watch->stream);
    if (!result) result = gpu->event_record(watch->start, watch->stream);
    if (!result) result = gpu->graph_launch(graph.executable, watch->stream);
    if (!result) result = gpu->event_record(watch->end, watch->stream);
    if (!result) result = gpu->event_synchronize(watch->end);
    if (!result) result = gpu->event_elapsed(&milliseconds, watch->start, watch->end);
    call_graph_free(&graph, gpu);
    *seconds = milliseconds * 1e-3 / repeats;
    return gpu_check(gpu, result, "run a kernel", err);
}

bool calls_time(const Gpu *gpu, const Call *calls, int count, CuStream stream, double *seconds, Error *err) {
    const double enough = 400e-6; // beside which the cost of starting a graph is small
    const int most_repeats = 40;
    *seconds = 0;
    if (count == 0) return true;
    Stopwatch watch = {.gpu = gpu, .stream = stream};
    bool ok = gpu_check(gpu, gpu->event_create(&watch.start, 0), "make an event", err) &&
              gpu_check(gpu, gpu->event_create(&watch.end, 0), "make an event", err) &&
              time_repeats(&watch, calls, count, 1, seconds, err);
    if (ok && *seconds < enough)
        ok = time_repeats(&watch, calls, count, (int)fmin(ceil(enough / *seconds), most_repeats), seconds, err);
    if (watch.start) gpu->event_destroy(watch.start);
    if (watch.end) gpu->event_destroy(watch.end);
    return ok;
}
