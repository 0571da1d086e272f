// Turns a graph's blocks into a program's steps: segments of kernels, and the host's work between them.
#include "schedule/scheduler.h"

#include "program/uses.h"

#include <limits.h>
#include <stdlib.h>

static int add_step(Scheduler *s, Step step) {
    LIST_PUSH(s->arena, s->program->steps, step);
    return s->program->steps.count - 1;
}

static int by_order(const void *a, const void *b) { return (*(Group *const *)a)->order - (*(Group *const *)b)->order; }

// A kernel stays within reach until the program is done, as a later segment may ask it to store a value.
static void close_segment(Scheduler *s) {
    int first = s->segment_start, count = s->groups.count - first;
    s->segment++;
    if (!count) return;
    qsort(s->groups.items + first, count, sizeof(Group *), by_order);
    add_step(s, (Step){.kind = STEP_SEGMENT, .first = first, .count = count});
    s->segment_start = s->groups.count;
}

static Step set_symbol(Dim symbol, Dim value) {
    return (Step){.kind = STEP_SET, .first = (int)symbol->value, .value = value};
}

// The value as it is now, whatever the steps that follow do to its symbols.
static Dim snapshot(Scheduler *s, Dim value) {
    if (dim_is_constant(value)) return value;
    Dim symbol = dim_symbol(s->g->dims, "next", value->low, dim_typical(value), value->high);
    add_step(s, set_symbol(symbol, value));
    return symbol;
}

static int jump_unless(Scheduler *s, Dim condition) {
    return add_step(s, (Step){.kind = STEP_JUMP, .value = condition});
}
static void land(Scheduler *s, int jump) { s->program->steps.items[jump].first = s->program->steps.count; }

static Dim bytes_of(Scheduler *s, const Value *x) { return dim_muli(value_count(s->g, x), dtype_bytes(x->type)); }

static void give_storage(Scheduler *s, const Value *x, Storage storage) {
    ValueState *state = state_of(s, x);
    state->storage = storage;
    state->has_storage = state->stored = true;
}

// Writes x densely, from an element of the buffer on.
static void write_dense(Scheduler *s, Value *x, int buffer, Dim start) {
    Dim axes[MAX_RANK];
    int ready = 0;
    shape_axes(&x->shape, axes);
    write_value(s, x, (Storage){buffer, dim_add(start, shape_offset(s->g->dims, &x->shape, axes))}, &ready);
}

static void schedule_values(Scheduler *s, const Values *values, const Values *results, const Storage *places);

// A place whose offset is NULL is none.
static void schedule_block(Scheduler *s, const Block *block, const Storage *places) {
    Values values = block_values(block, s->arena);
    schedule_values(s, &values, &block->results, places);
}

static void schedule_read(Scheduler *s, const Value *step) {
    int ready = 0, count = (int)value_count(s->g, step->inputs[0])->value;
    int buffer = operand_access(s, step->inputs[0], NEED_DENSE, &ready).buffer;
    close_segment(s);
    add_step(s, (Step){.kind = STEP_READ, .first = step->control->first_symbol, .count = count, .buffer = buffer});
}

// Stores what the blocks read from outside, and makes a buffer for each result.
static Storage *prepare_control(Scheduler *s, const Value *step) {
    const Block *block = step->control->blocks[0];
    for (int i = block->parameters.count; i < step->input_count; i++) stored(s, step->inputs[i]);
    Storage *results = state_of(s, step)->parts = NEW_ARRAY(s->arena, Storage, block->results.count);
    State *const *appended = state_of(s, step)->arms_append;
    for (int i = 0; i < block->results.count; i++) {
        if (appended && appended[i]) {
            results[i] = appended_place(s, appended[i], &(Value){.shape = step->control->result_shapes[i]});
            continue;
        }
        results[i] = new_storage(s, block->results.items[i]->type, &step->control->result_shapes[i], false);
        s->program->buffers.items[results[i].buffer].kind = BUFFER_KEPT;
    }
    return results;
}

// Has a branch append to its states in place.
static Storage *places_in_states(Scheduler *s, const Block *block, State *const *appended) {
    Storage *places = NEW_ARRAY(s->arena, Storage, block->results.count);
    for (int i = 0; appended && i < block->results.count; i++) {
        Value *x = block->results.items[i];
        if (!appended[i] || x->op != OP_CONCAT || x->block != block) continue;
        places[i] = appended_place(s, appended[i], x);
        state_of(s, x)->appended = appended[i];
    }
    return places;
}

static void schedule_branch(Scheduler *s, const Value *step, int number, const Storage *results) {
    const Control *control = step->control;
    const Block *block = control->blocks[number];
    State *const *appended = state_of(s, step)->arms_append;
    schedule_block(s, block, places_in_states(s, block, appended));
    for (int i = 0; i < block->results.count; i++) {
        Value *x = block->results.items[i];
        for (int axis = 0; axis < x->shape.rank; axis++) {
            Dim size = control->result_shapes[i].dims[axis];
            if (size->kind == DIM_SYMBOL && size->value >= control->first_symbol)
                add_step(s, set_symbol(size, x->shape.dims[axis]));
        }
        if (!appended || !appended[i]) {
            write_dense(s, x, results[i].buffer, dim(s->g, 0));
            continue;
        }
        if (!state_of(s, x)->appended) add_step(s, state_check(s, appended[i], x));
        write_value(s, x, appended_place(s, appended[i], x), &(int){0});
    }
    close_segment(s);
}

static void schedule_if(Scheduler *s, const Value *step) {
    const Storage *results = prepare_control(s, step);
    close_segment(s);
    int to_else = jump_unless(s, step->control->condition);
    schedule_branch(s, step, 0, results);
    int to_end = jump_unless(s, dim(s->g, 0));
    land(s, to_else);
    schedule_branch(s, step, 1, results);
    land(s, to_end);
}

// Sets the carried values' changing sizes to those of `values`, all at once.
static void resize_carried(Scheduler *s, const Block *body, Value *const *values) {
    LIST(Step) changes = {0};
    for (int i = 0; i < body->parameters.count; i++) {
        const Shape *shape = &body->parameters.items[i]->shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (block_owns_size(body, shape->dims[axis]))
                LIST_PUSH(s->arena, changes, set_symbol(shape->dims[axis], snapshot(s, values[i]->shape.dims[axis])));
    }
    LIST_EACH (change, changes) add_step(s, *change);
}

// A stacked result whose final size is known from the start is written in place. The rest go through a buffer, as the
// pass may still be reading what they replace.
static void finish_pass(Scheduler *s, const Control *control, const Storage *results) {
    const Block *body = control->blocks[0];
    Step *copies = NEW_ARRAY(s->arena, Step, body->results.count);
    for (int i = 0; i < body->results.count; i++) {
        Value *x = body->results.items[i];
        bool stacked = i >= body->parameters.count;
        Dim total = s->program->buffers.items[results[i].buffer].bytes;
        if (!stacked && x == body->parameters.items[i]) continue;
        if (stacked && control->result_shapes[i].dims[0] != control->counter &&
            !dim_mentions_symbol(total, body->first_symbol, INT_MAX)) {
            write_dense(s, x, results[i].buffer, dim_mul(control->counter, value_count(s->g, x)));
            continue;
        }
        copies[i] = (Step){.kind = STEP_COPY,
                           .buffer = new_storage(s, x->type, &x->shape, false).buffer,
                           .target = results[i].buffer,
                           .value = bytes_of(s, x),
                           .offset = stacked ? dim_mul(control->counter, bytes_of(s, x)) : dim(s->g, 0)};
        write_dense(s, x, copies[i].buffer, dim(s->g, 0));
    }
    close_segment(s);
    for (int i = 0; i < body->results.count; i++)
        if (copies[i].kind == STEP_COPY) add_step(s, copies[i]);
}

static void schedule_loop(Scheduler *s, const Value *step) {
    const Control *control = step->control;
    const Block *body = control->blocks[0];
    const Storage *results = prepare_control(s, step);
    resize_carried(s, body, step->inputs);
    for (int i = 0; i < body->parameters.count; i++) {
        write_dense(s, step->inputs[i], results[i].buffer, dim(s->g, 0));
        give_storage(s, body->parameters.items[i], results[i]);
    }
    close_segment(s);
    add_step(s, set_symbol(control->counter, dim(s->g, 0)));
    int head = jump_unless(s, dim_sub(dim_max(control->trips, dim(s->g, 0)), control->counter));
    schedule_block(s, body, NULL);
    finish_pass(s, control, results);
    Dim again = snapshot(s, control->condition);
    resize_carried(s, body, body->results.items);
    add_step(s, set_symbol(control->counter, dim_addi(control->counter, 1)));
    int stop = jump_unless(s, again);
    add_step(s, (Step){.kind = STEP_JUMP, .first = head, .value = dim(s->g, 0)});
    land(s, head);
    land(s, stop);
}

// Every block reads them from one buffer.
static void place_counters(Scheduler *s, const Value *x) {
    Program *program = s->program;
    if (!program->draws) program->counters = kept_buffer(s, x->type, &x->shape);
    program->draws = true;
    give_storage(s, x, (Storage){program->counters, dim_axis(0, x->shape.dims[0])});
}

// The device does the counting, so that it goes on when a caller replays a captured run.
static Step count_run(Scheduler *s) {
    Value *now = draw_counters(s->g);
    place_counters(s, now);
    int next = new_storage(s, now->type, &now->shape, false).buffer;
    write_dense(s, binary(s->g, SCALAR_ADD, now, integer(s->g, now->type, 1)), next, dim(s->g, 0));
    return (Step){STEP_COPY, .buffer = next, .target = s->program->counters, .value = bytes_of(s, now),
                  .offset = dim(s->g, 0)};
}

static void schedule_values(Scheduler *s, const Values *values, const Values *results, const Storage *places) {
    plan_storage(s, values, results, places);
    defer_masks(s, values);
    LIST_EACH (next, *values) {
        Value *x = *next;
        if (x->op == OP_CONCAT && state_of(s, x)->appended) add_step(s, state_check(s, state_of(s, x)->appended, x));
        switch (x->op) {
        case OP_COUNTERS: place_counters(s, x); break;
        case OP_READ: schedule_read(s, x); break;
        case OP_IF: schedule_if(s, x); break;
        case OP_LOOP: schedule_loop(s, x); break;
        case OP_RESULT: give_storage(s, x, state_of(s, x->inputs[0])->parts[x->attributes.axis]); break;
        case OP_CHECK:
            add_step(s, (Step){.kind = STEP_CHECK, .value = x->control->condition, .message = x->control->message});
            break;
        default: s->has_products |= op_takes_epilogue(x->op); schedule_value(s, x);
        }
    }
}

typedef struct Users {
    Program *program;
    int *steps; // by buffer: the last to use it, from 1
    int step;
} Users;

// A scratch buffer that is seen by a second step outlives its segment.
static void note_use(void *context, int buffer, bool written) {
    const Users *users = context;
    BufferKind *kind = &users->program->buffers.items[buffer].kind;
    (void)written;
    if (*kind == BUFFER_SCRATCH && users->steps[buffer] && users->steps[buffer] != users->step) *kind = BUFFER_KEPT;
    users->steps[buffer] = users->step;
}

static void find_kept_buffers(Program *program) {
    Users users = {program, NEW_ARRAY(program->arena, int, program->buffers.count), 0};
    LIST_EACH (step, program->steps) {
        users.step++;
        if (step->kind == STEP_READ || step->kind == STEP_COPY) note_use(&users, step->buffer, false);
        for (int k = 0; step->kind == STEP_SEGMENT && k < step->count; k++)
            kernel_buffers(&program->kernels.items[step->first + k], note_use, &users);
    }
}

static Storage add_port(Scheduler *s, BufferKind kind, const char *name, const Value *x) {
    Storage storage = new_storage(s, x->type, &x->shape, false);
    Port port = {name, x->type, x->shape, .buffer = storage.buffer};
    s->program->buffers.items[storage.buffer].kind = kind;
    if (kind == BUFFER_INPUT)
        LIST_PUSH(s->arena, s->program->inputs, port);
    else
        LIST_PUSH(s->arena, s->program->outputs, port);
    return storage;
}

static Scheduler new_scheduler(Graph *g, const ScheduleOptions *options, Arena *arena) {
    Program *program = NEW(arena, Program);
    *program = (Program){.arena = arena, .dims = g->dims, .sm = options->sm, .weights.arena = arena};
    return (Scheduler){
        .g = g, .options = options, .arena = arena, .program = program, .states.arena = arena, .copies.arena = arena};
}

// A result that has no place yet becomes an output.
static Program *schedule_outputs(Scheduler *s, const Values *values, const Values *results, const char **names,
                                 Storage *places) {
    for (int i = 0; i < results->count; i++)
        if (!places[i].offset) places[i] = add_port(s, BUFFER_OUTPUT, names[i], results->items[i]);
    schedule_values(s, values, results, places);
    for (int i = 0, ready = 0; i < results->count; i++) write_value(s, results->items[i], places[i], &ready);
    Step counting = s->program->draws ? count_run(s) : (Step){0};
    close_segment(s);
    if (s->program->draws) add_step(s, counting);
    LIST_EACH (group, s->groups) {
        finish_kernel(s, &(*group)->kernel);
        LIST_PUSH(s->arena, s->program->kernels, (*group)->kernel);
    }
    find_kept_buffers(s->program);
    return s->program;
}

Program *schedule_graph(Graph *g, const ScheduleOptions *options) {
    Scheduler s = new_scheduler(g, options, &g->arena);
    for (int i = 0; i < g->top->parameters.count; i++) {
        const Value *input = g->top->parameters.items[i];
        if (!graph_state_of(g, input))
            give_storage(&s, input, add_port(&s, BUFFER_INPUT, g->input_names.items[i], input));
    }
    Values values = block_values(g->top, &g->arena);
    hasten_side_outputs(g, &values);
    Storage *places = NEW_ARRAY(&g->arena, Storage, g->top->results.count);
    LIST_EACH (state, g->states)
        give_storage(&s, g->top->parameters.items[state->input],
                     plan_state(&s, &values, state, &places[state->output]));
    return schedule_outputs(&s, &values, &g->top->results, g->output_names.items, places);
}

static bool lacks_data(const Value *x, const void *context) {
    (void)context;
    return !x->data || x->op == OP_VIEW;
}

Program *schedule_constant(Graph *g, Value *constant, Arena *arena) {
    const ScheduleOptions options = {0};
    Scheduler s = new_scheduler(g, &options, arena);
    s.folding = true;
    Values values = values_needed(&constant, 1, lacks_data, NULL, arena);
    return schedule_outputs(&s, &values, &(Values){.items = &constant, .count = 1}, (const char *[]){""},
                            &(Storage){0});
}
