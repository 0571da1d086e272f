// Runs a segment on the GPU: kernel by kernel at first, and as one CUDA graph once its sizes and addresses come again.
#include "base/attempt.h"
#include "runtime/cuda/fit.h"
#include "runtime/cuda/lanes.h"
#include "runtime/cuda/sweep.h"

#include <string.h>
#include <xxhash.h>

enum { FEW_CALLS = 1 };    // with more, a graph is sent sooner than its launches would be
enum { REPLAY_COUNT = 8 }; // callers often rotate among a few sets of inputs and outputs

// A binding at one set of addresses.
typedef struct Replay {
    GraphKey key;
    uint64_t last_use; // in the queue's count of runs; 0 before its first
    KeptGraph *kept;   // its graph, unless that has since been taken for another key
    bool is_behind;    // the binding has slid since that graph was last updated
} Replay;

struct GpuBinding {
    uint64_t number, last_use;
    Segment segment;
    Sweep sweep;
    LIST(Task) tasks;
    Calls calls;
    LIST(int) buffers; // that its launches name, weights apart
    size_t lane_bytes; // of workspace
    int lane_limit;
    uint64_t placed; // the key of the addresses that the calls hold
    Replay replays[REPLAY_COUNT], *current;
    // Where the first kernels read inputs that keep moving, the binding has only those, and makes no graph of them.
    GpuBinding *rest;
};

static bool add_task(const GpuQueue *queue, Arena *arena, GpuBinding *binding, Task task, Error *err) {
    const GpuDevice *device = queue->device;
    const Variant *variant = task.variant;
    const int64_t *values = binding->sweep.values;
    task.first_call = binding->calls.count;
    if (!calls_add(&binding->calls, arena, &queue->part, variant, device->modules, values, err)) return false;
    task.call_count = binding->calls.count - task.first_call;
    if (task.call_count == 0) return true;
    LIST_PUSH(arena, binding->tasks, task);
    size_t workspace =
        (size_t)MAX(values[variant->workspace_bytes->id], binding->segment.extents[variant->workspace_bytes->id]);
    binding->lane_bytes = MAX(binding->lane_bytes, ROUND_UP(workspace, BUFFER_ALIGNMENT));
    LIST_EACH (launch, variant->launches) {
        LIST_EACH (argument, launch->arguments)
            if (argument_names_buffer(argument) &&
                device->program->buffers.items[argument->buffer].kind != BUFFER_WEIGHT)
                LIST_PUSH(arena, binding->buffers, argument->buffer);
    }
    return true;
}

// Ends the binding's segment with the first variant that reaches kernel number `end`.
static bool add_pass(const GpuQueue *queue, Arena *arena, GpuBinding *binding, int end, int pass, Error *err) {
    sweep_enter(&binding->sweep, pass);
    int kernel = binding->segment.first;
    while (kernel < end) {
        const Variant *variant = fit_variant(&queue->part, &queue->device->program->kernels.items[kernel],
                                             queue->device->modules, binding->sweep.values, err);
        if (!variant ||
            !add_task(queue, arena, binding, (Task){.kernel = kernel, .pass = pass, .variant = variant}, err))
            return false;
        kernel += variant->span;
    }
    binding->segment.count = kernel - binding->segment.first;
    return true;
}

GpuBinding *segment_bind(GpuQueue *queue, Arena *arena, const Segment *segment, size_t *workspace_bytes, Error *err) {
    const size_t shared_workspace_limit = 32 << 20; // a kernel that needs more fills the GPU by itself
    GpuBinding *binding = NEW(arena, GpuBinding);
    binding->number = ++queue->bindings;
    binding->segment = *segment;
    binding->sweep = sweep_new(arena, queue->device->program, segment);
    int end = segment->first + segment->count;
    bool leads = segment->first < segment->moving_end && !binding->sweep.repeat;
    for (int pass = 0; pass < binding->sweep.passes; pass++)
        if (!add_pass(queue, arena, binding, leads ? MIN(segment->moving_end, end) : end, pass, err)) return NULL;
    // A graph that is updated for every run starts sooner if it has no branches.
    binding->lane_limit = segment->slides || binding->lane_bytes > shared_workspace_limit ? 1 : LANE_COUNT;
    *workspace_bytes = binding->lane_bytes * (size_t)binding->lane_limit;
    if (!leads) return binding;
    Segment rest = *segment;
    rest.first += binding->segment.count;
    rest.count -= binding->segment.count;
    rest.moving_end = 0;
    size_t rest_bytes = 0;
    binding->rest = segment_bind(queue, arena, &rest, &rest_bytes, err);
    *workspace_bytes = MAX(*workspace_bytes, rest_bytes);
    return binding->rest ? binding : NULL;
}

static uint64_t addresses_key(const GpuBinding *binding, const SegmentRun *run) {
    uint64_t key = XXH3_64bits(&run->workspace, sizeof run->workspace);
    LIST_EACH (buffer, binding->buffers) key = XXH3_64bits_withSeed(&run->buffers[*buffer], sizeof(void *), key);
    return key;
}

// The entry for a set of addresses. A new one takes the place of the one that has been unused longest.
static Replay *find_replay(GpuBinding *binding, uint64_t addresses) {
    Replay *oldest = binding->replays;
    for (Replay *replay = binding->replays; replay < binding->replays + REPLAY_COUNT; replay++) {
        if (replay->last_use && replay->key.addresses == addresses) return replay;
        if (replay->last_use < oldest->last_use) oldest = replay;
    }
    *oldest = (Replay){.key = {binding->number, addresses}};
    return oldest;
}

// One run of a binding.
typedef struct BoundRun {
    GpuQueue *queue;
    GpuBinding *binding;
    const SegmentRun *run;
    Arena scratch;
} BoundRun;

static bool place_task(const BoundRun *runner, const Task *task, Error *err) {
    const GpuQueue *queue = runner->queue;
    GpuBinding *binding = runner->binding;
    if (task == binding->tasks.items || task->pass != task[-1].pass) sweep_enter(&binding->sweep, task->pass);
    size_t lane = (size_t)task->lane;
    Addresses addresses = {.buffers = binding->sweep.buffers[task->pass % 2],
                           .workspace = (char *)runner->run->workspace + lane * binding->lane_bytes,
                           .counters = queue->counters + lane * MAX_COUNTERS * sizeof(uint32_t),
                           .fault = (CuAddress)&queue->faults[task->kernel]};
    for (int i = 0; i < task->call_count; i++)
        if (!call_place(queue->gpu, &binding->calls.items[task->first_call + i], &addresses, err)) return false;
    return true;
}

// Gives the calls the run's addresses, if they lack them. Each task that `starts` does so as soon as it has its own.
static bool place_calls(const BoundRun *runner, bool starts, Error *err) {
    const GpuQueue *queue = runner->queue;
    GpuBinding *binding = runner->binding;
    bool has_moved = binding->placed != binding->current->key.addresses;
    binding->placed = 0;
    if (has_moved) sweep_place(&binding->sweep, queue->device->program, runner->run->buffers);
    LIST_EACH (task, binding->tasks) {
        if (has_moved && !place_task(runner, task, err)) return false;
        for (int i = 0; starts && i < task->call_count; i++)
            if (!call_start(queue->gpu, &binding->calls.items[task->first_call + i], queue->stream, err)) return false;
    }
    binding->placed = binding->current->key.addresses;
    return true;
}

static void link_calls(GpuBinding *binding, const Task *task) {
    Call *calls = &binding->calls.items[task->first_call];
    calls->after_count = 0;
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        if (task->after[lane] < 0) continue;
        const Task *earlier = &binding->tasks.items[task->after[lane]];
        calls->after[calls->after_count++] = earlier->first_call + earlier->call_count - 1;
    }
    for (int i = 1; i < task->call_count; i++) {
        calls[i].after[0] = task->first_call + i - 1;
        calls[i].after_count = 1;
    }
}

// Says which calls wait for which. One that changes its lane has to be placed again.
static bool order_calls(void *context, Error *err) {
    BoundRun *runner = context;
    GpuBinding *binding = runner->binding;
    const Program *program = runner->queue->device->program;
    const Task *before = arena_copy(&runner->scratch, binding->tasks.items, binding->tasks.count * sizeof(Task));
    uint64_t placed = binding->placed;
    binding->placed = 0;
    sweep_place(&binding->sweep, program, runner->run->buffers);
    lanes_assign(&runner->scratch, binding->tasks.items, binding->tasks.count, binding->lane_limit, program,
                 binding->segment.extents, binding->sweep.buffers);
    binding->placed = placed;
    LIST_EACH (task, binding->tasks) {
        if (task->lane != before[task - binding->tasks.items].lane) binding->placed = 0;
        link_calls(binding, task);
    }
    return place_calls(runner, false, err);
}

// Gives the current replay a graph, if there is room.
static bool take_graph(BoundRun *runner, uint64_t since, Error *err) {
    GpuQueue *queue = runner->queue;
    GpuBinding *binding = runner->binding;
    Replay *replay = binding->current;
    if (!graphs_have_room(&queue->graphs, binding->calls.count, since)) return true;
    bool ordered = attempt(&runner->scratch, order_calls, runner, err);
    arena_free(&runner->scratch);
    if (!ordered || !graphs_take(&queue->graphs, queue->gpu, &binding->calls, replay->key, since, &replay->kept, err))
        return false;
    if (replay->kept) replay->kept->last_use = replay->last_use;
    replay->is_behind = false;
    return true;
}

// Rewrites the nodes of the current replay's graph whose sizes have changed. Runs that have started are not affected.
static bool catch_up(const BoundRun *runner, Error *err) {
    Replay *replay = runner->binding->current;
    if (!replay->is_behind || !graph_runs(replay->kept, replay->key)) return true;
    if (!place_calls(runner, false, err)) return false;
    replay->is_behind = !call_graph_update(&replay->kept->graph, runner->queue->gpu, &runner->binding->calls);
    if (replay->is_behind) replay->kept = NULL;
    return true;
}

// Running a kernel many times changes at most the values that it stores in place, and never a size or an index.
static bool profile(const BoundRun *runner, Error *err) {
    const GpuQueue *queue = runner->queue;
    const GpuBinding *binding = runner->binding;
    if (!place_calls(runner, false, err)) return false;
    LIST_EACH (task, binding->tasks) {
        double taken;
        if (!calls_time(queue->gpu, &binding->calls.items[task->first_call], task->call_count, queue->stream, &taken,
                        err))
            return false;
        runner->run->seconds[task->kernel] += taken;
    }
    return true;
}

// A caller who is capturing gets the kernels in its own graph. A graph's nodes would not keep to a part of the GPU.
static bool may_use_graph(const BoundRun *runner) {
    const GpuQueue *queue = runner->queue;
    return runner->binding->calls.count > FEW_CALLS && !runner->binding->rest && !runner->run->no_graph &&
           !queue->is_captured && queue->part.multiprocessors == queue->gpu->multiprocessors;
}

// New addresses change few of a graph's nodes, so that is done at once. Making a graph, or changing all of one, takes
// longer: the kernels start one by one first, and the graph is ready for the next run by the time that they end.
static bool run_calls(GpuQueue *queue, GpuBinding *binding, const SegmentRun *run, Error *err) {
    BoundRun runner = {queue, binding, .run = run};
    if (run->moved || !binding->current) binding->current = find_replay(binding, addresses_key(binding, run));
    if (run->seconds) return profile(&runner, err);
    Replay *replay = binding->current;
    bool has_new_addresses = !replay->last_use;
    uint64_t since = replay->last_use ?: binding->last_use;
    replay->last_use = binding->last_use = ++queue->runs;
    if (!since || !may_use_graph(&runner)) return place_calls(&runner, true, err);
    if (has_new_addresses && graphs_serve_binding(&queue->graphs, binding->number) && !take_graph(&runner, since, err))
        return false;
    if (!catch_up(&runner, err)) return false;
    if (!graph_runs(replay->kept, replay->key))
        return place_calls(&runner, true, err) && take_graph(&runner, since, err);
    replay->kept->last_use = replay->last_use;
    return call_graph_start(&replay->kept->graph, queue->gpu, queue->stream, err);
}

bool segment_run(GpuQueue *queue, GpuBinding *binding, const SegmentRun *run, Error *err) {
    return run_calls(queue, binding, run, err) && (!binding->rest || run_calls(queue, binding->rest, run, err));
}

// Gives the calls their new sizes, if they are still the same launches, and have room.
static bool resize_calls(const GpuQueue *queue, GpuBinding *binding, Error *err) {
    const GpuDevice *device = queue->device;
    const Segment *segment = &binding->segment;
    int next = 0, kernel = segment->first, end = kernel + segment->count;
    while (kernel < end) {
        const Variant *variant =
            fit_variant(&queue->part, &device->program->kernels.items[kernel], device->modules, segment->values, err);
        if (!variant) return false;
        LIST_EACH (launch, variant->launches) {
            Call *old = next < binding->calls.count ? &binding->calls.items[next] : NULL, call = old ? *old : (Call){0};
            call.launch = launch;
            call.values = segment->values;
            if (!call_size(&queue->part, &call, device->modules, err)) return false;
            if (call_is_empty(&call)) continue;
            if (!old || old->launch != launch || memcmp(old->cluster, call.cluster, sizeof call.cluster) != 0 ||
                (size_t)segment->values[variant->workspace_bytes->id] > binding->lane_bytes)
                return false;
            *old = call;
            next++;
        }
        kernel += variant->span;
    }
    return next == binding->calls.count && kernel == end;
}

bool segment_slide(GpuQueue *queue, GpuBinding *binding, const SegmentRun *next) {
    Error ignored; // a new binding meets it again, if it matters
    if (binding->sweep.repeat || !resize_calls(queue, binding, &ignored)) return false;
    binding->placed = 0;
    if (binding->rest) return segment_slide(queue, binding->rest, next);
    for (int i = 0; i < REPLAY_COUNT; i++) binding->replays[i].is_behind = true;
    if (!next || !binding->current || binding->current->key.addresses != addresses_key(binding, next)) return true;
    if (!catch_up(&(BoundRun){queue, binding, .run = next}, &ignored)) return false;
    // The next launch would send the changed nodes to the GPU, while it stands idle.
    const Replay *replay = binding->current;
    if (graph_runs(replay->kept, replay->key)) queue->gpu->graph_upload(replay->kept->graph.executable, queue->stream);
    return true;
}
