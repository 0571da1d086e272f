// Makes a state's input and output one buffer, where the graph proves that a run may change it in place.
#include "schedule/scheduler.h"

static bool appends_to(const Value *x, const Value *before, int axis) {
    return x->op == OP_CONCAT && x->attributes.axis == axis && x->inputs[0] == before;
}

// Whether `only` is the one value that reads x, apart from views.
static bool is_sole_reader(const Scheduler *s, const Values *values, const Value *x, const Value *only) {
    LIST_EACH (result, s->g->top->results)
        if (value_base(*result) == x) return false;
    LIST_EACH (value, *values)
        for (int i = 0; i < (*value)->input_count && (*value)->op != OP_VIEW; i++)
            if ((*value)->inputs[i] && value_base((*value)->inputs[i]) == x &&
                (*value != only || (i && only->op == OP_SCATTER)))
                return false;
    return true;
}

// An append leaves what was there, so anything may read that. A branch that starts anew writes over it.
static bool appends_in_place(Scheduler *s, const Values *values, const Value *before, const Value *after, int axis) {
    if (after->op != OP_RESULT || after->inputs[0]->op != OP_IF) return appends_to(after, before, axis);
    for (int i = 0; i < 2; i++) {
        const Block *arm = after->inputs[0]->control->blocks[i];
        if (!appends_to(arm->results.items[after->attributes.axis], before, axis) && block_reads(s->g, arm, before))
            return false;
    }
    return is_sole_reader(s, values, before, after->inputs[0]);
}

static bool is_in_order(Scheduler *s, const Value *x) { return x->op != OP_VIEW || view_keeps_order(s->g, x); }

static bool scatters_in_place(Scheduler *s, const Values *values, const Value *before, Value *after) {
    const Value *maker = value_base(after);
    return maker->op == OP_SCATTER && value_base(maker->inputs[0]) == before && is_in_order(s, after) &&
           is_in_order(s, maker->inputs[0]) && shape_equal(&after->shape, &before->shape) &&
           is_sole_reader(s, values, before, maker);
}

static Storage storage_in(Scheduler *s, int buffer, const Shape *pitches, const Value *x) {
    Dim axes[MAX_RANK];
    shape_axes(&x->shape, axes);
    return (Storage){buffer, shape_offset(s->g->dims, pitches, axes)};
}

// Two states that end as one value cannot both have it in their buffers.
static bool is_shared_result(const Graph *g, const GraphState *state) {
    LIST_EACH (other, g->states)
        if (other != state &&
            value_base(g->top->results.items[other->output]) == value_base(g->top->results.items[state->output]))
            return true;
    return false;
}

Storage plan_state(Scheduler *s, const Values *values, const GraphState *planned, Storage *place) {
    Graph *g = s->g;
    const StateForm *form = &planned->form;
    Value *before = g->top->parameters.items[planned->input], *after = g->top->results.items[planned->output];
    bool is_own = !is_shared_result(g, planned);
    bool appends =
        is_own && form->kind == STATE_APPENDED && appends_in_place(s, values, before, after, form->length_axis);
    bool stays =
        after == before || (is_own && form->kind == STATE_WRITTEN && scatters_in_place(s, values, before, after));
    Shape pitches = appends ? state_pitches(form, before->shape) : before->shape;
    State state = {{g->input_names.items[planned->input], before->type, before->shape,
                    .buffer = kept_buffer(s, before->type, &pitches)},
                   {g->output_names.items[planned->output], after->type, .shape = after->shape},
                   *form};
    state.after.buffer = appends || stays ? state.before.buffer : kept_buffer(s, after->type, &after->shape);
    LIST_PUSH(s->arena, s->program->states, state);
    *place = storage_in(s, state.after.buffer, appends ? &pitches : &after->shape, after);
    if (appends) {
        State *kept = arena_copy(s->arena, &state, sizeof state);
        state_of(s, after)->appended = kept;
        if (after->op == OP_RESULT) {
            ValueState *step = state_of(s, after->inputs[0]);
            if (!step->arms_append)
                step->arms_append = NEW_ARRAY(s->arena, State *, after->inputs[0]->control->blocks[0]->results.count);
            step->arms_append[after->attributes.axis] = kept;
        }
    }
    return storage_in(s, state.before.buffer, &pitches, before);
}

Storage appended_place(Scheduler *s, const State *state, const Value *x) {
    Shape pitches = state_pitches(&state->form, state->before.shape);
    return storage_in(s, state->before.buffer, &pitches, x);
}

Step state_check(Scheduler *s, const State *state, const Value *x) {
    Dim fits = dim(s->g, 1);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axis != state->form.length_axis)
            fits = dim_min(fits, dim_equal(x->shape.dims[axis], state->before.shape.dims[axis]));
    const char *message = dim_is(fits, 1) ? STATE_IS_FULL : STATE_IS_FULL "; or else a run changes its other sizes";
    Dim has_room = dim_less(x->shape.dims[state->form.length_axis], dim(s->g, state->form.capacity + 1));
    return (Step){.kind = STEP_CHECK, .value = dim_min(fits, has_room), .message = message};
}

// Whether no two positions along the axis are equal, as when they count up from a start.
static bool differs_along(Graph *g, Value *positions, int axis) {
    Dim index = index_expression(g, positions), step = index ? dim_stride(index, axis) : NULL;
    if (dim_is(positions->shape.dims[axis], 1) || (step && dim_is_constant(step) && step->value)) return true;
    const Value *base = value_base(positions);
    if (value_is(base, SCALAR_CAST) && !dtype_is_float(base->type) && !dtype_is_float(base->inputs[0]->type) &&
        type_holds(base->type, base->inputs[0]->type))
        return differs_along(g, viewed_operand(g, positions, 0), axis);
    for (int i = 0; i < 2 && base->type == TYPE_I64 && value_is(base, SCALAR_ADD); i++)
        if (!(varying_axes(viewed_operand(g, positions, !i)) >> axis & 1))
            return differs_along(g, viewed_operand(g, positions, i), axis);
    return false;
}

// The axis of a state that a scatter of its lines runs along, or -1.
static int scattered_axis(Graph *g, const Shape *state, const Shape *lines) {
    Dim outer = dim(g, 1);
    for (int axis = 0; axis < state->rank; outer = dim_mul(outer, state->dims[axis++]))
        if (outer == lines->dims[0] && state->dims[axis] == lines->dims[1]) return axis;
    return -1;
}

// The updates take the state's own axes, which keep sequences and heads apart as the kernels before them do.
bool scatter_into_state(Scheduler *s, Value *x) {
    Graph *g = s->g;
    Value *before = value_base(x->inputs[0]);
    ValueState *state = state_of(s, x);
    int axis = scattered_axis(g, &before->shape, &x->shape);
    if (!s->program->sm || s->options->unfused || x->attributes.scalar != SCALAR_CAST || !graph_state_of(g, before) ||
        !state->has_storage || state->storage.buffer != state_of(s, before)->storage.buffer || axis < 0)
        return false;
    Shape shape = before->shape;
    shape.dims[axis] = x->inputs[2]->shape.dims[1];
    Value *positions = reshape(g, x->inputs[1], shape);
    if (!differs_along(g, positions, axis)) return false;
    Dim index[MAX_RANK];
    shape_axes(&shape, index);
    index[axis] = dim(g, 0);
    write_scattered(s, reshape(g, x->inputs[2], shape), storage_through(state_of(s, before)->storage, index), positions,
                    x->shape.dims[2], x->shape.dims[1], &state->ready);
    return state->stored = true;
}
