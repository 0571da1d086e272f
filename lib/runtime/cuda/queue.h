// A program loaded on a GPU, and the streams on which one context runs it.
#pragma once
#include "runtime/backend.h"
#include "runtime/cuda/call.h"
#include "runtime/cuda/graphs.h"

typedef struct GpuDevice {
    Gpu gpu;
    const Program *program;
    Loaded modules[];
} GpuDevice;

typedef struct GpuQueue {
    const GpuDevice *device;
    const Gpu *gpu;
    Gpu part;                // the GPU, with only the multiprocessors that `stream` may use
    CuStream own, stream;    // `stream` is where work goes now
    bool is_captured;        // the caller is recording that stream as a graph of its own
    uint64_t bindings, runs; // so far
    CuEvent handover, marks[MARK_COUNT];
    Graphs graphs;
    bool busy;                 // work has been sent since the last wait
    CuAddress counters;        // MAX_COUNTERS for each lane
    volatile uint32_t *faults; // in the host's memory: one for each kernel
} GpuQueue;

// The Backend's bind, run and slide, for callers that have entered the GPU.
typedef struct GpuBinding GpuBinding;
GpuBinding *segment_bind(GpuQueue *queue, Arena *arena, const Segment *segment, size_t *workspace_bytes, Error *err);
bool segment_run(GpuQueue *queue, GpuBinding *binding, const SegmentRun *run, Error *err);
bool segment_slide(GpuQueue *queue, GpuBinding *binding, const SegmentRun *next);
