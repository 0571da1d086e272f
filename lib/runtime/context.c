// A context's inputs and outputs, and the course of a run: copy in, execute, copy out.
#include "runtime/runtime.h"

#include "base/attempt.h"
#include "base/progress.h"

#include <stdlib.h>

enum { CALLER_ALIGNMENT = 16, STEADY_RUNS = 2, CHEAP_COPY_BYTES = 16 << 20 };

static bool context_fill(void *opened, Error *err) {
    Context *context = opened;
    const Engine *engine = context->engine;
    const Program *program = engine->program;
    Arena *arena = &context->arena;
    context->symbols = NEW_ARRAY(arena, int64_t, engine->symbol_count);
    context->values = NEW_ARRAY(arena, int64_t, engine->dim_count);
    context->buffers = arena_copy(arena, engine->weights, sizeof(void *) * program->buffers.count);
    context->holdings = NEW_ARRAY(arena, Holding, program->buffers.count);
    context->attachments = NEW_ARRAY(arena, Attachment *, program->buffers.count);
    context->inputs = NEW_ARRAY(arena, Attachment, program->inputs.count);
    context->outputs = NEW_ARRAY(arena, Attachment, program->outputs.count);
    for (int i = 0; i < program->inputs.count; i++)
        context->attachments[program->inputs.items[i].buffer] = &context->inputs[i];
    for (int i = 0; i < program->outputs.count; i++)
        context->attachments[program->outputs.items[i].buffer] = &context->outputs[i];
    context->states.items = NEW_ARRAY(arena, HeldState, program->states.count);
    for (int i = 0; i < program->inputs.count; i++)
        if (program->inputs.items[i].fallback && !context_set_input(context, i, NULL, ON_HOST, err)) return false;
    if (program->states.count && engine->backend->slide)
        context->cache.trends = NEW_ARRAY(arena, Trend, engine->symbol_count);
    context->cache.next_symbols = NEW_ARRAY(arena, int64_t, engine->symbol_count);
    context->queue = engine->backend->queue_open(engine->device, err);
    return context->queue != NULL;
}

Context *context_open(const Engine *engine, Error *err) {
    Arena own = {0};
    Context *context = arena_try_alloc(&own, sizeof *context, err);
    if (!context) return NULL;
    *context = (Context){own, engine, engine->program, .backend = engine->backend};
    if (!attempt(&context->arena, context_fill, context, err)) {
        own = context->arena;
        arena_free(&own);
        return NULL;
    }
    if (draws_start(context, err)) return context;
    context_close(context);
    return NULL;
}

void context_close(Context *context) {
    if (!context) return;
    const Backend *backend = context->backend;
    Error ignored;
    backend->wait(context->queue, &ignored);
    bindings_clear(context);
    for (int i = 0; i < context->program->buffers.count; i++)
        if (context->holdings[i].address) backend->release(context->engine->device, context->holdings[i].address);
    if (context->scratch.address) backend->release(context->engine->device, context->scratch.address);
    for (const Retired *retired = context->retired; retired; retired = retired->next)
        backend->release(context->engine->device, retired->address);
    for (int i = 0; i < context->program->outputs.count; i++) free(context->outputs[i].on_host.address);
    states_close(context);
    backend->queue_close(context->queue);
    Arena arena = context->arena;
    arena_free(&arena);
}

static bool check_port(const char *kind, int index, int count, Error *err) {
    return (index >= 0 && index < count) ||
           error_set(err, "there is no %s number %d: the plan has %d", kind, index, count);
}

static bool is_on_device(const Context *context, Place place) {
    return context->backend->host_memory || place == ON_DEVICE;
}

// A decoder's next step is made ready while this one runs, for the same addresses. If a small tensor keeps moving, a
// copy of it costs less than that work done again.
static bool is_usable(const Context *context, Attachment *attachment, bool may_move) {
    const void *data = attachment->tensor.data;
    attachment->steady_runs = data == attachment->last_data ? MIN(attachment->steady_runs + 1, STEADY_RUNS) : 0;
    attachment->last_data = data;
    if (!may_move && attachment->steady_runs < STEADY_RUNS && attachment->capacity <= CHEAP_COPY_BYTES) return false;
    return data && is_on_device(context, attachment->place) && (uintptr_t)data % CALLER_ALIGNMENT == 0;
}

bool context_set_input(Context *context, int index, const Tensor *tensor, Place place, Error *err) {
    const Program *program = context->program;
    if (!check_port("input", index, program->inputs.count, err)) return false;
    context->inputs[index].is_set = false;
    const Port *port = &program->inputs.items[index];
    if (!tensor) place = ON_HOST;
    tensor = tensor ?: port->fallback;
    if (!tensor) return error_set(err, "input \"%s\" has no default", port->name);
    if (!input_fits(port, tensor, err)) return false;
    Attachment *input = &context->inputs[index];
    *input = (Attachment){*tensor, tensor_bytes(tensor), place, .is_set = true, input->last_data, input->steady_runs};
    return true;
}

bool context_set_output(Context *context, int index, void *data, size_t bytes, Place place, Error *err) {
    if (!check_port("output", index, context->program->outputs.count, err)) return false;
    Attachment *output = &context->outputs[index];
    output->tensor.data = data;
    output->capacity = bytes;
    output->place = place;
    context->has_run = false;
    return true;
}

// From the context's values. Leaves the data alone.
static void describe_output(const Context *context, int index, Tensor *tensor) {
    const Port *port = &context->program->outputs.items[index];
    tensor->type = port->type;
    tensor->rank = port->shape.rank;
    for (int axis = 0; axis < tensor->rank; axis++) tensor->dims[axis] = context->values[port->shape.dims[axis]->id];
}

bool context_output_shape(Context *context, int index, Tensor *tensor, Error *err) {
    if (!check_port("output", index, context->program->outputs.count, err) || !context_take_shapes(context, err))
        return false;
    needs_evaluate(&context->engine->output_needs, context->symbols, context->values);
    *tensor = (Tensor){0};
    describe_output(context, index, tensor);
    for (int axis = 0; axis < tensor->rank; axis++)
        tensor->dims[axis] = context->engine->data_dependent[index] >> axis & 1 ? -1 : MAX(tensor->dims[axis], 0);
    return true;
}

static bool overlap(const Attachment *input, const void *start, size_t bytes) {
    uintptr_t first = (uintptr_t)input->tensor.data;
    return start && first < (uintptr_t)start + bytes && (uintptr_t)start < first + input->capacity;
}

// An output may be fed back as an input. The run then reads a copy, as it writes over the original.
static bool is_overwritten(const Context *context, const Attachment *input) {
    for (int i = 0; i < context->program->outputs.count; i++) {
        const Holding *own = &context->holdings[context->program->outputs.items[i].buffer];
        const Attachment *output = &context->outputs[i];
        if (overlap(input, own->address, own->capacity) || overlap(input, output->tensor.data, output->capacity))
            return true;
    }
    return false;
}

static bool copy_inputs(Context *context, bool only_new, Error *err) {
    for (int i = 0; i < context->program->inputs.count; i++) {
        Attachment *input = &context->inputs[i];
        int buffer = context->program->inputs.items[i].buffer;
        bool may_move = !context->cache.slides || context->engine->use_ends[buffer] <= context->cache.moving_end;
        input->in_place = is_usable(context, input, may_move) && !is_overwritten(context, input);
        if (!context_reserve(context, buffer, (int64_t)input->capacity, err)) return false;
        if (input->in_place || (only_new && input->copied)) continue;
        CopyKind kind = is_on_device(context, input->place) ? COPY_WITHIN : COPY_TO_DEVICE;
        if (!context->backend->copy(context->queue, context->buffers[buffer], input->tensor.data, input->capacity, kind,
                                    err))
            return false;
        input->copied = true;
    }
    return true;
}

// Settles the outputs' shapes, and sends each to the caller's memory, if that is not where it was written.
static bool copy_outputs(Context *context, bool skip_copies, Error *err) {
    needs_evaluate(&context->engine->output_needs, context->symbols, context->values);
    for (int i = 0; i < context->program->outputs.count; i++) {
        Attachment *output = &context->outputs[i];
        int buffer = context->program->outputs.items[i].buffer;
        describe_output(context, i, &output->tensor);
        size_t bytes = tensor_bytes(&output->tensor);
        output->copied = false;
        if (!context_reserve(context, buffer, (int64_t)bytes, err)) return false;
        if (skip_copies || output->in_place || !output->tensor.data) continue;
        CopyKind kind = is_on_device(context, output->place) ? COPY_WITHIN : COPY_TO_HOST;
        if (!context->backend->copy(context->queue, output->tensor.data, context->buffers[buffer], bytes, kind, err))
            return false;
    }
    return context->has_run = true;
}

static bool begin(Context *context, void *stream, Error *err) {
    context->has_run = false;
    if (!context_take_shapes(context, err) || !context->backend->begin(context->queue, stream, err)) return false;
    StreamTraits traits = context->backend->stream_traits(context->queue);
    if (traits.partition != context->partition) bindings_clear(context);
    context->partition = traits.partition;
    context->was_captured |= traits.is_captured;
    for (int i = 0; i < context->program->outputs.count; i++)
        context->outputs[i].in_place = is_usable(context, &context->outputs[i], !context->cache.slides);
    return states_begin(context, traits.is_captured, err);
}

bool context_enqueue(Context *context, void *stream, Error *err) {
    if (!begin(context, stream, err) || !copy_inputs(context, false, err) ||
        !context_execute(context, &(Timing){0}, err))
        return false;
    bindings_look_ahead(context); // before a copy to the host waits for the run
    return copy_outputs(context, false, err) && states_advance(context, err);
}

bool context_wait(Context *context, Error *err) {
    if (context->backend->wait(context->queue, err)) return true;
    context->states.is_lost = context->program->states.count;
    return context->has_run = false;
}

// Starts whatever copy it takes to have an output in that place.
static bool fetch_output(Context *context, int index, Place place, Tensor *tensor, Error *err) {
    Attachment *output = &context->outputs[index];
    *tensor = output->tensor;
    if (tensor->data && (context->backend->host_memory || place == output->place)) return true;
    tensor->data = context->buffers[context->program->outputs.items[index].buffer];
    if (is_on_device(context, place)) return true;
    size_t bytes = tensor_bytes(tensor);
    Holding *host = &output->on_host;
    if (!host->address || bytes > host->capacity) {
        free(host->address);
        *host = (Holding){host_allocate(bytes, err), bytes};
        if (!host->address) return false;
    }
    output->copied =
        output->copied || context->backend->copy(context->queue, host->address, tensor->data, bytes, COPY_TO_HOST, err);
    tensor->data = host->address;
    return output->copied;
}

bool context_output(Context *context, int index, Place place, Tensor *tensor, Error *err) {
    if (!check_port("output", index, context->program->outputs.count, err)) return false;
    if (!context->has_run)
        return error_set(err, "there are no outputs, as no run has succeeded since they were last set up");
    return fetch_output(context, index, place, tensor, err) && (place == ON_DEVICE || context_wait(context, err));
}

bool context_copy_output(Context *context, int index, void *data, size_t bytes, Place place, Error *err) {
    Tensor made;
    CopyKind kind = is_on_device(context, place) ? COPY_WITHIN : COPY_TO_HOST;
    return context_output(context, index, ON_DEVICE, &made, err) &&
           output_fits(&context->program->outputs.items[index], tensor_bytes(&made), data ? bytes : 0, err) &&
           context->backend->copy(context->queue, data, made.data, tensor_bytes(&made), kind, err);
}

// `outputs` may be NULL.
static bool fetch_outputs(Context *context, Tensor *outputs, Error *err) {
    Tensor unwanted;
    for (int i = 0; i < context->program->outputs.count; i++)
        if (!fetch_output(context, i, ON_HOST, outputs ? &outputs[i] : &unwanted, err)) return false;
    return true;
}

bool context_run(Context *context, const Tensor *inputs, Tensor *outputs, Error *err) {
    for (int i = 0; i < context->program->inputs.count; i++)
        if (!context_set_input(context, i, &inputs[i], ON_HOST, err)) return false;
    return context_enqueue(context, NULL, err) && fetch_outputs(context, outputs, err) && context_wait(context, err);
}

bool context_time(Context *context, Timing *timing, Error *err) {
    const Backend *backend = context->backend;
    void *queue = context->queue;
    int repeats = MAX(timing->repeats, 1);
    if (!begin(context, NULL, err) || !backend->mark(queue, 0, err) ||
        !copy_inputs(context, timing->no_transfers, err) || !backend->mark(queue, 1, err))
        return false;
    double start = seconds_now();
    for (int i = 0; i < repeats; i++)
        if (!context_execute(context, timing, err)) return false;
    timing->enqueue = (seconds_now() - start) / repeats;
    if (!backend->mark(queue, 2, err) || !copy_outputs(context, timing->no_transfers, err) ||
        (!timing->no_transfers && !fetch_outputs(context, NULL, err)) || !backend->mark(queue, 3, err) ||
        !context_wait(context, err))
        return false;
    timing->to_device = backend->between(queue, 0, 1);
    timing->compute = backend->between(queue, 1, 2) / repeats;
    timing->to_host = backend->between(queue, 2, 3);
    return true;
}

size_t context_memory_bytes(const Context *context) {
    size_t bytes = context->scratch.capacity;
    for (int i = 0; i < context->program->buffers.count; i++) bytes += context->holdings[i].capacity;
    return bytes;
}

const int64_t *context_symbols(const Context *context) { return context->symbols; }
