// Carries states from run to run.
#include "runtime/runtime.h"

#include "base/shapes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool state_is_pitched(const State *state) {
    return state->form.kind == STATE_APPENDED && state->before.buffer == state->after.buffer;
}

Tensor state_room(const State *state, Tensor now) {
    if (state_is_pitched(state)) now.dims[state->form.length_axis] = state->form.capacity;
    return now;
}

// What is filled is copied after itself, so that a large state takes few copies.
bool fill_zeros(Context *context, char *start, size_t bytes, Error *err) {
    static const char zeros[1 << 12];
    const Backend *backend = context->backend;
    size_t done = MIN(bytes, sizeof zeros);
    if (done && !backend->copy(context->queue, start, zeros, done, COPY_TO_DEVICE, err)) return false;
    for (; done < bytes; done *= 2)
        if (!backend->copy(context->queue, start + done, start, MIN(done, bytes - done), COPY_WITHIN, err))
            return false;
    return true;
}

static bool is_input_size(const Program *program, Dim size) {
    LIST_EACH (input, program->inputs)
        for (int axis = 0; axis < input->shape.rank; axis++)
            if (input->shape.dims[axis] == size) return true;
    return false;
}

static int64_t size_now(const Context *context, Dim size) {
    return dim_is_constant(size) ? size->value : context->symbols[size->value];
}

static bool check_sizes(const Context *context, const State *state, const Tensor *now, Error *err) {
    for (int axis = 0; axis < now->rank; axis++) {
        Dim size = state->before.shape.dims[axis];
        int64_t taken = size_now(context, size), held = now->dims[axis];
        if (held == taken && held >= size->low && held <= size->high) continue;
        error_set(err, "axis %d of the state \"%s\" is %" PRId64 ", which does not go with this run's other sizes",
                  axis, state->before.name, held);
        return error_hint(err, "reset the state before a run with another %s",
                          axis == state->form.row_axis ? "batch" : "size");
    }
    return true;
}

bool states_take_shapes(Context *context, Error *err) {
    const Program *program = context->program;
    if (context->states.is_lost) {
        error_set(err, "the state holds the results of a run that failed");
        return error_hint(err, "reset all of it");
    }
    for (int i = 0; i < program->states.count; i++) {
        const State *state = &program->states.items[i];
        HeldState *held = &context->states.items[i];
        if (!held->is_begun) held->now = (Tensor){.type = state->before.type, .rank = state->before.shape.rank};
        for (int axis = 0; axis < held->now.rank; axis++) {
            Dim size = state->before.shape.dims[axis];
            if (!held->is_begun) held->now.dims[axis] = size_now(context, state->form.initial.dims[axis]);
            if (!held->is_begun && axis == state->form.length_axis && state->form.kind == STATE_APPENDED)
                held->now.dims[axis] = context->states.first_length;
            if (!dim_is_constant(size) && !is_input_size(program, size))
                context->symbols[size->value] = held->now.dims[axis];
        }
    }
    for (int i = 0; i < program->states.count; i++)
        if (!check_sizes(context, &program->states.items[i], &context->states.items[i].now, err)) return false;
    return true;
}

bool states_begin(Context *context, bool is_captured, Error *err) {
    for (int i = 0; i < context->program->states.count; i++) {
        const State *state = &context->program->states.items[i];
        HeldState *held = &context->states.items[i];
        bool grows = state->form.length_axis >= 0 && dim_is(state->form.initial.dims[state->form.length_axis], 0);
        if (is_captured && (grows || !held->is_begun))
            return error_set(err, "a run cannot be captured while the state \"%s\" %s", state->before.name,
                             grows ? "changes its size" : "has yet to have a first run");
        if (held->is_begun) continue;
        Tensor room = state_room(state, held->now);
        if (tensor_is_too_large(&room))
            return error_set(err, "the state \"%s\" would be too large", state->before.name);
        size_t bytes = tensor_bytes(&room);
        if (!context_reserve(context, state->before.buffer, (int64_t)bytes, err) ||
            !fill_zeros(context, context->buffers[state->before.buffer], tensor_count(&held->now) ? bytes : 0, err))
            return false;
        held->is_begun = true;
    }
    return true;
}

// An output with no elements leaves a state as it was: merged decoders give one for a cache that they only read.
// A state that keeps its sizes keeps its address too, and so its CUDA graph.
static bool advance(Context *context, const State *state, HeldState *held, Error *err) {
    Tensor after = held->now;
    for (int axis = 0; axis < after.rank; axis++) after.dims[axis] = context->values[state->after.shape.dims[axis]->id];
    if (!tensor_count(&after) && state->form.kind != STATE_REPLACED) return true;
    bool is_same_size = !memcmp(after.dims, held->now.dims, sizeof after.dims);
    held->now = after;
    Holding *before = &context->holdings[state->before.buffer], *made = &context->holdings[state->after.buffer];
    if (before == made || !tensor_count(&after)) return true;
    if (is_same_size)
        return context->backend->copy(context->queue, before->address, made->address, tensor_bytes(&after), COPY_WITHIN,
                                      err);
    Holding spare = *before;
    *before = *made;
    *made = spare;
    context->buffers[state->before.buffer] = before->address;
    return true;
}

bool states_advance(Context *context, Error *err) {
    for (int i = 0; i < context->program->states.count; i++)
        if (!advance(context, &context->program->states.items[i], &context->states.items[i], err))
            return !(context->states.is_lost = true);
    return true;
}

void states_close(Context *context) {
    free(context->states.unused);
    free(context->states.on_host);
}
