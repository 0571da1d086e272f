// The CUDA back end as the runtime sees it: devices, memory and queues.
#include "runtime/cuda/queue.h"

#include "base/attempt.h"
#include "runtime/cuda/fit.h"

#include <stdlib.h>
#include <string.h>

int cuda_device_sm(int gpu, bool *is_unusable, Error *err) {
    Gpu found;
    bool is_there = gpu_find(&found, gpu, err);
    *is_unusable = found.is_unusable;
    return is_there ? found.sm : 0;
}

// Evaluates a driver call with the GPU's context current.
#define ON_GPU(gpu, ...)                                                                                               \
    ({                                                                                                                 \
        GpuVisit visit_ = gpu_enter(gpu);                                                                              \
        __auto_type outcome_ = __VA_ARGS__;                                                                            \
        gpu_leave(visit_);                                                                                             \
        outcome_;                                                                                                      \
    })

static void device_close(void *opened) {
    GpuDevice *device = opened;
    if (device->gpu.context) {
        GpuVisit visit = gpu_enter(&device->gpu);
        for (int i = 0; i < device->program->code->modules.count; i++) module_unload(&device->gpu, &device->modules[i]);
        gpu_leave(visit);
    }
    free(device);
}

static bool load_modules(GpuDevice *device, Error *err) {
    LIST_EACH (kernel, device->program->kernels) {
        LIST_EACH (variant, kernel->code->variants) {
            LIST_EACH (launch, variant->launches)
                if (!module_load(&device->gpu, device->program->code, launch, device->modules, err)) return false;
        }
    }
    return fit_check_launches(&device->gpu, device->program, device->modules, err);
}

// Zeroed.
static void *allocate_struct(size_t bytes, Error *err) {
    void *memory = calloc(1, bytes);
    if (!memory) error_out_of_memory(err, bytes);
    return memory;
}

static void *device_open(const Program *program, int ordinal, Error *err) {
    GpuDevice *device = allocate_struct(sizeof *device + program->code->modules.count * sizeof(Loaded), err);
    if (!device) return NULL;
    device->program = program;
    Gpu *gpu = &device->gpu;
    if (gpu_find(gpu, ordinal, err) && fit_check_card(gpu, program, err) && gpu_open(gpu, err) &&
        ON_GPU(gpu, load_modules(device, err)))
        return device;
    device_close(device);
    return NULL;
}

static const char *device_name(const void *device) { return ((const GpuDevice *)device)->gpu.name; }

static void *device_allocate(void *device, size_t bytes, Error *err) {
    const Gpu *gpu = &((GpuDevice *)device)->gpu;
    CuAddress address;
    return ON_GPU(gpu, gpu_allocate(gpu, &address, bytes, err)) ? (void *)address : NULL; // NOLINT(*-int-to-ptr)
}

static void device_release(void *device, void *memory) {
    const Gpu *gpu = &((GpuDevice *)device)->gpu;
    if (memory) ON_GPU(gpu, gpu->release((CuAddress)memory));
}

static void queue_close(void *opened) {
    GpuQueue *queue = opened;
    const Gpu *gpu = queue->gpu;
    GpuVisit visit = gpu_enter(gpu);
    graphs_clear(&queue->graphs, gpu);
    if (queue->counters) gpu->release(queue->counters);
    if (queue->faults) gpu->host_release((void *)queue->faults);
    if (queue->own) gpu->stream_destroy(queue->own);
    if (queue->handover) gpu->event_destroy(queue->handover);
    for (int i = 0; i < MARK_COUNT && queue->marks[i]; i++) gpu->event_destroy(queue->marks[i]);
    gpu_leave(visit);
    free(queue);
}

static CuResult queue_fill(GpuQueue *queue) {
    const Gpu *gpu = queue->gpu;
    size_t fault_bytes = sizeof(uint32_t) * (queue->device->program->kernels.count + 1);
    size_t counter_bytes = sizeof(uint32_t) * LANE_COUNT * MAX_COUNTERS;
    CuResult result = gpu->stream_create(&queue->own, CU_STREAM_NON_BLOCKING);
    for (int i = 0; !result && i < MARK_COUNT; i++) result = gpu->event_create(&queue->marks[i], 0);
    if (!result) result = gpu->event_create(&queue->handover, CU_EVENT_NO_TIMING);
    if (!result) result = gpu->host_allocate((void **)&queue->faults, fault_bytes, CU_HOST_MAPPED);
    if (!result) memset((void *)queue->faults, 0, fault_bytes);
    if (!result) result = gpu->allocate(&queue->counters, counter_bytes);
    if (!result) result = gpu->fill(queue->counters, 0, counter_bytes, queue->own);
    queue->stream = queue->own;
    return result ? result : gpu->stream_synchronize(queue->own);
}

static void *queue_open(void *device, Error *err) {
    GpuQueue *queue = allocate_struct(sizeof *queue, err);
    if (!queue) return NULL;
    queue->device = device;
    queue->gpu = &queue->device->gpu;
    queue->part = *queue->gpu;
    if (gpu_check(queue->gpu, ON_GPU(queue->gpu, queue_fill(queue)), "make a GPU queue", err)) return queue;
    queue_close(queue);
    return NULL;
}

// The default stream gives an error while a stream that it would wait for is being captured.
static bool is_being_captured(const GpuQueue *queue, CuStream stream) {
    int status = 0;
    return stream != queue->own && (queue->gpu->capture_status(stream, &status) || status != 0);
}

// A green context's streams have only some of them.
static int stream_multiprocessors(const GpuQueue *queue, CuStream stream) {
    const Gpu *gpu = queue->gpu;
    CuGreenContext partition = NULL;
    CuResource resource;
    if (stream == queue->own || !gpu->stream_partition || gpu->stream_partition(stream, &partition) || !partition ||
        gpu->partition_resource(partition, &resource, CU_RESOURCE_MULTIPROCESSORS))
        return gpu->multiprocessors;
    return (int)resource.multiprocessors;
}

// A stream with nothing pending is left alone, so a caller may destroy its own once it has waited. A capture cannot
// depend on work outside it, so the host waits for that.
static CuResult follow_pending_work(GpuQueue *queue, CuStream next) {
    const Gpu *gpu = queue->gpu;
    if (!queue->busy || next == queue->stream || is_being_captured(queue, queue->stream)) return 0;
    if (queue->is_captured) {
        queue->busy = false;
        return gpu->stream_synchronize(queue->stream);
    }
    return gpu->event_record(queue->handover, queue->stream) ?: gpu->stream_wait(next, queue->handover, 0);
}

static CuResult move_to_stream(GpuQueue *queue, CuStream next) {
    queue->is_captured = is_being_captured(queue, next);
    queue->part.multiprocessors = stream_multiprocessors(queue, next);
    CuResult result = follow_pending_work(queue, next);
    queue->stream = next;
    return result;
}

static bool queue_begin(void *opened, void *stream, Error *err) {
    GpuQueue *queue = opened;
    if (!stream && queue->stream == queue->own) return true;
    return gpu_check(queue->gpu, ON_GPU(queue->gpu, move_to_stream(queue, stream ?: queue->own)),
                     "move to another stream", err);
}

static StreamTraits stream_traits(const void *opened) {
    const GpuQueue *queue = opened;
    int usable = queue->part.multiprocessors;
    return (StreamTraits){queue->is_captured, usable == queue->gpu->multiprocessors ? 0 : usable};
}

static bool queue_copy(void *opened, void *to, const void *from, size_t bytes, CopyKind kind, Error *err) {
    static const char *const actions[] = {[COPY_TO_DEVICE] = "copy to the GPU",
                                          [COPY_TO_HOST] = "copy from the GPU",
                                          [COPY_WITHIN] = "copy within the GPU"};
    GpuQueue *queue = opened;
    const Gpu *gpu = queue->gpu;
    if (bytes == 0) return true;
    queue->busy |= !queue->is_captured;
    return gpu_check(gpu, ON_GPU(gpu, gpu->copy((CuAddress)to, (CuAddress)from, bytes, queue->stream)), actions[kind],
                     err);
}

// A launch that runs several kernels reports as the first of them.
static const Kernel *culprit(const Program *program, int first) {
    const Kernel *kernel = &program->kernels.items[first];
    int span = kernel->code->variants.count ? kernel->code->variants.items[0].span : 1;
    for (int i = 0; i < span && first + i < program->kernels.count; i++) {
        LIST_EACH (instruction, kernel[i].body)
            if (instruction->kind == DO_GATHER) return &kernel[i];
    }
    return kernel;
}

// Clears them all, and names the first.
static bool check_faults(GpuQueue *queue, Error *err) {
    const Program *program = queue->device->program;
    const Kernel *kernel = NULL;
    for (int i = 0; i < program->kernels.count; i++) {
        if (!queue->faults[i]) continue;
        queue->faults[i] = 0;
        kernel = kernel ?: culprit(program, i);
    }
    if (!kernel) return true;
    error_set(err, "node \"%s\": an index in the data is out of range", kernel_origin(kernel));
    return error_hint(err, "check the token ids and other indices among the inputs; a CPU plan shows the index");
}

static bool queue_wait(void *opened, Error *err) {
    GpuQueue *queue = opened;
    const Gpu *gpu = queue->gpu;
    if (queue->is_captured && (queue->is_captured = ON_GPU(gpu, is_being_captured(queue, queue->stream)))) {
        error_set(err, "cannot wait for the GPU while its stream is being captured");
        return error_hint(err,
                          "capture only quench_enqueue, of a plan whose shapes and branches do not depend on data");
    }
    CuResult result = queue->busy ? ON_GPU(gpu, gpu->stream_synchronize(queue->stream)) : 0;
    queue->busy = false;
    if (!gpu_check(gpu, result, "run the plan", err)) return false;
    return check_faults(queue, err);
}

static bool queue_mark(void *opened, int mark, Error *err) {
    GpuQueue *queue = opened;
    const Gpu *gpu = queue->gpu;
    queue->busy = true;
    return gpu_check(gpu, ON_GPU(gpu, gpu->event_record(queue->marks[mark], queue->stream)), "record an event", err);
}

static double queue_between(void *opened, int from, int to) {
    GpuQueue *queue = opened;
    float milliseconds = 0;
    ON_GPU(queue->gpu, queue->gpu->event_elapsed(&milliseconds, queue->marks[from], queue->marks[to]));
    return milliseconds * 1e-3;
}

typedef struct SegmentBinder {
    GpuQueue *queue;
    Arena *arena;
    const Segment *segment;
    size_t workspace_bytes;
    GpuBinding *binding;
} SegmentBinder;

static bool bind(void *context, Error *err) {
    SegmentBinder *binder = context;
    binder->binding = segment_bind(binder->queue, binder->arena, binder->segment, &binder->workspace_bytes, err);
    return binder->binding != NULL;
}

// The attempt is its own, so that the thread leaves the GPU even if memory runs out.
static void *queue_bind(void *opened, Arena *arena, const Segment *segment, size_t *workspace_bytes, Error *err) {
    SegmentBinder binder = {opened, arena, .segment = segment};
    ON_GPU(binder.queue->gpu, attempt(arena, bind, &binder, err));
    *workspace_bytes = binder.workspace_bytes;
    return binder.binding;
}

static bool queue_run(void *opened, void *binding, const SegmentRun *run, Error *err) {
    GpuQueue *queue = opened;
    queue->busy |= !queue->is_captured;
    return ON_GPU(queue->gpu, segment_run(queue, binding, run, err));
}

static bool queue_slide(void *opened, void *binding, const SegmentRun *next) {
    GpuQueue *queue = opened;
    return ON_GPU(queue->gpu, segment_slide(queue, binding, next));
}

const Backend cuda_backend = {
    .open = device_open,
    .close = device_close,
    .name = device_name,
    .allocate = device_allocate,
    .release = device_release,
    .queue_open = queue_open,
    .queue_close = queue_close,
    .begin = queue_begin,
    .stream_traits = stream_traits,
    .copy = queue_copy,
    .wait = queue_wait,
    .mark = queue_mark,
    .between = queue_between,
    .bind = queue_bind,
    .run = queue_run,
    .slide = queue_slide,
};
