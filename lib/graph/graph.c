// Holds a graph: adds values, and shares equal ones.
#include "graph/graph.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The most elements in a value: far past any memory, and low enough that no offset in bytes overflows.
#define MOST_ELEMENTS 0x1p48

void graph_out_of_memory(void *graph, size_t bytes) {
    Graph *g = graph;
    if (!g->escape) return;
    error_out_of_memory(g->err, bytes);
    graph_raise(g);
}

Block *block_new(Graph *g) {
    Block *block = NEW(&g->arena, Block);
    block->listing = NEW(&g->arena, Listing);
    block->shared.arena = block->listing->arena = &g->arena;
    return block;
}

Graph *graph_new(void) {
    Arena arena = {0};
    Graph *g = NEW(&arena, Graph);
    g->arena = arena;
    g->arena.out_of_memory = graph_out_of_memory;
    g->arena.owner = g;
    g->named.arena = g->shared.arena = &g->arena;
    g->dims = dim_pool_new(&g->arena);
    g->top = g->block = block_new(g);
    return g;
}

void graph_free(Graph *g) {
    if (!g) return;
    Arena arena = g->arena;
    arena_free(&arena);
}

bool graph_try(Graph *g, void (*work)(Graph *g, void *context), void *context, Error *err) {
    jmp_buf escape, *outer_escape = g->escape;
    Error *outer_err = g->err;
    Block *block = g->block;
    const LoopPass *pass = g->pass;
    volatile bool done = false;
    g->escape = &escape;
    g->err = err;
    if (!setjmp(escape)) {
        work(g, context);
        done = true;
    }
    g->escape = outer_escape;
    g->err = outer_err;
    g->block = block;
    g->pass = pass;
    return done;
}

void graph_raise(Graph *g) { longjmp(*g->escape, 1); }

void graph_fail(Graph *g, const char *format, ...) {
    char message[sizeof g->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set(g->err, "%s", message);
    graph_raise(g);
}

Value *graph_input(Graph *g, const char *name, DType type, Shape shape) {
    Value *input = graph_add(g, &(Value){.op = OP_INPUT, .type = type, .shape = shape});
    LIST_PUSH(&g->arena, g->top->parameters, input);
    LIST_PUSH(&g->arena, g->input_names, arena_printf(&g->arena, "%s", name));
    return input;
}

void graph_output(Graph *g, const char *name, Value *value) {
    LIST_PUSH(&g->arena, g->top->results, value);
    LIST_PUSH(&g->arena, g->output_names, arena_printf(&g->arena, "%s", name));
}

int value_index_count(const Value *value) {
    return value->op == OP_INDEX ? 1 : value->index ? value->inputs[0]->shape.rank : 0;
}

static void check_heights(Graph *g, const Dim *dims, int count) {
    for (int i = 0; i < count; i++)
        if (dims[i] && dims[i]->height > MAX_DIM_HEIGHT)
            graph_fail(g, "the arithmetic on a size nests deeper than the limit of %d", MAX_DIM_HEIGHT);
}

void check_rank(Graph *g, int rank) {
    if (rank > MAX_RANK) graph_fail(g, "a tensor has %d axes, and the limit is %d", rank, MAX_RANK);
}

static void check_shape(Graph *g, const Shape *shape) {
    check_rank(g, shape->rank);
    check_heights(g, shape->dims, shape->rank);
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis]->high < 0) graph_fail(g, "the shape %s is negative", shape_text(g->dims, shape));
        count *= (double)MAX(shape->dims[axis]->low, 1);
    }
    if (count > MOST_ELEMENTS)
        graph_fail(g, "a tensor of shape %s is past the limit of 2^48 elements", shape_text(g->dims, shape));
}

static bool is_constant(const Value *value) {
    if (value->op == OP_INPUT || value->op == OP_COUNTERS || value->op == OP_RESULT || op_is_host_step(value->op) ||
        !shape_is_static(&value->shape))
        return false;
    for (int i = 0; i < value->input_count; i++)
        if (value->inputs[i] && !value->inputs[i]->constant) return false;
    for (int i = 0; i < value_index_count(value); i++)
        if (value->index[i] && dim_mentions_symbol(value->index[i], 0, INT_MAX)) return false;
    for (int i = 0; i < MAX_SPATIAL; i++)
        if (value->attributes.conv.before[i] && !dim_is_constant(value->attributes.conv.before[i])) return false;
    return true;
}

static size_t append(char *key, size_t length, const void *part, size_t bytes) {
    if (bytes) memcpy(key + length, part, bytes);
    return length + bytes;
}
#define APPEND(field) length = append(key, length, &(field), sizeof(field))

// Where the value's twin is kept. Fields go in one by one, as the padding between them holds anything.
static void **twin_slot(Graph *g, const Value *value, size_t small_bytes) {
    char *key = malloc(2 * sizeof *value + small_bytes + value->input_count * sizeof(Value *));
    if (!key) abort();
    const Attributes *attributes = &value->attributes;
    int header[] = {value->op,        value->type,           value->shape.rank,      attributes->scalar,
                    attributes->axis, (int)attributes->axes, attributes->descending, value->input_count};
    size_t length = 0;
    APPEND(header);
    length = append(key, length, value->shape.dims, value->shape.rank * sizeof(Dim));
    length = append(key, length, value->inputs, value->input_count * sizeof(Value *));
    length = append(key, length, value->index, value_index_count(value) * sizeof(Dim));
    if (value->op == OP_CONSTANT)
        length = small_bytes ? append(key, length, value->data, small_bytes)
                             : append(key, length, &value->data, sizeof(void *));
    if (value->op == OP_CONV) {
        APPEND(attributes->conv.groups);
        APPEND(attributes->conv.stride);
        APPEND(attributes->conv.dilation);
        APPEND(attributes->conv.spread);
        APPEND(attributes->conv.before);
        APPEND(attributes->conv.has_gaps);
    }
    if (value->op == OP_ATTENTION) {
        APPEND(attributes->attention.scale);
        APPEND(attributes->attention.fill);
        APPEND(attributes->attention.zero_empty_rows);
        APPEND(attributes->attention.cap);
        APPEND(attributes->attention.map_has_bias);
        APPEND(attributes->attention.is_quantized);
        APPEND(attributes->attention.roundings);
    }
    if (value->op == OP_SUPPRESS) {
        const Suppression *how = &attributes->suppression;
        int settings[] = {how->considered, how->background, how->across_classes, how->takes_least_score,
                          how->drops_most_overlap};
        APPEND(settings);
        APPEND(how->area_margin);
        APPEND(how->overlap_margin);
    }
    void **slot = map_slot(value->block ? &value->block->shared : &g->shared, key, length);
    free(key);
    return slot;
}

Value *graph_add(Graph *g, const Value *description) {
    enum { SMALL_CONSTANT = 256 };
    check_shape(g, &description->shape);
    check_heights(g, description->index, value_index_count(description));
    Value wanted = *description;
    wanted.constant = is_constant(&wanted);
    wanted.block = wanted.constant ? NULL : g->block;
    size_t bytes = wanted.op == OP_CONSTANT ? shape_count(g->dims, &wanted.shape)->value * dtype_bytes(wanted.type) : 0;
    size_t small_bytes = bytes <= SMALL_CONSTANT ? bytes : 0;
    bool unique = wanted.op == OP_INPUT || wanted.op == OP_PLUGIN || op_is_host_step(wanted.op);
    void **twin = unique ? NULL : twin_slot(g, &wanted, small_bytes);
    Value *value = twin ? *twin : NULL;
    if (!value) {
        value = arena_copy(&g->arena, &wanted, sizeof wanted);
        value->id = g->value_count++;
        value->origin = g->origin;
        value->inputs = arena_copy(&g->arena, wanted.inputs, wanted.input_count * sizeof(Value *));
        if (wanted.index) value->index = arena_copy(&g->arena, wanted.index, value_index_count(value) * sizeof(Dim));
        value->inverse = NULL;
        if (wanted.op != OP_CONSTANT)
            value->data = NULL;
        else if (bytes <= SMALL_CONSTANT)
            value->data = arena_copy(&g->arena, wanted.data, bytes);
        if (twin) *twin = value;
        if (op_is_host_step(value->op)) LIST_PUSH(&g->arena, g->block->steps, value);
    }
    if (wanted.inverse && !value->inverse)
        value->inverse = arena_copy(&g->arena, wanted.inverse, value->shape.rank * sizeof(Dim));
    return value;
}
