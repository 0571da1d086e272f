// Decides which kernel computes each value.
//
// A value joins the kernel of one of its operands when it needs that kernel's values only at the point being computed,
// and all else that it reads is ready before that kernel runs. That one test gives epilogues, norms and softmaxes.
#include "schedule/scheduler.h"

#include <string.h>

enum {
    LARGEST_INLINE = 48, // operations in an expression that waits for its reader
    LARGEST_CHEAP = 12,
    LARGEST_BODY = 160,
    MOST_CANDIDATES = 16,
    SMALL_TENSOR = 1 << 18, // below this a launch costs more than scattered stores
};
static const double MOST_READS_OF_A_PAD = 1.35; // for each element: a border of one around 14 by 14

ValueState *state_of(Scheduler *s, const Value *x) {
    void **slot = map_slot(&s->states, &x->id, sizeof x->id);
    if (!*slot) *slot = NEW(s->arena, ValueState);
    return *slot;
}

static bool is_open(const Scheduler *s, const Group *group) { return group && group->segment == s->segment; }

bool is_inline(Scheduler *s, const Value *x) {
    return (x->op == OP_POINTWISE || x->op == OP_GATHER) && !is_weight(s, x) && !state_of(s, x)->group;
}

// A kernel that a value could join, and where in it the value would be.
typedef struct Opening {
    Group *group;
    Position position;
    bool per_row;
    bool direct; // it reads the group's value as it is, and not a narrowed copy that is stored anyway
} Opening;

typedef struct Openings {
    Opening items[MOST_CANDIDATES];
    int count;
} Openings;

static Opening new_kernel(Scheduler *s, Op op, const Shape *space) {
    Opening alone = {.group = NEW(s->arena, Group)};
    *alone.group = (Group){.kernel = {.op = op, .space = *space}, .order = ++s->next_order, .segment = s->segment};
    alone.group->emitted.arena = s->arena;
    LIST_PUSH(s->arena, s->groups, alone.group);
    shape_axes(space, alone.position.at);
    return alone;
}

static void propose_reduction(Group *group, const Value *x, Openings *found) {
    LIST_EACH (seen, group->reduced)
        if (found->count < MOST_CANDIDATES && shape_equal(&seen->value->shape, &x->shape)) {
            found->items[found->count++] = (Opening){group, seen->position, .direct = true};
            return;
        }
}

static void propose(Scheduler *s, Value *x, bool direct, Openings *found) {
    const ValueState *state = state_of(s, x);
    int first = found->count;
    if (x->op == OP_VIEW && x->inverse) {
        propose(s, x->inputs[0], direct, found);
        for (int i = first; i < found->count; i++)
            found->items[i].position = position_through(x->inverse, x->shape.rank, &found->items[i].position);
    } else if (x->op == OP_VIEW) { // perhaps a reduction's result, spread over its rows again
        Openings inner = {0};
        propose(s, x->inputs[0], direct, &inner);
        if (inner.count && inner.items[0].per_row && inner.items[0].group->row_wise)
            propose_reduction(inner.items[0].group, x, found);
    } else if (is_open(s, state->group) && state->position) {
        if (first < MOST_CANDIDATES)
            found->items[found->count++] = (Opening){state->group, *state->position, state->per_row, direct};
    } else if (is_inline(s, x))
        for (int i = x->op == OP_GATHER; i < x->input_count; i++)
            propose(s, x->inputs[i], direct && !state->cheap, found);
}

// Whether x can be computed in the candidate's kernel. Raises *ready to the order of what it would load.
static bool fits(Scheduler *s, const Opening *candidate, Value *x, const Position *position, int *ready) {
    if (x->op == OP_VIEW) {
        Position inner = position_through(x->index, x->inputs[0]->shape.rank, position);
        return fits(s, candidate, x->inputs[0], &inner, ready);
    }
    const ValueState *state = state_of(s, x);
    if (state->group == candidate->group)
        return !memcmp(state->position, position, x->shape.rank * sizeof(Dim)) &&
               (candidate->per_row || !state->per_row || candidate->group->row_wise);
    *ready = MAX(*ready, state->group ? state->group->order : state->ready);
    if (!is_inline(s, x)) return true;
    for (int i = x->op == OP_GATHER; i < x->input_count; i++)
        if (!fits(s, candidate, x->inputs[i], position, ready)) return false;
    return true;
}

// A kernel that nothing depends on yet can wait for what the value needs.
static bool admit(Scheduler *s, const Opening *candidate, Value *x) {
    Group *group = candidate->group;
    int ready = 0;
    if (group->kernel.body.count > LARGEST_BODY || !fits(s, candidate, x, &candidate->position, &ready)) return false;
    if (ready >= group->order && group->was_read) return false;
    if (ready >= group->order) group->order = ++s->next_order;
    return true;
}

// The kernels that x could join, the best first.
static Openings candidates_for(Scheduler *s, Value *x) {
    Openings found = {0};
    if (!s->options->unfused) propose(s, x, true, &found);
    for (int i = 1; i < found.count; i++)
        for (Opening *c = &found.items[i]; c > found.items; c--) {
            if (c->direct == c[-1].direct ? c->group->order <= c[-1].group->order : !c->direct) break;
            Opening better = *c;
            *c = c[-1];
            c[-1] = better;
        }
    return found;
}

static void settle(Scheduler *s, Value *x, const Opening *where, int instruction) {
    ValueState *state = state_of(s, x);
    state->group = where->group;
    state->position = arena_copy(s->arena, &where->position, sizeof where->position);
    state->per_row = where->per_row;
    state->instruction = instruction;
}

static bool join(Scheduler *s, Value *x) {
    Openings found = candidates_for(s, x);
    for (const Opening *c = found.items; c < found.items + found.count; c++)
        if (admit(s, c, x)) {
            settle(s, x, c, emit(s, c->group, x, &c->position));
            return true;
        }
    return false;
}

static void start_alone(Scheduler *s, Value *x) {
    Opening alone = new_kernel(s, OP_POINTWISE, &x->shape);
    alone.group->feeds_sums = state_of(s, x)->summed_uses == state_of(s, x)->uses;
    settle(s, x, &alone, emit(s, alone.group, x, &alone.position));
}

static const Access *live_rows_of(Scheduler *s, const Value *x) {
    if (!s->options->live_rows || !map_find(&s->options->packed, &x->id, sizeof x->id)) return NULL;
    Access count = operand_access(s, s->options->live_rows, NEED_STRIDES, &(int){0});
    return arena_copy(s->arena, &count, sizeof count);
}

static void place(Scheduler *s, Value *x) {
    if (!is_inline(s, x) || join(s, x)) return;
    const Access *live_rows = live_rows_of(s, x);
    start_alone(s, x);
    state_of(s, x)->group->kernel.live_rows = live_rows;
}

Storage stored(Scheduler *s, Value *x) {
    if (is_weight(s, value_base(x))) return weight_storage(s, x, false);
    if (x->op == OP_VIEW) return storage_through(stored(s, x->inputs[0]), x->index);
    ValueState *state = state_of(s, x);
    if (state->stored) return state->storage;
    place(s, x);
    emit_store(s, state->group, state->instruction, x->type, storage_of(s, x), state->position);
    state->stored = state->group->was_read = true;
    state->ready = state->group->order;
    return state->storage;
}

static bool stores_well(Scheduler *s, const Opening *candidate, Storage to) {
    const Shape *space = &candidate->group->kernel.space;
    if (candidate->per_row || dim_typical(shape_count(s->g->dims, space)) < SMALL_TENSOR) return true;
    int last = space->rank - 1;
    while (last > 0 && dim_is(space->dims[last], 1)) last--;
    Dim stride = dim_run_stride(storage_through(to, candidate->position.at).offset, last, space->dims[last], 4, NULL);
    return stride && dim_is(stride, 1);
}

// The first of the kernels that x could join that stores it well, or none.
static Opening writer_of(Scheduler *s, Value *x, Storage to) {
    Openings found = candidates_for(s, x);
    for (const Opening *c = found.items; c < found.items + found.count; c++)
        if (stores_well(s, c, to) && admit(s, c, x)) return *c;
    return (Opening){0};
}

void write_value(Scheduler *s, Value *x, Storage to, int *ready) {
    if (is_in_place(s, x, to)) {
        stored(s, x);
        *ready = MAX(*ready, state_of(s, value_base(x))->ready);
        return;
    }
    Opening writer = writer_of(s, x, to);
    // The trip through a view's inverse and back may be too tangled to be known for none, as that of windows is.
    if (!writer.group && x->inverse) {
        Storage rearranged = storage_through(to, x->inverse);
        writer = writer_of(s, x->inputs[0], rearranged);
        if (writer.group) {
            x = x->inputs[0];
            to = rearranged;
        }
    }
    if (!writer.group) writer = new_kernel(s, OP_POINTWISE, &x->shape);
    emit_store(s, writer.group, emit(s, writer.group, x, &writer.position), x->type, to, &writer.position);
    writer.group->was_read = true;
    *ready = MAX(*ready, writer.group->order);
}

// A product's epilogue has its own ways to store, so it is never the writer.
void write_scattered(Scheduler *s, Value *x, Storage to, Value *positions, Dim stride, Dim limit, int *ready) {
    Opening writer = writer_of(s, x, to);
    if (!writer.group || op_is_anchor(writer.group->kernel.op) || !admit(s, &writer, positions))
        writer = new_kernel(s, OP_POINTWISE, &x->shape);
    Group *group = writer.group;
    int position = emit(s, group, positions, &writer.position);
    emit_store(s, group, emit(s, group, x, &writer.position), x->type, to, &writer.position);
    Instruction *store = &group->kernel.body.items[group->kernel.body.count - 1];
    store->operands[1] = position;
    store->stride = stride;
    store->limit = limit;
    group->was_read = true;
    *ready = group->order;
}

static int inline_size(Scheduler *s, Value *x) {
    return is_inline(s, value_base(x)) ? state_of(s, value_base(x))->size : 0;
}

// Sets the state's source to the one tensor that x reads, if any.
static bool is_cheap(Scheduler *s, const Value *x) {
    ValueState *state = state_of(s, x);
    for (int i = 0; i < x->input_count; i++) {
        Value *input = value_base(x->inputs[i]);
        bool from_cheap = is_inline(s, input) && state_of(s, input)->cheap;
        Value *source = from_cheap ? state_of(s, input)->cheap_source : input;
        if (!source || is_weight(s, source) || source->op == OP_INDEX) continue;
        int bytes = dtype_bytes(source->type);
        bool widens = value_is(x, SCALAR_CAST) && dtype_bytes(x->type) >= dtype_bytes(input->type) &&
                      bytes < dtype_bytes(x->type);
        bool affine = value_is(x, SCALAR_ADD) || value_is(x, SCALAR_SUB) || value_is(x, SCALAR_MUL) || is_float_cast(x);
        bool dequantizes = from_cheap && bytes == 1 && affine;
        if (state->cheap_source || !(widens || dequantizes)) return false;
        state->cheap_source = source;
    }
    return true;
}

// Whether computing x at once leaves the kernel before it no more to store than it had.
static bool pays_at_once(Scheduler *s, const Value *x) {
    for (int i = 0; i < x->input_count; i++) {
        Value *input = value_base(x->inputs[i]);
        const ValueState *state = state_of(s, input);
        if (scalar_converts(x->attributes.scalar) && dtype_bytes(x->type) < dtype_bytes(input->type)) return true;
        if (state->group && state->uses == 1 && dtype_bytes(x->type) <= dtype_bytes(input->type)) return true;
    }
    return false;
}

static void schedule_pointwise(Scheduler *s, Value *x) {
    ValueState *state = state_of(s, x);
    state->size = 1;
    for (int i = x->op == OP_GATHER; i < x->input_count; i++) state->size += inline_size(s, x->inputs[i]);
    state->cheap = x->op == OP_POINTWISE && state->size <= LARGEST_CHEAP && is_cheap(s, x);
    if (state->cheap && state->cheap_source && state->uses > 1) place(s, state->cheap_source);
    bool is_copy = value_is(x, SCALAR_BITCAST) && x->type == x->inputs[0]->type;
    if (is_copy)
        start_alone(s, x);
    else if (s->options->unfused || state->size > LARGEST_INLINE ||
             (state->uses > 1 && !state->cheap && !state->deferred))
        place(s, x);
    else if (!state->cheap && x->op == OP_POINTWISE && pays_at_once(s, x))
        join(s, x);
}

// A gather reads its source from memory, at an offset that is linear in the position.
static void schedule_gather(Scheduler *s, Value *x) {
    ValueState *state = state_of(s, x);
    Value *source = x->inputs[0];
    Access access = operand_access(s, source, NEED_STRIDES, &state->ready);
    Dim offset = access.offset;
    for (int axis = 0; axis < source->shape.rank; axis++)
        offset = dim_add(offset, dim_mul(x->index[axis], access.strides[axis]));
    state->source = (Storage){access.buffer, offset};
    state->source_stride = access.strides[x->attributes.axis];
    schedule_pointwise(s, x);
}

// Short rows fit in a thread. Long ones must lie in order, and be many or fit in a block. Between those, rows that lie
// side by side will do if there are enough to fill the GPU, as a team of threads then takes several together.
bool reduction_is_row_wise(const Shape *space, unsigned reduced) {
    enum { THREAD_ROW = 64, TEAM_ROW = 1024, BLOCK_ROW = 1 << 14, MANY_ROWS = 128, MANY_TEAM_ROWS = 4096 };
    double length = 1, rows = 1;
    bool trailing = true;
    for (int axis = 0; axis < space->rank; axis++) {
        if (dim_is(space->dims[axis], 1)) continue;
        *(reduced >> axis & 1 ? &length : &rows) *= (double)dim_typical(space->dims[axis]);
        trailing &= reduced >> axis & 1 || !(reduced & ((1U << axis) - 1));
    }
    if (length <= TEAM_ROW && rows >= MANY_TEAM_ROWS) return true;
    return length <= THREAD_ROW || (trailing && (length <= BLOCK_ROW || rows >= MANY_ROWS));
}

// Makes the candidate's kernel reduce as x does, if it does so already or has no reduction yet.
static bool admit_reduction(Scheduler *s, const Opening *candidate, const Value *x) {
    Group *group = candidate->group;
    unsigned reduced = 0, kept = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        *(x->attributes.axes >> axis & 1 ? &reduced : &kept) |= candidate->position.at[axis]->axes;
    if (candidate->per_row || !reduced || reduced & kept) return false;
    bool suits = group->kernel.op == OP_POINTWISE
                     ? group->feeds_sums || reduction_is_row_wise(&group->kernel.space, reduced)
                     : group->kernel.op == OP_REDUCE && group->kernel.reduced == reduced;
    if (!suits || !admit(s, candidate, x->inputs[0])) return false;
    group->kernel.op = OP_REDUCE;
    group->kernel.reduced = reduced;
    return true;
}

static void note_reduced(Scheduler *s, Group *group, Value *x, const Position *position) {
    state_of(s, x)->reducer = group;
    LIST_PUSH(s->arena, group->reduced, (struct Sighting){x, *position});
}

static void schedule_reduce(Scheduler *s, Value *x) {
    Value *input = x->inputs[0];
    Openings found = candidates_for(s, input);
    Group *sibling = state_of(s, input)->reducer;
    if (is_open(s, sibling) && !s->options->unfused) propose_reduction(sibling, input, &found);
    Opening *c = found.items;
    while (c < found.items + found.count && !admit_reduction(s, c, x)) c++;
    if (c == found.items + found.count) {
        *(c = found.items) = new_kernel(s, OP_REDUCE, &input->shape);
        c->group->kernel.reduced = x->attributes.axes;
        if (x->origin) LIST_PUSH(s->arena, c->group->kernel.origins, x->origin);
    }
    Group *group = c->group;
    group->row_wise = reduction_is_row_wise(&group->kernel.space, group->kernel.reduced);
    note_reduced(s, group, input, &c->position);
    if (input->inverse) {
        Position inner = position_through(input->index, input->inputs[0]->shape.rank, &c->position);
        note_reduced(s, group, input->inputs[0], &inner);
    }
    Instruction total = {DO_REDUCE, x->type, x->attributes.scalar, .operands = {emit(s, group, input, &c->position)}};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->attributes.axes >> axis & 1) c->position.at[axis] = dim(s->g, 0);
    c->per_row = true;
    settle(s, x, c, emit_instruction(s, group, total, x->origin));
}

static void schedule_anchor(Scheduler *s, Value *x) {
    Access operands[MAX_OPERANDS];
    int ready = 0;
    for (int i = 0; i < x->input_count; i++) {
        Value *input = computes_masks(x) && (i == ATTENTION_BIAS || i == ATTENTION_KEEP) ? NULL : x->inputs[i];
        if (x->op == OP_ATTENTION && (i == ATTENTION_K || i == ATTENTION_V)) input = distinct_heads(s, input);
        operands[i] = input ? operand_access(s, input, operand_need(s, x, i), &ready) : (Access){.buffer = -1};
    }
    const Masks *masks = computes_masks(x) ? schedule_masks(s, x) : NULL;
    Opening alone = new_kernel(s, x->op, &x->shape);
    Kernel *kernel = &alone.group->kernel;
    kernel->attributes = x->attributes;
    kernel->masks = masks;
    kernel->operand_count = x->input_count;
    memcpy(kernel->operands, operands, x->input_count * sizeof *operands);
    if (x->origin) {
        LIST_PUSH(s->arena, kernel->origins, x->origin);
        kernel->note = map_get(&s->options->notes, x->origin);
    }
    if (op_takes_epilogue(x->op)) {
        settle(s, x, &alone, emit_instruction(s, alone.group, (Instruction){.kind = DO_ANCHOR, .type = x->type}, NULL));
        return;
    }
    ValueState *state = state_of(s, x);
    state->padded = false;
    kernel->result = dense_access(x, storage_of(s, x));
    state->stored = alone.group->was_read = true;
    state->ready = alone.group->order;
}

static void schedule_concat(Scheduler *s, Value *x) {
    ValueState *state = state_of(s, x);
    for (int i = 0; i < x->input_count; i++) write_value(s, x->inputs[i], state->parts[i], &state->ready);
    state->stored = true;
}

// What is read many times over is computed once. A pad reads little twice, so it needs no kernel before it. The
// positions of a table's rows are worked out with each row.
static void schedule_view(Scheduler *s, Value *x) {
    Value *base = x->inputs[0];
    if (x->inverse || !is_inline(s, base) || state_of(s, base)->cheap || state_of(s, base)->deferred ||
        base->block != x->block)
        return;
    bool row_positions = x->type == TYPE_I64 && x->shape.rank && !(varying_axes(x) >> (x->shape.rank - 1));
    double reads = (double)dim_typical(value_count(s->g, x)), elements = (double)dim_typical(value_count(s->g, base));
    if (row_positions || reads < elements) return;
    if (reads <= MOST_READS_OF_A_PAD * elements && state_of(s, base)->uses == 1)
        join(s, base);
    else
        place(s, base);
}

void schedule_value(Scheduler *s, Value *x) {
    const Access *live_rows = live_rows_of(s, x);
    int first_group = s->groups.count;
    if (x->op == OP_SCATTER && scatter_into_state(s, x)) return;
    if (op_is_anchor(x->op))
        schedule_anchor(s, x);
    else if (x->op == OP_VIEW)
        schedule_view(s, x);
    else if (x->op == OP_POINTWISE)
        schedule_pointwise(s, x);
    else if (x->op == OP_GATHER)
        schedule_gather(s, x);
    else if (x->op == OP_REDUCE)
        schedule_reduce(s, x);
    else if (x->op == OP_CONCAT)
        schedule_concat(s, x);
    Group *group = state_of(s, x)->group;
    if (s->groups.count > first_group && group == s->groups.items[s->groups.count - 1])
        group->kernel.live_rows = live_rows;
}
