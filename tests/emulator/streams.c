// The driver's streams, events and captures. Work runs when it is submitted, unless it is captured.
#include "work.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

enum { GLOBAL_MODE = 0, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, CAPTURE_ISOLATION = 905 };

typedef struct Event {
    Stream recorded;
    double milliseconds;
} Event;

static atomic_int captures, global_captures;
static atomic_uint disturbances; // each spoils every capture that is under way
static _Thread_local int thread_mode;

static int disturb(void) {
    disturbances++;
    return CAPTURE_UNSUPPORTED;
}

int check_unsafe_call(void) { return global_captures && thread_mode == GLOBAL_MODE ? disturb() : 0; }

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return 0;
}

int cuCtxSynchronize(void) { return captures ? disturb() : 0; }

static int submit(Stream *stream, Node node) {
    REQUIRE(has_context());
    Graph *graph = capture_of(stream);
    if (graph) {
        Node *added = graph_add(graph, node);
        node_follow(added, stream->last);
        stream->last = added;
    } else {
        run_node(&node);
    }
    return 0;
}

static _Atomic int copied;
int emulated_copies(void) { return copied; }

int cuMemcpyAsync(char *to, const char *from, size_t bytes, Stream *stream) {
    copied++;
    return submit(stream, (Node){.to = to, .from = from, .bytes = bytes});
}
int cuMemsetD8Async(char *to, uint8_t byte, size_t bytes, Stream *stream) {
    return submit(stream, (Node){.to = to, .byte = byte, .bytes = bytes});
}

static int partition_of(const Stream *stream) { return (uintptr_t)stream > 2 ? stream->multiprocessors : 0; }

int cuLaunchKernelEx(const CuLaunchConfig *config, CuFunction function, void **parameters, void **extra) {
    REQUIRE(!extra);
    Stream *stream = (Stream *)config->stream;
    CuKernelNode kernel = {function, .shared_bytes = config->shared_bytes, .parameters = parameters};
    memcpy(kernel.grid, config->grid, sizeof kernel.grid);
    memcpy(kernel.block, config->block, sizeof kernel.block);
    Arena passing = {0};
    Node node = launch_node(capture_of(stream) ? &stream->capture->arena : &passing, &kernel);
    node.multiprocessors = partition_of(stream) ?: node.multiprocessors;
    int result = 0;
    for (const CuLaunchAttribute *given = config->attributes; given < config->attributes + config->attribute_count;
         given++)
        if (!result && given->id != CU_LAUNCH_DEPENDENT) result = set_attribute(&node, given->id, given->values);
    result = result ?: check_launch(&node) ?: submit(stream, node);
    arena_free(&passing);
    return result;
}

int cuStreamCreate(Stream **stream, unsigned flags) {
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING);
    *stream = calloc(1, sizeof **stream);
    return 0;
}

int cuStreamCreateWithPriority(Stream **stream, unsigned flags, int priority) {
    (void)priority;
    return cuStreamCreate(stream, flags);
}

int cuStreamDestroy_v2(Stream *stream) {
    free(stream);
    return 0;
}

int cuStreamSynchronize(const Stream *stream) { return capture_of(stream) ? disturb() : check_unsafe_call(); }

int cuStreamIsCapturing(const Stream *stream, int *status) {
    *status = capture_of(stream) != NULL;
    return 0;
}

// A green context's handle, and its resources', is the number of its multiprocessors.
int cuGreenCtxStreamCreate(Stream **stream, uintptr_t partition, unsigned flags, int priority) {
    REQUIRE(flags == CU_STREAM_NON_BLOCKING && !priority && !cuStreamCreate(stream, flags));
    (*stream)->multiprocessors = (int)partition;
    return 0;
}

int cuStreamGetGreenCtx(const Stream *stream, uintptr_t *partition) {
    *partition = partition_of(stream);
    return 0;
}

static void join_capture(Stream *stream, Graph *graph) {
    stream->capture = graph;
    stream->last = NULL;
    LIST_PUSH(&graph->arena, graph->streams, stream);
}

int cuStreamBeginCapture_v2(Stream *stream, int mode) {
    REQUIRE((uintptr_t)stream > 2 && !stream->capture && mode <= CU_CAPTURE_RELAXED);
    Graph *graph = calloc(1, sizeof *graph);
    *graph = (Graph){.mode = mode, .disturbances = disturbances};
    join_capture(stream, graph);
    captures++;
    global_captures += mode == GLOBAL_MODE;
    return 0;
}

int cuStreamWaitEvent(Stream *stream, const Event *event, unsigned flags) {
    if (!event->recorded.capture) return capture_of(stream) ? CAPTURE_ISOLATION : 0;
    if (!capture_of(stream)) join_capture(stream, event->recorded.capture);
    REQUIRE(!flags && stream->capture == event->recorded.capture && !submit(stream, (Node){0}));
    node_follow(stream->last, event->recorded.last);
    return 0;
}

int cuStreamEndCapture(Stream *stream, Graph **captured) {
    REQUIRE(capture_of(stream) && stream->capture->streams.items[0] == stream);
    Graph *graph = *captured = stream->capture;
    LIST_EACH (member, graph->streams) (*member)->capture = NULL;
    captures--;
    global_captures -= graph->mode == GLOBAL_MODE;
    return graph->disturbances == disturbances ? 0 : CAPTURE_INVALIDATED;
}

int cuEventCreate(Event **event, unsigned flags) {
    REQUIRE(flags <= 7);
    *event = calloc(1, sizeof **event);
    return 0;
}

int cuEventDestroy_v2(Event *event) {
    free(event);
    return 0;
}

int cuEventSynchronize(const Event *event) { return cuStreamSynchronize(&event->recorded); }

int cuEventRecord(Event *event, const Stream *stream) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *event = (Event){capture_of(stream) ? *stream : (Stream){0}, (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6};
    return 0;
}

int cuEventElapsedTime(float *milliseconds, const Event *start, const Event *end) {
    REQUIRE(!start->recorded.capture && !end->recorded.capture);
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return 0;
}
