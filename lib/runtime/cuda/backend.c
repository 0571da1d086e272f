// The CUDA back end as the runtime sees it: devices, memory and queues.
#include "runtime/cuda/queue.h"

#include <stdlib.h>
#include <string.h>

int cuda_device_sm(int gpu, Error *err) {
    Gpu found;
    return gpu_find(&found, gpu, err) ? found.sm : 0;
}

// Machine code runs on later cards of its own generation, but sm_87 and sm_90 stand alone. Code for what is newer than
// sm_90 is PTX for sm_90 without the instructions that only Hopper has.
bool cuda_runs_on(int program_sm, int card_sm) {
    if (program_sm > NEWEST_NATIVE_SM) return card_sm >= NEWEST_NATIVE_SM;
    if (program_sm == 87 || card_sm == 87) return program_sm == card_sm;
    return program_sm / 10 == card_sm / 10 && program_sm <= card_sm;
}

static bool check_fit(const Gpu *gpu, const Program *program, Error *err) {
    int needed = program->code->driver_version;
    if (!cuda_runs_on(program->sm, gpu->sm)) {
        error_set(err, "the plan is for sm_%d, and the %s is sm_%d", program->sm, gpu->name, gpu->sm);
        return error_hint(err, "build it again with plan-build --target sm_%d", gpu->sm);
    }
    if (gpu->driver_version >= needed) return true;
    error_set(err, "the plan needs a driver for CUDA %d.%d, and this one is for CUDA %d.%d", needed / 1000,
              needed % 1000 / 10, gpu->driver_version / 1000, gpu->driver_version % 1000 / 10);
    return error_hint(err, "update the driver, or build the plan with NVRTC %d on LD_LIBRARY_PATH",
                      gpu->driver_version / 1000);
}

static void device_close(void *opened) {
    GpuDevice *device = opened;
    if (device->modules) {
        gpu_enter(&device->gpu);
        for (int i = 0; i < device->program->code->modules.count; i++) module_unload(&device->gpu, &device->modules[i]);
        gpu_leave(&device->gpu);
    }

    Arena arena = device->arena;
    arena_free(&arena);
}

static bool load_modules(GpuDevice *device, Error *err) {
    const ProgramCode *code = device->program->code;
    device->modules = NEW_ARRAY(&device->arena, Loaded, code->modules.count);
    bool ok = true;
    gpu_enter(&device->gpu);
    for (int i = 0; ok && i < code->modules.count; i++)
        ok = module_load(&device->gpu, &code->modules.items[i], &device->modules[i], err);
    gpu_leave(&device->gpu);
    return ok;
}

static void *device_open(const Program *program, int ordinal, Error *err) {
    Arena arena = {0};
    GpuDevice *device = NEW(&arena, GpuDevice);
    *device = (GpuDevice){.arena = arena, .program = program};
    if (gpu_find(&device->gpu, ordinal, err) && check_fit(&device->gpu, program, err) && gpu_open(&device->gpu, err) &&
        load_modules(device, err))
        return device;
    device_close(device);
    return NULL;
}

static const char *device_name(const void *device) { return ((const GpuDevice *)device)->gpu.name; }

// Evaluates a driver call with the GPU's context current.
#define ON_GPU(gpu, ...)                                                                                               \
    ({                                                                                                                 \
        gpu_enter(gpu);                                                                                                \
        __auto_type outcome_ = __VA_ARGS__;                                                                            \
        gpu_leave(gpu);                                                                                                \
        outcome_;                                                                                                      \
    })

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
    gpu_enter(gpu);
    if (queue->counters) gpu->release(queue->counters);
    if (queue->faults) gpu->host_release((void *)queue->faults);
    if (queue->own) gpu->stream_destroy(queue->own);
    if (queue->handover) gpu->event_destroy(queue->handover);
    for (int i = 0; i < LANE_COUNT && queue->lanes[i]; i++) gpu->stream_destroy(queue->lanes[i]);
    for (int i = 0; i < MARK_COUNT && queue->marks[i]; i++) gpu->event_destroy(queue->marks[i]);
    gpu_leave(gpu);
    free(queue);
}

static CuResult queue_fill(GpuQueue *queue) {
    const Gpu *gpu = queue->gpu;
    size_t fault_bytes = sizeof(uint32_t) * (queue->device->program->kernels.count + 1);
    size_t counter_bytes = sizeof(uint32_t) * LANE_COUNT * MAX_COUNTERS;
    CuResult result = gpu->stream_create(&queue->own, CU_STREAM_NON_BLOCKING);
    for (int i = 0; !result && i < LANE_COUNT; i++)
        result = gpu->stream_create(&queue->lanes[i], CU_STREAM_NON_BLOCKING);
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
    GpuQueue *queue = calloc(1, sizeof *queue);
    if (!queue) return error_errno(err, "cannot make a GPU queue"), NULL;
    queue->device = device;
    queue->gpu = &queue->device->gpu;
    if (gpu_check(queue->gpu, ON_GPU(queue->gpu, queue_fill(queue)), "make a GPU queue", err)) return queue;
    queue_close(queue);
    return NULL;
}

// A stream with nothing pending is left alone, so a caller may destroy its own once it has waited.
static CuResult hand_over(GpuQueue *queue, CuStream next) {
    if (!queue->busy) return 0;
    CuResult result = queue->gpu->event_record(queue->handover, queue->stream);
    return result ? result : queue->gpu->stream_wait(next, queue->handover, 0);
}

static bool queue_begin(void *opened, void *stream, Error *err) {
    GpuQueue *queue = opened;
    CuStream next = stream ? stream : queue->own;
    CuResult result = next != queue->stream ? ON_GPU(queue->gpu, hand_over(queue, next)) : 0;
    queue->stream = next;
    return gpu_check(queue->gpu, result, "move to another stream", err);
}

static bool queue_copy(void *opened, void *to, const void *from, size_t bytes, CopyKind kind, Error *err) {
    static const char *const actions[] = {[COPY_TO_DEVICE] = "copy to the GPU",
                                          [COPY_TO_HOST] = "copy from the GPU",
                                          [COPY_WITHIN] = "copy within the GPU"};
    GpuQueue *queue = opened;
    const Gpu *gpu = queue->gpu;
    if (bytes == 0) return true;
    queue->busy = true;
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
    error_set(err, "node \"%s\": an index in the data is out of range",
              kernel->origins.count ? kernel->origins.items[0] : "");
    return error_hint(err, "check the token ids and other indices among the inputs; a CPU plan shows the index");
}

static bool queue_wait(void *opened, Error *err) {
    GpuQueue *queue = opened;
    const Gpu *gpu = queue->gpu;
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

static void *queue_bind(void *opened, Arena *arena, const Segment *segment, size_t *workspace_bytes, Error *err) {
    return segment_bind(opened, arena, segment, workspace_bytes, err);
}

static bool queue_run(void *opened, void *binding, const SegmentRun *run, Error *err) {
    GpuQueue *queue = opened;
    queue->busy = true;
    return ON_GPU(queue->gpu, segment_run(queue, binding, run, err));
}

static void queue_unbind(void *opened, void *binding) {
    GpuQueue *queue = opened;
    gpu_enter(queue->gpu);
    segment_unbind(queue, binding);
    gpu_leave(queue->gpu);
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
    .copy = queue_copy,
    .wait = queue_wait,
    .mark = queue_mark,
    .between = queue_between,
    .bind = queue_bind,
    .run = queue_run,
    .unbind = queue_unbind,
};
