// What the runtime needs of a device. The CPU and CUDA back ends each fill in one Backend.
#pragma once
#include "program/program.h"

// A run of kernels at known sizes. Scratch buffers with disjoint lifetimes may overlap in memory, so a back end that
// reorders kernels takes their dependencies from addresses: buffer b spans extents[buffers[b].bytes->id] bytes.
typedef struct Segment {
    int first, count;       // of the program's kernels
    const int64_t *values;  // from dim_evaluate_all; lives as long as the binding
    const int64_t *extents; // the same at the largest sizes that it may slide to, which its buffers are spaced for
    bool slides;            // its sizes change from run to run
    int moving_end;         // the kernels below this number may read inputs that move from run to run
} Segment;

typedef struct SegmentRun {
    void *const *buffers; // an address for each of the program's buffers
    void *workspace;      // aligned to BUFFER_ALIGNMENT; shared with other segments, so it holds anything
    bool moved;           // the binding's first run, or an address that it uses is not that of its last run
    bool no_graph;        // launch kernel by kernel
    double *seconds;      // when set: time each kernel alone, wait, and add to seconds[the kernel's number]
} SegmentRun;

typedef enum CopyKind { COPY_TO_DEVICE, COPY_TO_HOST, COPY_WITHIN } CopyKind;

enum { MARK_COUNT = 4 };

// What a run must allow for in its stream.
typedef struct StreamTraits {
    bool is_captured; // the caller is recording it, and may replay the work, at the same addresses, at any later time
    int partition;    // the number of multiprocessors that it is confined to, or 0. A binding suits only one.
} StreamTraits;

// A `device` is a program loaded on a device; threads share it. A `queue` belongs to one context, and does its work in
// order, perhaps later. Any function may be called on a thread that has not used the device before.
typedef struct Backend {
    bool host_memory; // its memory is the host's, so weights and the caller's tensors are used in place
    // Its bindings read the axis-free terms of offsets from Segment.values on each run, so a loop's passes share one.
    bool rereads_offsets;

    void *(*open)(const Program *program, int gpu, Error *err); // refuses a wrong card or too old a driver
    void (*close)(void *device);
    const char *(*name)(const void *device);
    // Aligned to BUFFER_ALIGNMENT. The error says how much was needed. No work that uses memory is pending at release.
    void *(*allocate)(void *device, size_t bytes, Error *err);
    void (*release)(void *device, void *memory);

    void *(*queue_open)(void *device, Error *err);
    void (*queue_close)(void *queue);
    // Starts each run. Later work goes to the caller's stream, or with NULL to the queue's own, and comes after the
    // queue's earlier work even if the stream is another.
    bool (*begin)(void *queue, void *stream, Error *err);
    StreamTraits (*stream_traits)(const void *queue); // of the stream that it began with
    // Pageable host memory that is the source may be reused on return.
    bool (*copy)(void *queue, void *to, const void *from, size_t bytes, CopyKind kind, Error *err);
    // Waits for the queue's work. Fails, once, if a kernel met an index out of range.
    bool (*wait)(void *queue, Error *err);
    bool (*mark)(void *queue, int mark, Error *err);  // notes the time at which the queue gets here
    double (*between)(void *queue, int from, int to); // the seconds between two marks, after a wait

    // A binding lives in `arena`, which may be freed while its last run is pending. It is run many times, and must not
    // change the program or its DimPool.
    void *(*bind)(void *queue, Arena *arena, const Segment *segment, size_t *workspace_bytes, Error *err);
    bool (*run)(void *queue, void *binding, const SegmentRun *run, Error *err); // allocates nothing unless `moved`
    // May be NULL. Makes a binding follow new Segment.values, and ready for the `next` run if that is not NULL. When it
    // cannot, it gives false, and the binding is spoilt.
    bool (*slide)(void *queue, void *binding, const SegmentRun *next);
} Backend;

extern const Backend cpu_backend, cuda_backend;

// The CUDA back end's part in choosing devices.
// A GPU's compute capability; 0, with the cause, when it is not there or its driver is unusable.
int cuda_device_sm(int gpu, bool *is_unusable, Error *err);
bool cuda_runs_on(int program_sm, int card_sm); // whether code for one target loads on a card
