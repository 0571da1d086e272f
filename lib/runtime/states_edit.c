// The calls that reset, cut back, read and write a context's states.
//
// The rows of an appended state end together, as in a batch that is padded on the left. So a row that is reset or cut
// back gains unused positions at its start, and those that all rows leave unused are dropped.
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// A tensor as [outer, size, inner bytes] around one axis, or as one piece when that is -1.
typedef struct Around {
    size_t outer, size, inner;
} Around;

static Around around(const Tensor *tensor, int axis) {
    Around sizes = {1, axis < 0 ? 1 : tensor->dims[axis], dtype_bytes(tensor->type)};
    for (int k = 0; k < tensor->rank; k++)
        if (k != axis) *(k < axis ? &sizes.outer : &sizes.inner) *= tensor->dims[k];
    return sizes;
}

// Moves a state between its buffer and dense memory on the host, and waits.
static bool transfer(Context *context, int index, char *host, CopyKind kind, Error *err) {
    const State *state = &context->program->states.items[index];
    const Tensor *now = &context->states.items[index].now;
    Around lines = around(now, state_is_pitched(state) ? state->form.length_axis : -1);
    size_t bytes = lines.size * lines.inner,
           pitch = state_is_pitched(state) ? state->form.capacity * lines.inner : bytes;
    for (size_t line = 0; line < lines.outer && bytes; line++) {
        char *held = context->holdings[state->before.buffer].address + line * pitch, *dense = host + line * bytes;
        if (!context->backend->copy(context->queue, kind == COPY_TO_HOST ? dense : held,
                                    kind == COPY_TO_HOST ? held : dense, bytes, kind, err))
            return false;
    }
    return context_wait(context, err);
}

static bool fetch(Context *context, int index, Tensor *tensor, Error *err) {
    *tensor = context->states.items[index].now;
    free(context->states.on_host);
    tensor->data = context->states.on_host = host_allocate(tensor_bytes(tensor), err);
    return tensor->data && transfer(context, index, tensor->data, COPY_TO_HOST, err);
}

// The first appended state that has begun, or -1.
static int first_appended(const Context *context) {
    for (int i = 0; i < context->program->states.count; i++)
        if (context->program->states.items[i].form.kind == STATE_APPENDED && context->states.items[i].is_begun)
            return i;
    return -1;
}

static int64_t row_count(const Context *context, int index) {
    int axis = context->program->states.items[index].form.row_axis;
    return axis < 0 ? 1 : context->states.items[index].now.dims[axis];
}

static int64_t length_of(const Context *context, int index) {
    return context->states.items[index].now.dims[context->program->states.items[index].form.length_axis];
}

int64_t context_state_length(const Context *context, int row) {
    int index = first_appended(context);
    if (index < 0) return 0;
    if (row < ALL_ROWS || row >= row_count(context, index)) return -1;
    return length_of(context, index) - (row != ALL_ROWS && context->states.unused ? context->states.unused[row] : 0);
}

static bool check_row(const Context *context, int index, int row, Error *err) {
    const State *state = &context->program->states.items[index];
    if (row == ALL_ROWS) return true;
    if (state->form.row_axis < 0)
        return error_set(err, "no axis of the state \"%s\" is known to be the batch, so its rows cannot be told apart",
                         state->before.name);
    return (row >= 0 && row < row_count(context, index)) ||
           error_set(err, "there is no row %d: the state has %" PRId64, row, row_count(context, index));
}

static bool begin_edit(Context *context, int row, Error *err) {
    if (!context->program->states.count) {
        error_set(err, "the plan has no state");
        return error_hint(err, "plan-build --state");
    }
    for (int i = 0; i < context->program->states.count; i++)
        if (context->states.items[i].is_begun && !check_row(context, i, row, err)) return false;
    return context->backend->begin(context->queue, NULL, err);
}

// Each row of an appended state keeps its first `kept` positions after its `unused` ones, and ends at `length`.
static bool realign(Context *context, int index, const int64_t *unused, const int64_t *kept, int64_t length,
                    Error *err) {
    const StateForm *form = &context->program->states.items[index].form;
    Tensor old, *now = &context->states.items[index].now;
    if (!fetch(context, index, &old, err)) return false;
    Around lines = around(&old, form->length_axis), rows = around(&old, form->row_axis);
    now->dims[form->length_axis] = length;
    char *moved = host_allocate(tensor_bytes(now), err);
    if (!moved) return false;
    memset(moved, 0, tensor_bytes(now));
    // Where the rows lie within the length axis, each position is moved a row at a time.
    bool rows_inside = form->row_axis > form->length_axis;
    size_t piece = rows_inside ? rows.inner : lines.inner;
    for (size_t line = 0; line < lines.outer && tensor_count(now); line++)
        for (size_t at = 0; at < lines.inner; at += piece) {
            size_t start = line * lines.size * lines.inner + at, row = start / rows.inner % rows.size;
            char *to = moved + (line * length + length - kept[row]) * lines.inner + at;
            for (int64_t i = 0; i < kept[row]; i++)
                memcpy(to + i * lines.inner, (char *)old.data + start + (unused[row] + i) * lines.inner, piece);
        }
    bool done = transfer(context, index, moved, COPY_TO_DEVICE, err);
    free(moved);
    return done;
}

static bool zero_row(Context *context, int index, int row, Error *err) {
    const State *state = &context->program->states.items[index];
    Tensor room = state_room(state, context->states.items[index].now);
    Around rows = around(&room, state->form.row_axis);
    char *start = context->holdings[state->before.buffer].address;
    for (size_t outer = 0; outer < rows.outer; outer++)
        if (!fill_zeros(context, start + (outer * rows.size + row) * rows.inner, rows.inner, err)) return false;
    return true;
}

// Nothing moves if every row that keeps anything still starts where it did.
static bool keep_positions(Context *context, int64_t rows, const int64_t *kept, Error *err) {
    int64_t *unused = context->states.unused, length = 0, old_length = length_of(context, first_appended(context));
    bool moves = false;
    for (int64_t row = 0; row < rows; row++) length = MAX(length, kept[row]);
    for (int64_t row = 0; row < rows; row++) moves |= kept[row] && unused[row] != length - kept[row];
    for (int i = 0; i < context->program->states.count; i++) {
        const State *state = &context->program->states.items[i];
        if (state->form.kind != STATE_APPENDED) continue;
        if (length_of(context, i) != old_length || row_count(context, i) != rows)
            return error_set(err, "the states differ in their lengths or rows, so they cannot be cut together");
    }
    for (int i = 0; i < context->program->states.count; i++) {
        const State *state = &context->program->states.items[i];
        if (state->form.kind != STATE_APPENDED) continue;
        bool is_repacked = moves || (length != old_length && !state_is_pitched(state));
        if (is_repacked && !realign(context, i, unused, kept, length, err)) return !(context->states.is_lost = true);
        context->states.items[i].now.dims[state->form.length_axis] = length;
    }
    for (int64_t row = 0; row < rows; row++) unused[row] = length - kept[row];
    return true;
}

static bool cut_appended(Context *context, int row, int64_t length, Error *err) {
    int index = first_appended(context);
    int64_t rows = index < 0 ? 0 : row_count(context, index);
    if (!rows) return true;
    if (!context->states.unused) context->states.unused = calloc(rows, sizeof(int64_t));
    int64_t *kept = context->states.unused ? calloc(rows, sizeof *kept) : NULL;
    if (!kept) return error_out_of_memory(err, rows * sizeof *kept);
    for (int i = 0; i < rows; i++)
        kept[i] = MIN(context_state_length(context, i), row == ALL_ROWS || row == i ? length : INT64_MAX);
    bool done = keep_positions(context, rows, kept, err);
    free(kept);
    return done;
}

static void forget_unused(Context *context) {
    free(context->states.unused);
    context->states.unused = NULL;
}

bool context_state_reset(Context *context, int row, Error *err) {
    if (!begin_edit(context, row, err)) return false;
    for (int i = 0; i < context->program->states.count; i++) {
        HeldState *held = &context->states.items[i];
        held->is_begun &= row != ALL_ROWS;
        if (held->is_begun && !zero_row(context, i, row, err)) return false;
    }
    if (row != ALL_ROWS) return cut_appended(context, row, 0, err);
    forget_unused(context);
    context->states.is_lost = false;
    return true;
}

bool context_state_cut(Context *context, int row, int64_t length, Error *err) {
    if (!begin_edit(context, row, err)) return false;
    if (length < 0) return error_set(err, "a length of %" PRId64 " is negative", length);
    LIST_EACH (state, context->program->states) {
        if (state->form.kind == STATE_APPENDED || state->form.kind == STATE_HELD) continue;
        error_set(err, "the state \"%s\" cannot be cut back, as runs do not only add to its end", state->before.name);
        return error_hint(err, state->form.kind == STATE_WRITTEN
                                   ? "give the next run the shorter length in its inputs"
                                   : "read it at the point to return to, and write it back");
    }
    return cut_appended(context, row, length, err);
}

// Keeps a stretch of an axis of a tensor on the host.
static void keep_stretch(Tensor *tensor, int axis, int64_t first, int64_t count) {
    Around sizes = around(tensor, axis);
    char *data = tensor->data;
    for (size_t outer = 0; outer < sizes.outer; outer++)
        memmove(data + outer * count * sizes.inner, data + (outer * sizes.size + first) * sizes.inner,
                count * sizes.inner);
    tensor->dims[axis] = count;
}

static bool check_index(const Context *context, int index, Error *err) {
    int count = context->program->states.count;
    return (index >= 0 && index < count) ||
           error_set(err, "there is no state number %d: the plan has %d", index, count);
}

bool context_state_read(Context *context, int index, int row, Tensor *tensor, Error *err) {
    if (!begin_edit(context, row, err) || !check_index(context, index, err)) return false;
    const State *state = &context->program->states.items[index];
    if (!context->states.items[index].is_begun)
        return error_set(err, "the state \"%s\" has no sizes until a run, or a write, gives them", state->before.name);
    if (!fetch(context, index, tensor, err)) return false;
    if (row == ALL_ROWS) return true;
    keep_stretch(tensor, state->form.row_axis, row, 1);
    int64_t unused = state->form.kind == STATE_APPENDED && context->states.unused ? context->states.unused[row] : 0;
    if (unused) keep_stretch(tensor, state->form.length_axis, unused, length_of(context, index) - unused);
    return true;
}

bool context_state_write(Context *context, int index, const Tensor *tensor, Error *err) {
    if (!begin_edit(context, ALL_ROWS, err) || !check_index(context, index, err)) return false;
    const State *state = &context->program->states.items[index];
    if (!input_fits(&state->before, tensor, err)) return false;
    if (state_is_pitched(state) && tensor->dims[state->form.length_axis] > state->form.capacity)
        return error_set(err, STATE_IS_FULL);
    Tensor room = state_room(state, *tensor);
    if (!context_reserve(context, state->before.buffer, (int64_t)tensor_bytes(&room), err)) return false;
    HeldState *held = &context->states.items[index];
    *held = (HeldState){{.type = tensor->type, .rank = tensor->rank}, true};
    memcpy(held->now.dims, tensor->dims, tensor->rank * sizeof *tensor->dims);
    if (state->form.kind == STATE_APPENDED) forget_unused(context);
    return transfer(context, index, tensor->data, COPY_TO_DEVICE, err);
}

bool context_state_pretend(Context *context, int64_t length, Error *err) {
    LIST_EACH (state, context->program->states)
        if (state_is_pitched(state) && length > state->form.capacity) return error_set(err, STATE_IS_FULL);
    context->states.first_length = length;
    return true;
}
