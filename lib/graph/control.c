// Builds checks, branches and loops.
#include "graph/build.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

void require(Graph *g, Dim condition, const char *format, ...) {
    if (condition->low > 0 || condition->high < 0) return;
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (dim_is(condition, 0)) graph_fail(g, "%s", message);
    const void *key[] = {g->block, condition};
    void **checked = map_slot(&g->shared, key, sizeof key);
    if (*checked) return;
    Control *control = *checked = NEW(&g->arena, Control);
    control->condition = condition;
    control->message = g->origin ? arena_printf(&g->arena, "node \"%s\": %s", g->origin, message)
                                 : arena_printf(&g->arena, "%s", message);
    graph_add(g, &(Value){.op = OP_CHECK, .control = control});
}

Block *block_open(Graph *g) {
    Block *block = block_new(g);
    block->parent = g->block;
    block->first_symbol = g->dims->symbols.count;
    return g->block = block;
}

Value *block_parameter(Graph *g, DType type, Shape shape) {
    Value *parameter = graph_add(g, &(Value){.op = OP_INPUT, .type = type, .shape = shape});
    LIST_PUSH(&g->arena, g->block->parameters, parameter);
    return parameter;
}

void block_close(Graph *g, Block *block, Value *const *results, int count) {
    for (int i = 0; i < count; i++) LIST_PUSH(&g->arena, block->results, results[i]);
    g->block = block->parent;
}

// Views and index expressions are recomputed where they are read, so only what they read is captured.
static void capture(Graph *g, const Block *block, Value *value, Values *captured) {
    if (!value || value->block == block) return;
    value = value_base(value);
    if (!value->constant && value->op != OP_INDEX) LIST_PUSH(&g->arena, *captured, value);
}

Value *control_add(Graph *g, Op op, const Control *control, Value *const *initial) {
    Values inputs = {0};
    for (int i = 0; i < control->blocks[0]->parameters.count; i++) LIST_PUSH(&g->arena, inputs, initial[i]);
    for (int b = 0; b < 2 && control->blocks[b]; b++) {
        const Block *block = control->blocks[b];
        Values values = block_values(block, &g->arena);
        LIST_EACH (value, values)
            for (int i = 0; i < (*value)->input_count; i++) capture(g, block, (*value)->inputs[i], &inputs);
        LIST_EACH (value, block->results) capture(g, block, *value, &inputs);
    }
    return graph_add(g, &(Value){.op = op,
                                 .input_count = inputs.count,
                                 .inputs = inputs.items,
                                 .control = arena_copy(&g->arena, control, sizeof *control)});
}

static void check_alike(Graph *g, const char *what, int number, const Value *a, const Value *b) {
    if (a->type != b->type || a->shape.rank != b->shape.rank)
        graph_fail(g, "%s %d is both %s %s and %s %s", what, number, dtype_name(a->type),
                   shape_text(g->dims, &a->shape), dtype_name(b->type), shape_text(g->dims, &b->shape));
}

Value *branch(Graph *g, Dim condition, Block *then, Block *otherwise) {
    int count = then->results.count, first_inner = MIN(then->first_symbol, otherwise->first_symbol);
    if (count != otherwise->results.count)
        graph_fail(g, "the branches give %d and %d results", count, otherwise->results.count);
    Control control = {.condition = condition, .blocks = {then, otherwise}, .first_symbol = g->dims->symbols.count};
    control.result_shapes = NEW_ARRAY(&g->arena, Shape, count);
    for (int i = 0; i < count; i++) {
        check_alike(g, "the branches' result", i, then->results.items[i], otherwise->results.items[i]);
        Shape *shape = &control.result_shapes[i];
        *shape = then->results.items[i]->shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            Dim a = shape->dims[axis], b = otherwise->results.items[i]->shape.dims[axis];
            if (a == b && !dim_mentions_symbol(a, first_inner, INT_MAX)) continue;
            shape->dims[axis] =
                dim_symbol(g->dims, arena_printf(&g->arena, "branch%d", g->dims->symbols.count),
                           MAX(MIN(a->low, b->low), 0), MAX(dim_typical(a), dim_typical(b)), MAX(a->high, b->high));
        }
    }
    return control_add(g, OP_IF, &control, NULL);
}

bool block_owns_size(const Block *body, Dim size) {
    return size->kind == DIM_SYMBOL && size->value >= body->first_symbol;
}

// Checks that a value fits a carried one, along the axes that do not change.
static void fit_carried(Graph *g, const Block *body, int number, Value *value) {
    const Value *parameter = body->parameters.items[number];
    check_alike(g, "the loop's carried value", number, parameter, value);
    for (int axis = 0; axis < value->shape.rank; axis++) {
        Dim size = parameter->shape.dims[axis];
        if (!block_owns_size(body, size))
            require(g, dim_equal(size, value->shape.dims[axis]), "the loop's carried value %d changes from %s to %s",
                    number, shape_text(g->dims, &parameter->shape), shape_text(g->dims, &value->shape));
    }
}

Value *loop(Graph *g, Dim counter, Dim trips, Dim again, Block *body, Value *const *initial) {
    int carried = body->parameters.count, count = body->results.count;
    if (count < carried) graph_fail(g, "the loop carries %d values and its body gives %d", carried, count);
    Control control = {.condition = again ? again : dim(g, 1), .counter = counter, .trips = trips, .blocks = {body}};
    control.result_shapes = NEW_ARRAY(&g->arena, Shape, count);
    for (int i = 0; i < carried; i++) {
        fit_carried(g, body, i, initial[i]);
        g->block = body;
        fit_carried(g, body, i, body->results.items[i]);
        g->block = body->parent;
        control.result_shapes[i] = body->parameters.items[i]->shape;
    }
    for (int i = carried; i < count; i++) {
        const Shape *one = &body->results.items[i]->shape;
        if (one->rank == MAX_RANK) graph_fail(g, "the loop's stacked result is past the limit of %d axes", MAX_RANK);
        Shape *stacked = &control.result_shapes[i];
        stacked->dims[stacked->rank++] = dim_is(control.condition, 1) ? dim_max(trips, dim(g, 0)) : counter;
        for (int axis = 0; axis < one->rank; axis++) stacked->dims[stacked->rank++] = one->dims[axis];
    }
    return control_add(g, OP_LOOP, &control, initial);
}

Value *result(Graph *g, Value *step, int number) {
    const Control *control = step->control;
    return graph_add(g, &(Value){.op = OP_RESULT,
                                 control->blocks[0]->results.items[number]->type,
                                 control->result_shapes[number],
                                 .input_count = 1,
                                 .inputs = &step,
                                 .attributes.axis = number});
}
