// The driver's streams, events and graphs. Work runs when it is submitted, unless it is captured. A graph runs each
// node as late as its dependencies allow, so that a missing one shows.
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

typedef struct Node {
    struct Node *after[2];
    uint64_t last_run;
    Launch launch; // when it has an entry
    char *to;      // else a copy, or without `from` a fill
    const char *from;
    size_t bytes;
    uint8_t byte;
} Node;

typedef struct Graph {
    Arena arena;
    LIST(Node *) nodes;
    LIST(struct Stream *) streams; // those in the capture, its origin first
    Node *last;
    uint64_t runs;
    int holders;
} Graph;

typedef struct Stream {
    Graph *capture;
    Node *last;
} Stream;

typedef struct Event {
    Stream recorded;
    double milliseconds;
} Event;

static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;

// The default streams have small numbers for handles.
static Graph *capture_of(const Stream *stream) { return (uintptr_t)stream > 2 ? stream->capture : NULL; }

static void run_node(const Node *node) {
    pthread_mutex_lock(&device_lock);
    if (node->launch.entry)
        run_launch(&node->launch);
    else if (node->from)
        memmove(node->to, node->from, node->bytes);
    else if (node->to)
        memset(node->to, node->byte, node->bytes);
    pthread_mutex_unlock(&device_lock);
}

static int submit(Stream *stream, Node node) {
    REQUIRE(has_context());
    Graph *graph = capture_of(stream);
    if (!graph) return run_node(&node), 0;
    node.after[0] = stream->last;
    stream->last = arena_copy(&graph->arena, &node, sizeof node);
    LIST_PUSH(&graph->arena, graph->nodes, stream->last);
    return 0;
}

int cuMemcpyAsync(char *to, const char *from, size_t bytes, Stream *stream) {
    return submit(stream, (Node){.to = to, .from = from, .bytes = bytes});
}
int cuMemsetD8Async(char *to, uint8_t byte, size_t bytes, Stream *stream) {
    return submit(stream, (Node){.to = to, .byte = byte, .bytes = bytes});
}

static EmulatedIndex as_index(const unsigned *sizes) { return (EmulatedIndex){sizes[0], sizes[1], sizes[2]}; }

static void **copy_parameters(Arena *arena, const EmulatedEntry *entry, void **parameters) {
    void **copies = NEW_ARRAY(arena, void *, entry->count);
    for (int i = 0; i < entry->count; i++) // allocations of 256 bytes or more are aligned as tensor maps need
        copies[i] = memcpy(arena_alloc(arena, MAX(entry->bytes[i], 256)), parameters[i], entry->bytes[i]);
    return copies;
}

int cuLaunchKernelEx(const CuLaunchConfig *config, const Function *function, void **parameters, void **extra) {
    Launch launch = {function->name, function->entry,     NULL, as_index(config->grid), as_index(config->block),
                     {1, 1, 1},      config->shared_bytes};
    for (unsigned i = 0; i < config->attribute_count; i++)
        if (config->attributes[i].id == CU_LAUNCH_CLUSTER) launch.cluster = as_index(config->attributes[i].values);
    REQUIRE(!extra && volume(launch.block) >= 1 && volume(launch.block) <= 1024 && launch.block.z <= 64);
    REQUIRE(volume(launch.grid) >= 1 && launch.grid.x <= INT32_MAX && launch.grid.y <= 65535 && launch.grid.z <= 65535);
    REQUIRE(volume(launch.cluster) >= 1 && volume(launch.cluster) <= MAX_CLUSTER);
    REQUIRE(
        !(launch.grid.x % launch.cluster.x || launch.grid.y % launch.cluster.y || launch.grid.z % launch.cluster.z));
    REQUIRE(launch.shared_bytes <= function->shared_limit);
    Stream *stream = (Stream *)config->stream;
    Arena passing = {0};
    launch.parameters =
        copy_parameters(capture_of(stream) ? &stream->capture->arena : &passing, launch.entry, parameters);
    int result = submit(stream, (Node){.launch = launch});
    arena_free(&passing);
    return result;
}

int cuStreamCreate(Stream **stream, unsigned flags) { return *stream = calloc(1, sizeof **stream), flags > 1; }
int cuStreamDestroy_v2(Stream *stream) { return free(stream), 0; }
int cuStreamSynchronize(const Stream *stream) { return capture_of(stream) ? INVALID_VALUE : 0; }
int cuStreamIsCapturing(const Stream *stream, int *status) { return *status = capture_of(stream) != NULL, 0; }

static void join_capture(Stream *stream, Graph *graph) {
    *stream = (Stream){.capture = graph};
    LIST_PUSH(&graph->arena, graph->streams, stream);
}

int cuStreamBeginCapture_v2(Stream *stream, int mode) {
    REQUIRE((uintptr_t)stream > 2 && !stream->capture && mode <= CU_CAPTURE_RELAXED);
    join_capture(stream, calloc(1, sizeof(Graph)));
    return 0;
}

int cuStreamWaitEvent(Stream *stream, const Event *event, unsigned flags) {
    if (!event->recorded.capture) return 0;
    if (!capture_of(stream)) join_capture(stream, event->recorded.capture);
    REQUIRE(!flags && stream->capture == event->recorded.capture);
    return submit(stream, (Node){.after = {NULL, event->recorded.last}});
}

static void visit(Node *node, uint64_t run, bool running_it) {
    if (!node || node->last_run == run) return;
    node->last_run = run;
    visit(node->after[1], run, running_it);
    visit(node->after[0], run, running_it);
    if (running_it) run_node(node);
}

int cuStreamEndCapture(Stream *stream, Graph **captured) {
    REQUIRE(capture_of(stream) && stream->capture->streams.items[0] == stream);
    Graph *graph = *captured = stream->capture;
    graph->last = stream->last, graph->holders = 1;
    LIST_EACH (member, graph->streams) **member = (Stream){0};
    visit(graph->last, ++graph->runs, false);
    bool all_streams_rejoined = true;
    LIST_EACH (node, graph->nodes) all_streams_rejoined &= (*node)->last_run == graph->runs;
    REQUIRE(all_streams_rejoined);
    return 0;
}

int cuGraphInstantiateWithFlags(Graph **exec, Graph *graph, uint64_t flags) {
    return *exec = graph, graph->holders++, flags != 0;
}

int cuGraphLaunch(Graph *graph, const Stream *stream) {
    REQUIRE(has_context() && !capture_of(stream));
    visit(graph->last, ++graph->runs, true);
    return 0;
}

int cuGraphDestroy(Graph *graph) {
    if (--graph->holders == 0) arena_free(&graph->arena), free(graph);
    return 0;
}

int cuGraphExecDestroy(Graph *graph) { return cuGraphDestroy(graph); }
int cuEventCreate(Event **event, unsigned flags) { return *event = calloc(1, sizeof **event), flags > 7; }
int cuEventDestroy_v2(Event *event) { return free(event), 0; }
int cuEventSynchronize(const Event *event) { return cuStreamSynchronize(&event->recorded); }

int cuEventRecord(Event *event, const Stream *stream) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *event = (Event){capture_of(stream) ? *stream : (Stream){0}, (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6};
    return 0;
}

int cuEventElapsedTime(float *milliseconds, const Event *start, const Event *end) {
    REQUIRE(!start->recorded.capture && !end->recorded.capture);
    return *milliseconds = (float)(end->milliseconds - start->milliseconds), 0;
}
