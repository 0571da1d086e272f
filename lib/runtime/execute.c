// Carries out a program's steps, and grows the memory that they need.
#include "runtime/runtime.h"

#include <inttypes.h>

// Gives up memory once the work that uses it has ended. If that work was captured, it never ends.
static bool release(Context *context, Holding *holding, Error *err) {
    if (!holding->address) return true;
    if (context->was_captured) {
        Retired *retired = arena_try_alloc(&context->arena, sizeof *retired, err);
        if (!retired) return false;
        *retired = (Retired){context->retired, holding->address};
        context->retired = retired;
    } else {
        if (!context->backend->wait(context->queue, err)) return false;
        context->backend->release(context->engine->device, holding->address);
    }
    *holding = (Holding){0};
    return true;
}

// Growing waits for the device, so memory grows by half as much again, unless it is large and can be freed first.
static bool grow(Context *context, Holding *holding, size_t bytes, bool keep, Error *err) {
    enum { SMALL_BYTES = 16 << 20 };
    const Backend *backend = context->backend;
    if (holding->address && bytes <= holding->capacity) return true;
    size_t ample = keep || context->was_captured || bytes < SMALL_BYTES ? holding->capacity / 2 * 3 : 0;
    if (!keep && !release(context, holding, err)) return false;
    Holding grown = {.capacity = ROUND_UP(MAX(MAX(bytes, 1), ample), BUFFER_ALIGNMENT)};
    grown.address = backend->allocate(context->engine->device, grown.capacity, err);
    if (!grown.address) return false;
    if (holding->address &&
        !(backend->copy(context->queue, grown.address, holding->address, holding->capacity, COPY_WITHIN, err) &&
          release(context, holding, err))) {
        backend->release(context->engine->device, grown.address);
        return false;
    }
    *holding = grown;
    return true;
}

bool context_reserve(Context *context, int buffer, int64_t bytes, Error *err) {
    const Attachment *attachment = context->attachments[buffer];
    BufferKind kind = context->program->buffers.items[buffer].kind;
    if (kind == BUFFER_WEIGHT) return true;
    bytes = MAX(bytes, 0);
    if (kind == BUFFER_OUTPUT && attachment->tensor.data &&
        !output_fits(&context->program->outputs.items[attachment - context->outputs], bytes, attachment->capacity, err))
        return false;
    if (attachment && attachment->in_place) {
        context->buffers[buffer] = attachment->tensor.data;
        return true;
    }
    bool done = grow(context, &context->holdings[buffer], bytes, kind != BUFFER_INPUT, err);
    context->buffers[buffer] = context->holdings[buffer].address;
    return done;
}

static bool run_segment(Context *context, int step, const Timing *timing, Error *err) {
    const Lifetimes *lifetimes = &context->engine->steps[step].lifetimes;
    Binding *binding = binding_find(context, step, err);
    if (!binding || !grow(context, &context->scratch, binding->bytes, false, err)) return false;
    binding->last_run = context->cache.runs;
    SegmentRun run = {context->buffers, context->scratch.address + binding->workspace_offset, false, timing->no_graph,
                      timing->kernel_seconds};
    for (int i = 0; i < lifetimes->count; i++) {
        int number = lifetimes->items[i].buffer;
        const Buffer *buffer = &context->program->buffers.items[number];
        if (buffer->kind == BUFFER_SCRATCH)
            context->buffers[number] = context->scratch.address + binding->offsets[i];
        else if (!context_reserve(context, number, binding->values[buffer->bytes->id], err))
            return false;
        run.moved |= binding->addresses[i] != context->buffers[number];
    }
    run.moved |= binding->addresses[lifetimes->count] != run.workspace;
    for (int i = 0; run.moved && i <= lifetimes->count; i++)
        binding->addresses[i] = i < lifetimes->count ? context->buffers[lifetimes->items[i].buffer] : run.workspace;
    return context->backend->run(context->queue, binding->bound, &run, err);
}

// Goes as far as the inputs' shapes settle the steps.
void context_reserve_largest(Context *context) {
    const Program *program = context->program;
    if (program->states.count) return;
    LIST_EACH (input, program->inputs) {
        for (const Dim *size = input->shape.dims; size < input->shape.dims + input->shape.rank; size++) {
            if ((*size)->high >= INT32_MAX) return;
            if ((*size)->kind == DIM_SYMBOL) context->symbols[(*size)->value] = (*size)->high;
        }
    }
    Error ignored;
    for (int step = 0; step < program->steps.count; step++) {
        if (program->steps.items[step].kind == STEP_CHECK) continue;
        Binding *binding =
            program->steps.items[step].kind == STEP_SEGMENT ? binding_find(context, step, &ignored) : NULL;
        if (!binding || !grow(context, &context->scratch, binding->bytes, false, &ignored)) return;
    }
}

static bool read_symbols(Context *context, const Step *step, Error *err) {
    const Backend *backend = context->backend;
    int64_t *symbols = context->symbols + step->first, bytes = step->count * (int64_t)sizeof *symbols;
    if (!context_reserve(context, step->buffer, bytes, err) ||
        !backend->copy(context->queue, symbols, context->buffers[step->buffer], bytes, COPY_TO_HOST, err) ||
        !backend->wait(context->queue, err))
        return false;
    for (int i = 0; i < step->count; i++) {
        const Symbol *symbol = &context->program->dims->symbols.items[step->first + i];
        if (symbols[i] < symbol->low || symbols[i] > symbol->high)
            return error_set(err, "%s: a size or position in the data is %" PRId64 ", outside %" PRId64 " to %" PRId64,
                             symbol->name, symbols[i], symbol->low, symbol->high);
    }
    return true;
}

static bool copy_bytes(Context *context, const Step *step, int64_t bytes, Error *err) {
    int64_t offset = context->values[step->offset->id];
    if ((uint64_t)offset > LARGEST_BUFFER || (uint64_t)bytes > LARGEST_BUFFER)
        return error_set(err, "a loop's result is too large");
    return context_reserve(context, step->buffer, bytes, err) &&
           context_reserve(context, step->target, offset + bytes, err) &&
           context->backend->copy(context->queue, (char *)context->buffers[step->target] + offset,
                                  context->buffers[step->buffer], bytes, COPY_WITHIN, err);
}

// Moves *next to the step that follows.
static bool take_step(Context *context, int *next, const Timing *timing, Error *err) {
    int number = (*next)++;
    const Step *step = &context->program->steps.items[number];
    if (step->kind == STEP_SEGMENT) return run_segment(context, number, timing, err);
    if (step->kind == STEP_READ) return read_symbols(context, step, err);
    needs_evaluate(&context->engine->steps[number].needs, context->symbols, context->values);
    int64_t value = context->values[step->value->id];
    if (step->kind == STEP_COPY) return copy_bytes(context, step, value, err);
    if (step->kind == STEP_SET) context->symbols[step->first] = value;
    if (step->kind == STEP_JUMP && !value) *next = step->first;
    return step->kind != STEP_CHECK || value || error_set(err, "%s", step->message);
}

bool context_execute(Context *context, const Timing *timing, Error *err) {
    for (int next = 0; next < context->program->steps.count;)
        if (!take_step(context, &next, timing, err)) return false;
    return true;
}
