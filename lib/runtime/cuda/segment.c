// Runs a segment on the GPU: kernel by kernel at first, and as one CUDA graph once its sizes and addresses come again.
#include "runtime/cuda/lanes.h"
#include "runtime/cuda/sweep.h"

#include <string.h>
#include <xxhash.h>

enum { FEW_CALLS = 3 };    // these start sooner one by one, as they then overlap the run before
enum { REPLAY_COUNT = 8 }; // callers often rotate among a few sets of inputs and outputs

struct GpuBinding {
    const int64_t *values;
    Sweep sweep;
    LIST(Task) tasks;
    Calls calls;
    LIST(int) buffers; // that its launches name, weights apart
    size_t lane_bytes; // of workspace
    int lane_limit;
    uint64_t placed; // the key of the addresses that the calls hold
    Replay replays[REPLAY_COUNT], *current;
};

static bool add_task(const GpuQueue *queue, Arena *arena, GpuBinding *binding, Task task, Error *err) {
    const GpuDevice *device = queue->device;
    const Variant *variant = task.variant;
    const int64_t *values = binding->sweep.values;
    task.first_call = binding->calls.count;
    if (!calls_add(&binding->calls, arena, queue->gpu, variant, device->modules, values, err)) return false;
    task.call_count = binding->calls.count - task.first_call;
    if (task.call_count == 0) return true;
    LIST_PUSH(arena, binding->tasks, task);
    size_t workspace = (size_t)values[variant->workspace_bytes->id];
    binding->lane_bytes = MAX(binding->lane_bytes, ROUND_UP(workspace, BUFFER_ALIGNMENT));
    LIST_EACH (launch, variant->launches) {
        LIST_EACH (argument, launch->arguments)
            if (argument_names_buffer(argument) &&
                device->program->buffers.items[argument->buffer].kind != BUFFER_WEIGHT)
                LIST_PUSH(arena, binding->buffers, argument->buffer);
    }
    return true;
}

static bool add_pass(const GpuQueue *queue, Arena *arena, GpuBinding *binding, const Segment *segment, int pass,
                     Error *err) {
    sweep_enter(&binding->sweep, pass);
    for (int kernel = segment->first; kernel < segment->first + segment->count;) {
        const Variant *variant = variant_for(queue->device->program->kernels.items[kernel].code, binding->sweep.values);
        if (!variant) return error_set(err, "the plan has no code for kernel %d at these sizes", kernel);
        if (!add_task(queue, arena, binding, (Task){.kernel = kernel, .pass = pass, .variant = variant}, err))
            return false;
        kernel += variant->span;
    }
    return true;
}

GpuBinding *segment_bind(GpuQueue *queue, Arena *arena, const Segment *segment, size_t *workspace_bytes, Error *err) {
    const size_t shared_workspace_limit = 32 << 20; // a kernel that needs more fills the GPU by itself
    GpuBinding *binding = NEW(arena, GpuBinding);
    binding->values = segment->values;
    binding->sweep = sweep_new(arena, queue->device->program, segment);
    for (int pass = 0; pass < binding->sweep.passes; pass++)
        if (!add_pass(queue, arena, binding, segment, pass, err)) return NULL;
    binding->lane_limit = binding->lane_bytes > shared_workspace_limit ? 1 : LANE_COUNT;
    *workspace_bytes = binding->lane_bytes * (size_t)binding->lane_limit;
    return binding;
}

void segment_unbind(GpuQueue *queue, GpuBinding *binding) {
    for (int i = 0; i < REPLAY_COUNT; i++) graphs_drop(&queue->graphs, queue->gpu, &binding->replays[i]);
}

static uint64_t addresses_key(const GpuBinding *binding, const SegmentRun *run) {
    uint64_t key = XXH3_64bits(&run->workspace, sizeof run->workspace);
    LIST_EACH (buffer, binding->buffers) key = XXH3_64bits_withSeed(&run->buffers[*buffer], sizeof(void *), key);
    return key;
}

// The entry for a set of addresses. A new one takes the place of the one that has been unused longest.
static Replay *find_replay(GpuQueue *queue, GpuBinding *binding, uint64_t key) {
    Replay *oldest = binding->replays;
    for (Replay *replay = binding->replays; replay < binding->replays + REPLAY_COUNT; replay++) {
        if (replay->last_use && replay->key == key) return replay;
        if (replay->last_use < oldest->last_use) oldest = replay;
    }
    graphs_drop(&queue->graphs, queue->gpu, oldest);
    *oldest = (Replay){.key = key, .launches = binding->calls.count};
    return oldest;
}

static bool place_calls(const GpuQueue *queue, GpuBinding *binding, const SegmentRun *run, Error *err) {
    binding->placed = 0;
    sweep_place(&binding->sweep, queue->device->program, run->buffers);
    LIST_EACH (task, binding->tasks) {
        if (task == binding->tasks.items || task->pass != task[-1].pass) sweep_enter(&binding->sweep, task->pass);
        size_t lane = (size_t)task->lane;
        Addresses addresses = {.buffers = binding->sweep.buffers[task->pass % 2],
                               .workspace = (char *)run->workspace + lane * binding->lane_bytes,
                               .counters = queue->counters + lane * MAX_COUNTERS * sizeof(uint32_t),
                               .fault = (CuAddress)&queue->faults[task->kernel]};
        for (int i = 0; i < task->call_count; i++)
            if (!call_place(queue->gpu, &binding->calls.items[task->first_call + i], &addresses, err)) return false;
    }
    binding->placed = binding->current->key;
    return true;
}

// Makes `lane` wait for all that has been sent to `other`.
static CuResult follow(const GpuQueue *queue, CuStream lane, CuStream other) {
    CuResult result = queue->gpu->event_record(queue->handover, other);
    return result ? result : queue->gpu->stream_wait(lane, queue->handover, 0);
}

static bool capture_task(const GpuQueue *queue, const GpuBinding *binding, int at, CuEvent *ends, Error *err) {
    const Gpu *gpu = queue->gpu;
    const Task *task = &binding->tasks.items[at];
    CuStream stream = queue->lanes[task->lane];
    CuResult result = 0;
    for (int lane = 0; !result && lane < LANE_COUNT; lane++)
        if (task->after[lane] >= 0) result = gpu->stream_wait(stream, ends[task->after[lane]], 0);
    for (int i = 0; !result && i < task->call_count; i++)
        if (!call_start(gpu, &binding->calls.items[task->first_call + i], stream, err)) return false;
    if (!result && task->awaited) result = gpu->event_create(&ends[at], CU_EVENT_NO_TIMING);
    if (!result && task->awaited) result = gpu->event_record(ends[at], stream);
    return gpu_check(gpu, result, "order two kernels", err);
}

static bool capture(const GpuQueue *queue, const GpuBinding *binding, CuGraphExec *graph, Error *err) {
    const Gpu *gpu = queue->gpu;
    const CuStream *lanes = queue->lanes;
    if (!gpu_check(gpu, gpu->capture_begin(lanes[0], CU_CAPTURE_RELAXED), "capture a CUDA graph", err)) return false;
    Arena arena = {0};
    CuEvent *ends = NEW_ARRAY(&arena, CuEvent, binding->tasks.count);
    bool ok = true;
    for (int i = 1; ok && i < LANE_COUNT; i++) ok = gpu_check(gpu, follow(queue, lanes[i], lanes[0]), "fork", err);
    for (int at = 0; ok && at < binding->tasks.count; at++) ok = capture_task(queue, binding, at, ends, err);
    for (int i = 1; ok && i < LANE_COUNT; i++) ok = gpu_check(gpu, follow(queue, lanes[0], lanes[i]), "join", err);
    ok = capture_finish(gpu, lanes[0], ok, graph, err);
    for (int at = 0; at < binding->tasks.count; at++)
        if (ends[at]) gpu->event_destroy(ends[at]);
    arena_free(&arena);
    return ok;
}

static bool make_graph(GpuQueue *queue, GpuBinding *binding, const SegmentRun *run, Error *err) {
    const Program *program = queue->device->program;
    sweep_place(&binding->sweep, program, run->buffers);
    lanes_assign(binding->tasks.items, binding->tasks.count, binding->lane_limit, program, binding->values,
                 binding->sweep.buffers);
    if (!place_calls(queue, binding, run, err) || !capture(queue, binding, &binding->current->graph, err)) return false;
    graphs_add(&queue->graphs, binding->current);
    return true;
}

static bool start_calls(const GpuQueue *queue, const GpuBinding *binding, Error *err) {
    LIST_EACH (call, binding->calls)
        if (!call_start(queue->gpu, call, queue->stream, err)) return false;
    return true;
}

// Running a kernel many times changes at most the values that it stores in place, and never a size or an index.
static bool profile(const GpuQueue *queue, const GpuBinding *binding, double *seconds, Error *err) {
    const Gpu *gpu = queue->gpu;
    if (!gpu_check(gpu, gpu->stream_synchronize(queue->stream), "run the plan", err)) return false;
    LIST_EACH (task, binding->tasks) {
        double taken;
        if (!calls_time(gpu, &binding->calls.items[task->first_call], task->call_count, queue->lanes[0], &taken, err))
            return false;
        seconds[task->kernel] += taken;
    }
    return true;
}

// A caller who is capturing a graph of its own gets the kernels in it.
static bool caller_is_capturing(const GpuQueue *queue) {
    int status = 0;
    if (queue->stream != queue->own) queue->gpu->capture_status(queue->stream, &status);
    return status != 0;
}

bool segment_run(GpuQueue *queue, GpuBinding *binding, const SegmentRun *run, Error *err) {
    const Gpu *gpu = queue->gpu;
    if (run->moved || !binding->current) binding->current = find_replay(queue, binding, addresses_key(binding, run));
    Replay *replay = binding->current;
    bool as_graph = replay->last_use && binding->calls.count > FEW_CALLS && !run->no_graph && !run->seconds &&
                    !caller_is_capturing(queue) && (replay->graph || graphs_make_room(&queue->graphs, gpu, replay));
    graphs_note_run(&queue->graphs, replay);
    if (as_graph)
        return (replay->graph || make_graph(queue, binding, run, err)) &&
               gpu_check(gpu, gpu->graph_launch(replay->graph, queue->stream), "launch a CUDA graph", err);
    if (binding->placed != replay->key && !place_calls(queue, binding, run, err)) return false;
    return run->seconds ? profile(queue, binding, run->seconds, err) : start_calls(queue, binding, err);
}
