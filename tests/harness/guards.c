// Stands between a context and its back end's allocator.
#include "guards.h"

#include "runtime/runtime.h"

#include <string.h>

enum { GUARD_BYTES = 4096, POISON = 0xff }; // NaN as a float, and -1 as an integer

typedef struct Guarded {
    char *memory; // NULL once released
    size_t bytes;
} Guarded;

// Back ends' functions take no context of ours.
static struct {
    Arena arena;
    Context *context;
    const Backend *backend;
    size_t guard_bytes;
    LIST(Guarded) pieces;
    bool breached;
} watch;

// It does not wait: on a GPU that many processes share, each wait costs a turn.
static bool send(void *to, const void *from, size_t bytes, Error *err) {
    return watch.backend->copy(watch.context->queue, to, from, bytes, COPY_TO_DEVICE, err);
}

static void *allocate(void *device, size_t bytes, Error *err) {
    size_t total = MAX(bytes + 2 * watch.guard_bytes, 1);
    char *memory = watch.backend->allocate(device, total, err);
    if (!memory) return NULL;
    LIST_PUSH(&watch.arena, watch.pieces, (Guarded){memory, bytes});
    void *poison = memset(arena_alloc(&watch.arena, total), POISON, total);
    return send(memory, poison, total, err) ? memory + watch.guard_bytes : NULL;
}

static void check_guard(const char *guard) {
    unsigned char bytes[GUARD_BYTES] = {0};
    Error ignored;
    void *queue = watch.context->queue;
    if (!watch.backend->copy(queue, bytes, guard, watch.guard_bytes, COPY_TO_HOST, &ignored) ||
        !watch.backend->wait(queue, &ignored))
        return;
    for (size_t i = 0; i < watch.guard_bytes; i++) watch.breached |= bytes[i] != POISON;
}

static void release(void *device, void *memory) {
    LIST_EACH (piece, watch.pieces) {
        if (!piece->memory || piece->memory + watch.guard_bytes != memory) continue;
        check_guard(piece->memory);
        check_guard(piece->memory + watch.guard_bytes + piece->bytes);
        watch.backend->release(device, piece->memory);
        piece->memory = NULL;
    }
}

static bool attach_ports(Context *context, const Tensor *inputs, const Tensor *outputs, Error *err) {
    void *device = context->engine->device;
    for (int i = 0; i < context->program->inputs.count; i++) {
        Tensor input = inputs[i];
        if (!(input.data = allocate(device, tensor_bytes(&input), err)) ||
            !send(input.data, inputs[i].data, tensor_bytes(&input), err) ||
            !context_set_input(context, i, &input, ON_DEVICE, err))
            return false;
    }
    for (int i = 0; outputs && i < context->program->outputs.count; i++) {
        void *memory = allocate(device, tensor_bytes(&outputs[i]), err);
        if (!memory || !context_set_output(context, i, memory, tensor_bytes(&outputs[i]), ON_DEVICE, err)) return false;
    }
    return true;
}

// A second run must give the same bits. On a GPU it is the one that goes through a CUDA graph.
static bool run_twice(Context *context, Tensor *outputs, Error *err) {
    for (int pass = 0; pass < 2; pass++) {
        if (!context_enqueue(context, NULL, err) || !context_wait(context, err)) return false;
        for (int i = 0; outputs && i < context->program->outputs.count; i++) {
            const char *name = context->program->outputs.items[i].name;
            Tensor got;
            if (!context_output(context, i, ON_HOST, &got, err)) return false;
            if (got.rank != outputs[i].rank || memcmp(got.dims, outputs[i].dims, got.rank * sizeof *got.dims) != 0)
                return error_set(err, "%s has the wrong shape", name);
            if (pass && memcmp(outputs[i].data, got.data, tensor_bytes(&got)) != 0)
                return error_set(err, "%s differs between two runs", name);
            memcpy(outputs[i].data, got.data, tensor_bytes(&got));
        }
    }
    return true;
}

bool run_guarded(const Engine *engine, const Tensor *inputs, Tensor *outputs, bool exact, Error *err) {
    Context *context = context_open(engine, err);
    if (!context) return false;
    Backend guarded = *engine->backend;
    guarded.allocate = allocate;
    guarded.release = release;
    context->backend = &guarded;
    watch = (__typeof__(watch)){.context = context, .backend = engine->backend, .guard_bytes = exact ? 0 : GUARD_BYTES};
    bool done = attach_ports(context, inputs, outputs, err) && run_twice(context, outputs, err);
    LIST_EACH (piece, watch.pieces)
        if (piece->memory) release(engine->device, piece->memory + watch.guard_bytes);
    context_close(context);
    arena_free(&watch.arena);
    return done && (!watch.breached || error_set(err, "guard bytes were overwritten"));
}
