// The CPU as a device of the runtime. Its queue does each piece of work at once.
#include "runtime/backend.h"

#include "base/cores.h"
#include "base/progress.h"
#include "program/memory.h"
#include "runtime/cpu/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum __attribute__((packed)) Weights { UNSEEN, ORDINARY, TINY } Weights;

typedef struct Queue {
    const Program *program;
    Team team;
    double marks[MARK_COUNT];
    Weights weights[]; // by buffer
} Queue;

typedef struct CpuBinding {
    int first, count;
    CpuKernel **kernels;
    int checked; // for tiny weights: each as it first runs, which then finds them in the cache
} CpuBinding;

static void *device_open(const Program *program, int gpu, Error *err) {
    (void)gpu;
    (void)err;
    return (void *)program;
}

static void device_close(void *device) { (void)device; }

static const char *device_name(const void *device) {
    (void)device;
    return "CPU";
}

static void *allocate(void *device, size_t bytes, Error *err) {
    (void)device;
    return host_allocate(bytes, err);
}

static void release(void *device, void *memory) {
    (void)device;
    free(memory);
}

static void *queue_open(void *device, Error *err) {
    const Program *program = device;
    Queue *queue = allocate(device, sizeof(Queue) + program->buffers.count * sizeof(Weights), err);
    if (!queue) return NULL;
    *queue = (Queue){.program = program, .team = {.size = usable_threads()}};
    for (int i = 0; i < program->buffers.count; i++) queue->weights[i] = UNSEEN;
    return queue;
}

static void queue_close(void *queue) {
    team_close(&((Queue *)queue)->team);
    free(queue);
}

static bool queue_begin(void *queue, void *stream, Error *err) {
    (void)queue;
    (void)stream;
    (void)err;
    return true;
}

static StreamTraits stream_traits(const void *queue) {
    (void)queue;
    return (StreamTraits){0};
}

static bool queue_copy(void *queue, void *to, const void *from, size_t bytes, CopyKind kind, Error *err) {
    (void)queue;
    (void)kind;
    (void)err;
    if (bytes) memcpy(to, from, bytes);
    return true;
}

static bool queue_wait(void *queue, Error *err) {
    (void)queue;
    (void)err;
    return true;
}

static bool queue_mark(void *queue, int mark, Error *err) {
    (void)err;
    ((Queue *)queue)->marks[mark] = seconds_now();
    return true;
}

static double between(void *queue, int from, int to) {
    return ((Queue *)queue)->marks[to] - ((Queue *)queue)->marks[from];
}

static void *bind_segment(void *queue, Arena *arena, const Segment *segment, size_t *workspace_bytes, Error *err) {
    (void)err;
    const Kernel *kernels = ((Queue *)queue)->program->kernels.items + segment->first;
    CpuBinding *binding = NEW(arena, CpuBinding);
    *binding = (CpuBinding){segment->first, segment->count, NEW_ARRAY(arena, CpuKernel *, segment->count), 0};
    *workspace_bytes = 0;
    for (int i = 0; i < segment->count; i++) {
        binding->kernels[i] = cpu_bind(arena, &kernels[i], segment->values, &((Queue *)queue)->team);
        *workspace_bytes = MAX(*workspace_bytes, cpu_workspace_bytes(binding->kernels[i]));
    }
    return binding;
}

// Whether any is so small that its product with an ordinary number may be subnormal.
static bool any_tiny(const float *numbers, int64_t count) {
    int found = 0;
#pragma omp simd reduction(| : found)
    for (int64_t i = 0; i < count; i++) found |= (fabsf(numbers[i]) < 0x1p-100F) & (numbers[i] != 0);
    return found;
}

// A queue looks through each buffer of weights once.
static bool has_tiny_weights(Queue *queue, const Kernel *kernel, void *const *buffers) {
    for (const Access *x = kernel->operands; op_is_product(kernel->op) && x < kernel->operands + 2; x++) {
        const Buffer *buffer = &queue->program->buffers.items[x->buffer];
        Weights *weights = &queue->weights[x->buffer];
        if (buffer->kind != BUFFER_WEIGHT || x->type != TYPE_F32) continue;
        if (*weights == UNSEEN) *weights = any_tiny(buffers[x->buffer], buffer->bytes->value / 4) ? TINY : ORDINARY;
        if (*weights == TINY) return true;
    }
    return false;
}

static bool run_segment(void *queue, void *bound, const SegmentRun *run, Error *err) {
    CpuBinding *binding = bound;
    const Kernel *kernels = ((Queue *)queue)->program->kernels.items + binding->first;
    for (int i = 0; i < binding->count; i++) {
        double start = run->seconds ? seconds_now() : 0;
        if (i == binding->checked && has_tiny_weights(queue, &kernels[binding->checked++], run->buffers))
            cpu_note_tiny_weights(binding->kernels[i]);
        if (!cpu_run(&((Queue *)queue)->team, binding->kernels[i], run->buffers, run->workspace, err)) return false;
        if (run->seconds) run->seconds[binding->first + i] += seconds_now() - start;
    }
    return true;
}

const Backend cpu_backend = {
    .host_memory = true,
    .rereads_offsets = true,
    .open = device_open,
    .close = device_close,
    .name = device_name,
    .allocate = allocate,
    .release = release,
    .queue_open = queue_open,
    .queue_close = queue_close,
    .begin = queue_begin,
    .stream_traits = stream_traits,
    .copy = queue_copy,
    .wait = queue_wait,
    .mark = queue_mark,
    .between = between,
    .bind = bind_segment,
    .run = run_segment,
};
