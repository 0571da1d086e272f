// Works out each state's form from the graph.
#include "lower/states.h"

#include "base/shapes.h"
#include "data/feeds.h"
#include "graph/build.h"
#include "lower/lower.h"

#include <string.h>

static int place_of(Graph *g, const Names *names, const char *name) {
    for (int i = 0; i < names->count; i++)
        if (!strcmp(names->items[i], name)) return i;
    graph_fail(g, "\"%s\" cannot be a state", name);
}

void name_states(Graph *g, const StatePairs *pairs) {
    LIST_EACH (pair, *pairs)
        LIST_PUSH(&g->arena, g->states, (GraphState){.input = place_of(g, &g->input_names, pair->input)});
}

// The constant that a condition holds a size to, if it is among the condition's parts; else 0.
static int64_t pinned_to(Dim condition, Dim size, Dim part) {
    for (int i = 0; i < 2 && part->count == 2; i++) {
        Dim other = part->operands[!i];
        if (part->operands[i] == size && dim_is_constant(other) && condition == dim_equal(size, other))
            return other->value;
    }
    int64_t found = 0;
    for (int i = 0; i < part->count && !found; i++) found = pinned_to(condition, size, part->operands[i]);
    return found;
}

bool pin_state_sizes(Graph *g, const StatePairs *pairs, Map *pins) {
    bool any = false;
    LIST_EACH (pair, *pairs) {
        const Shape *shape = &g->top->parameters.items[place_of(g, &g->input_names, pair->input)]->shape;
        for (int axis = 0; axis < shape->rank; axis++)
            LIST_EACH (step, g->top->steps) {
                Dim size = shape->dims[axis], condition = (*step)->control->condition;
                if ((*step)->op != OP_CHECK || dim_is_constant(size)) continue;
                int64_t pinned = pinned_to(condition, size, condition);
                if (!pinned) continue;
                int64_t **sizes = (int64_t **)map_slot(pins, pair->input, strlen(pair->input));
                if (!*sizes) *sizes = NEW_ARRAY(pins->arena, int64_t, MAX_RANK);
                any |= !(*sizes)[axis];
                (*sizes)[axis] = pinned;
            }
    }
    return any;
}

// Leaves out conversions between floats, and views that keep every element in its place.
static const Value *bare(Graph *g, const Value *x) {
    while (is_float_cast(x) || (x->op == OP_VIEW && view_keeps_order(g, x))) x = x->inputs[0];
    return x;
}

static bool is_empty(const Value *x) {
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (dim_is(x->shape.dims[axis], 0)) return true;
    return false;
}

// What makes `after` from `before`. Sets the length axis where there is one.
static StateKind kind_of(Graph *g, const Value *before, const Value *after, int *length_axis) {
    const Value *maker = bare(g, after);
    if (maker == before || is_empty(after)) return STATE_HELD;
    if (maker->op == OP_SCATTER && bare(g, maker->inputs[0]) == before) return STATE_WRITTEN;
    if (maker->op == OP_CONCAT && bare(g, maker->inputs[0]) == before && shape_equal(&maker->shape, &after->shape) &&
        shape_equal(&maker->inputs[0]->shape, &before->shape)) {
        *length_axis = maker->attributes.axis;
        return STATE_APPENDED;
    }
    if (maker->op != OP_RESULT || maker->inputs[0]->op != OP_IF) return STATE_REPLACED;
    Block *const *arms = maker->inputs[0]->control->blocks;
    for (int i = 0; i < 2; i++) {
        StateKind kind = kind_of(g, before, arms[i]->results.items[maker->attributes.axis], length_axis);
        if (kind != STATE_REPLACED && !block_reads(g, arms[!i], before)) return kind;
    }
    return STATE_REPLACED;
}

// The size of an ordinary input that the model gives the same name, or NULL.
static Dim size_among_inputs(Graph *g, Dim size) {
    const Symbol *symbols = g->dims->symbols.items;
    Dim akin = NULL;
    LIST_EACH (input, g->top->parameters) {
        if (graph_state_of(g, *input)) continue;
        for (const Dim *other = (*input)->shape.dims; other < (*input)->shape.dims + (*input)->shape.rank; other++) {
            if (*other == size) return size;
            if (!akin && (*other)->kind == DIM_SYMBOL &&
                symbols_are_akin(symbols[(*other)->value].name, symbols[size->value].name))
                akin = *other;
        }
    }
    return akin;
}

// The first size of the first ordinary input that has one, or NULL.
static Dim batch_size(Graph *g) {
    LIST_EACH (input, g->top->parameters)
        if (!graph_state_of(g, *input) && (*input)->shape.rank) return (*input)->shape.dims[0];
    return NULL;
}

// A free size follows an input's of the same name. Failing that the first is the batch, unless a fixed one can be.
static void follow_inputs(Graph *g, const Shape *shape, StateForm *form) {
    Dim batch = batch_size(g);
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim size = shape->dims[axis];
        if (axis != form->length_axis)
            form->initial.dims[axis] = dim_is_constant(size) ? size : size_among_inputs(g, size);
        bool may_be_rows = batch && (!dim_is_constant(batch) || axis == 0 || batch->value == 1);
        if (form->row_axis < 0 && may_be_rows && form->initial.dims[axis] == batch) form->row_axis = axis;
    }
    for (int axis = 0; axis < shape->rank && batch && form->row_axis < 0; axis++) {
        if (form->initial.dims[axis] || axis == form->length_axis) continue;
        form->initial.dims[axis] = batch;
        form->row_axis = axis;
    }
}

static void set_typical(Graph *g, Dim size, int64_t typical) {
    if (size && size->kind == DIM_SYMBOL)
        g->dims->symbols.items[size->value].typical = MAX(MIN(typical, size->high), size->low);
}

// A decoder is compiled first of all for a step of one token after so many, unless `opt` has shapes that say otherwise.
static void expect_steps(Graph *g, const Shapes *opt, int64_t past) {
    InputSpecs inputs = graph_input_specs(g);
    Dim tokens = NULL, total = NULL;
    int64_t count = 1;
    for (int i = 0; i < inputs.count; i++) {
        const InputSpec *input = &inputs.items[i];
        const Value *x = g->top->parameters.items[i];
        if (feed_of(input) == FEED_MASK) total = x->shape.dims[1];
        if (tokens || graph_state_of(g, x) || !feed_is_tokens(input)) continue;
        tokens = x->shape.dims[1];
        count = shapes_find(opt, input->name) ? dim_typical(tokens) : MAX(tokens->low, 1);
    }
    LIST_EACH (state, g->states) {
        StateForm *form = &state->form;
        if (!tokens || !state_is_cache(form) || form->kind == STATE_HELD) continue;
        form->tokens = tokens;
        form->total = total;
        Dim length =
            form->length_axis < 0 ? NULL : g->top->parameters.items[state->input]->shape.dims[form->length_axis];
        if (length && shapes_find(opt, inputs.items[state->input].name)) past = dim_typical(length);
        if (length) past = MAX(MIN(past, form->capacity - count), 0);
        if (form->kind != STATE_WRITTEN) set_typical(g, length, past);
        set_typical(g, total, past + count);
        set_typical(g, tokens, count);
    }
    dim_update_typical(g->dims);
}

static int failed_checks(const Graph *g) {
    int count = 0;
    LIST_EACH (step, g->top->steps) count += (*step)->op == OP_CHECK && !dim_typical((*step)->control->condition);
    return count;
}

// The usual past is halved while it runs over a table of the model's own, as one of positions or of a causal mask.
static void expect_possible_steps(Graph *g, const Shapes *opt) {
    enum { USUAL_PAST = 1024, SHORTEST_PAST = 16 };
    expect_steps(g, opt, SHORTEST_PAST);
    int failed = failed_checks(g);
    for (int64_t past = USUAL_PAST; past >= SHORTEST_PAST; past /= 2) {
        expect_steps(g, opt, past);
        if (failed_checks(g) <= failed) return;
    }
}

// Any other free size starts at 0, unless runs never change it: then it is the capacity.
static void size_the_rest(Graph *g, const char *name, const Value *before, const Value *after, int64_t capacity,
                          StateForm *form) {
    for (int axis = 0; axis < before->shape.rank; axis++) {
        Dim size = before->shape.dims[axis];
        if (form->initial.dims[axis]) continue;
        int64_t most = size->high < INT32_MAX ? MIN(capacity ?: size->high, size->high) : capacity ?: USUAL_STATE_CAPACITY;
        bool is_steady = after->shape.dims[axis] == size;
        if (!is_steady && size->low > 0) {
            error_set(g->err, "the state \"%s\" starts empty, and its axis %d is at least %lld long", name, axis,
                      (long long)size->low);
            error_hint(g->err, "an export in which that size is free, and no --shapes or --min-shapes above 0 for it");
            graph_raise(g);
        }
        form->initial.dims[axis] = dim(g, is_steady ? most : 0);
        if (form->length_axis < 0) form->length_axis = axis;
        if (form->length_axis == axis) form->capacity = most;
        set_typical(g, size, is_steady ? most : MIN(dim_typical(size), most));
    }
}

static void check_pair(Graph *g, const StatePair *pair, const Value *before, const Value *after) {
    bool fits = before->type == after->type && before->shape.rank == after->shape.rank;
    for (int axis = 0; fits && axis < before->shape.rank && !is_empty(after); axis++) {
        Dim taken = before->shape.dims[axis], given = after->shape.dims[axis];
        fits = given->low <= taken->high && taken->low <= given->high;
    }
    if (fits) return;
    graph_fail(g, "--state: the output \"%s\" (%s %s) cannot be fed back as the input \"%s\" (%s %s)", pair->output,
               dtype_name(after->type), shape_text(g->dims, &after->shape), pair->input, dtype_name(before->type),
               shape_text(g->dims, &before->shape));
}

void describe_states(Graph *g, const StatePairs *pairs, int64_t capacity, const Shapes *opt) {
    if (!g->states.count) name_states(g, pairs);
    for (int i = 0; i < pairs->count; i++) {
        GraphState *state = &g->states.items[i];
        state->output = place_of(g, &g->output_names, pairs->items[i].output);
        const Value *before = g->top->parameters.items[state->input], *after = g->top->results.items[state->output];
        check_pair(g, &pairs->items[i], before, after);
        StateForm *form = &state->form;
        *form = (StateForm){.row_axis = -1, .length_axis = -1, .initial.rank = before->shape.rank};
        int appended_axis = -1;
        form->kind = kind_of(g, before, after, &appended_axis);
        if (form->kind == STATE_APPENDED) form->length_axis = appended_axis;
        follow_inputs(g, &before->shape, form);
        size_the_rest(g, pairs->items[i].input, before, after, capacity, form);
    }
    if (pairs->count) expect_possible_steps(g, opt);
}
