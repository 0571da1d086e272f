// Writes kernels' bodies, and tidies a finished kernel's space.
#include "schedule/scheduler.h"

#include <string.h>

enum { MOST_ORIGINS = 32 };

Position position_through(const Dim *index, int count, const Position *position) {
    Position inner = {{0}};
    for (int i = 0; i < count; i++) inner.at[i] = dim_substitute(index[i], position->at);
    return inner;
}

int emit_instruction(Scheduler *s, Group *group, Instruction instruction, const char *origin) {
    Kernel *kernel = &group->kernel;
    LIST_EACH (known, kernel->origins)
        if (origin && !strcmp(*known, origin)) origin = NULL;
    if (origin && kernel->origins.count < MOST_ORIGINS) LIST_PUSH(s->arena, kernel->origins, origin);
    LIST_PUSH(s->arena, kernel->body, instruction);
    return kernel->body.count - 1;
}

void emit_store(Scheduler *s, Group *group, int instruction, DType type, Storage to, const Position *position) {
    Instruction store = {DO_STORE, type, .operands = {instruction}, .buffer = to.buffer,
                         .offset = storage_through(to, position->at).offset};
    emit_instruction(s, group, store, NULL);
}

static Instruction instruction_for(Scheduler *s, Group *group, Value *x, const Position *position) {
    Instruction instruction = {.type = x->type, .scalar = x->attributes.scalar};
    Storage from;
    if (known_number(x, &instruction.number)) return instruction;
    if (x->op == OP_INDEX) {
        instruction.kind = DO_INDEX;
        instruction.offset = dim_substitute(x->index[0], position->at);
        return instruction;
    }
    if (!is_inline(s, x)) {
        instruction = (Instruction){.kind = DO_LOAD, .type = x->type};
        from = stored(s, x);
    } else if (x->op == OP_GATHER) {
        const ValueState *state = state_of(s, x);
        instruction.kind = DO_GATHER;
        instruction.operands[0] = emit(s, group, x->inputs[1], position);
        instruction.stride = state->source_stride;
        instruction.limit = x->inputs[0]->shape.dims[x->attributes.axis];
        from = state->source;
    } else {
        instruction.kind = DO_SCALAR;
        for (int i = 0; i < x->input_count; i++) instruction.operands[i] = emit(s, group, x->inputs[i], position);
        return instruction;
    }
    instruction.buffer = from.buffer;
    instruction.offset = storage_through(from, position->at).offset;
    return instruction;
}

static void **emitted_slot(Group *group, const Value *x, const Position *position) {
    const void *key[MAX_RANK + 1] = {x};
    memcpy(key + 1, position->at, x->shape.rank * sizeof(Dim));
    return map_slot(&group->emitted, key, (x->shape.rank + 1) * sizeof(Dim));
}

void note_emitted(Scheduler *s, Group *group, const Value *x, const Position *position, int instruction) {
    *emitted_slot(group, x, position) = arena_copy(s->arena, &instruction, sizeof instruction);
}

int emit(Scheduler *s, Group *group, Value *x, const Position *position) {
    if (x->op == OP_VIEW && !is_weight(s, x->inputs[0])) {
        Position inner = position_through(x->index, x->inputs[0]->shape.rank, position);
        return emit(s, group, x->inputs[0], &inner);
    }
    if (state_of(s, x)->group == group) return state_of(s, x)->instruction;
    void **known = emitted_slot(group, x, position);
    if (*known) return *(int *)*known;
    int number = emit_instruction(s, group, instruction_for(s, group, x, position), is_inline(s, x) ? x->origin : NULL);
    note_emitted(s, group, x, position, number);
    return number;
}

// Whether every offset steps through the axis and the next as through one.
static bool axes_merge(const Kernel *kernel, int axis) {
    if ((kernel->reduced >> axis ^ kernel->reduced >> (axis + 1)) & 1) return false;
    LIST_EACH (instruction, kernel->body) {
        if (!instruction->offset) continue;
        Dim outer = dim_stride(instruction->offset, axis), inner = dim_stride(instruction->offset, axis + 1);
        if (!outer || !inner || outer != dim_mul(inner, kernel->space.dims[axis + 1])) return false;
    }
    return true;
}

// Takes an axis out of the space. Offsets read it as 0, and its size goes to the axis after it.
static void remove_axis(Graph *g, Kernel *kernel, int removed) {
    Shape *space = &kernel->space;
    Dim axes[MAX_RANK];
    if (removed + 1 < space->rank) space->dims[removed + 1] = dim_mul(space->dims[removed], space->dims[removed + 1]);
    for (int axis = 0; axis < space->rank; axis++)
        axes[axis] = axis == removed ? dim(g, 0) : dim_axis(axis - (axis > removed), space->dims[axis]);
    LIST_EACH (instruction, kernel->body)
        if (instruction->offset) instruction->offset = dim_substitute(instruction->offset, axes);
    memmove(&space->dims[removed], &space->dims[removed + 1], (--space->rank - removed) * sizeof(Dim));
    kernel->reduced = (kernel->reduced & ((1U << removed) - 1)) | kernel->reduced >> (removed + 1) << removed;
}

static void simplify_space(Graph *g, Kernel *kernel) {
    Shape *space = &kernel->space;
    for (int axis = space->rank - 1; axis >= 0; axis--)
        if (dim_is(space->dims[axis], 1)) remove_axis(g, kernel, axis);
    for (int axis = space->rank - 2; axis >= 0; axis--)
        if (axes_merge(kernel, axis)) remove_axis(g, kernel, axis);
    if (space->rank == 0) *space = SHAPE(dim(g, 1));
}

static bool is_coarse(const Kernel *kernel, const Instruction *store) {
    const Instruction *value = &kernel->body.items[store->operands[0]];
    return dtype_bytes(store->type) <= 2 && (dtype_is_float(store->type) || instruction_is(value, SCALAR_SATURATE));
}

void note_varying_axes(Kernel *kernel) {
    Dim axes[MAX_RANK];
    shape_axes(&kernel->space, axes);
    LIST_EACH (instruction, kernel->body) {
        instruction->axes = instruction->offset ? instruction->offset->axes : 0;
        for (int i = 0; i < instruction_arity(instruction); i++)
            instruction->axes |= kernel->body.items[instruction->operands[i]].axes;
        if (instruction->kind == DO_ANCHOR || instruction->kind == DO_REDUCE)
            for (int axis = 0; axis < kernel->space.rank; axis++) instruction->axes |= axes[axis]->axes;
        if (instruction->kind == DO_REDUCE) instruction->axes &= ~kernel->reduced;
    }
}

void finish_kernel(Scheduler *s, Kernel *kernel) {
    if (!op_is_anchor(kernel->op)) simplify_space(s->g, kernel);
    if (kernel->space.rank != 2 || kernel->space.dims[0] != s->options->token_count) kernel->live_rows = NULL;
    note_varying_axes(kernel);
    kernel->approximate = s->has_products && kernel->body.count;
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_STORE) kernel->approximate &= is_coarse(kernel, instruction);
}
