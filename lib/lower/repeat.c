// Builds loops, finding by trial which sizes change from pass to pass.
#include "lower/repeat.h"

#include <limits.h>

typedef struct Repetition {
    Dim trips;
    Values initial;
    void (*build)(Graph *g, Iteration *iteration);
    void *context;
    int carried;        // the caller's; the rest of `initial` are stacks whose elements' sizes the body decides
    unsigned *changing; // for each of the caller's carried values, the axes that change
} Repetition;

Values values_of(Graph *g, Value *const *values, int count) {
    Values list = {0};
    for (int i = 0; i < count; i++) LIST_PUSH(&g->arena, list, values[i]);
    return list;
}

Value *empty_stack(Graph *g, DType type, int element_rank) {
    Shape shape = {0};
    for (int k = 0; k <= element_rank; k++) push_size(g, &shape, dim(g, 0));
    return filled(g, type, shape, 0);
}

Value *concat_padded(Graph *g, Values stacks) {
    Values padded = values_of(g, stacks.items, stacks.count);
    int rank = stacks.items[0]->shape.rank;
    LIST_EACH (x, stacks)
        if ((*x)->shape.rank != rank)
            graph_fail(g, "tensors of %d and of %d axes cannot be stacked", rank - 1, (*x)->shape.rank - 1);
    for (int k = 1; k < rank; k++) {
        Dim largest = dim(g, 0);
        LIST_EACH (x, stacks) largest = dim_max(largest, (*x)->shape.dims[k]);
        LIST_EACH (x, padded) *x = pad(g, *x, k, dim(g, 0), dim_sub(largest, (*x)->shape.dims[k]), like(g, *x, 0));
    }
    return concat(g, padded.items, padded.count, 0);
}

static Iteration build_pass(Graph *g, const Repetition *how, Dim number, Value *const *carried) {
    Iteration iteration = {how->context, number, values_of(g, carried, how->carried), .again = dim(g, 1)};
    LoopPass pass = {g->pass, number};
    g->pass = &pass;
    how->build(g, &iteration);
    g->pass = pass.outer;
    return iteration;
}

// Fails when whether to go on turns out to depend on data.
static bool unroll(Graph *g, const Repetition *how, Values *results) {
    Iteration passes[MAX_UNROLLED];
    int count = 0;
    do {
        passes[count] = build_pass(g, how, dim(g, count), count ? passes[count - 1].carried.items : how->initial.items);
        if (!dim_is_constant(passes[count].again)) return false;
    } while (passes[count++].again->value && count < how->trips->value);
    *results = passes[count - 1].carried;
    for (int i = 0; i < passes[0].stacked.count; i++) {
        Values parts = {0};
        for (int p = 0; p < count; p++) LIST_PUSH(&g->arena, parts, insert_axis(g, passes[p].stacked.items[i], 0));
        LIST_PUSH(&g->arena, *results, concat_padded(g, parts));
    }
    return true;
}

static Block *open_body(Graph *g, const Repetition *how) {
    Block *body = block_open(g);
    for (int i = 0; i < how->initial.count; i++) {
        Shape shape = how->initial.items[i]->shape;
        for (int k = 0; k < shape.rank; k++)
            if (i >= how->carried || how->changing[i] >> k & 1)
                shape.dims[k] = dim_symbol(g->dims, arena_printf(&g->arena, "loop%d", g->dims->symbols.count), 0,
                                           MAX(dim_typical(shape.dims[k]), 1), INT32_MAX);
        block_parameter(g, how->initial.items[i]->type, shape);
    }
    return body;
}

bool sized_in_body(const Value *x, Dim counter) {
    for (int k = 0; k < x->shape.rank; k++)
        if (dim_mentions_symbol(x->shape.dims[k], (int)counter->value, INT_MAX)) return true;
    return false;
}

// Notes what a trial pass shows to change. True when that is news, and the body must be built again.
static bool learn(Graph *g, Repetition *how, const Iteration *iteration) {
    bool news = false, ragged = false;
    for (int i = 0; i < how->carried; i++) {
        const Shape *first = &how->initial.items[i]->shape, *next = &iteration->carried.items[i]->shape;
        for (int k = 0; k < MIN(first->rank, next->rank); k++) {
            if (first->dims[k] == next->dims[k] || how->changing[i] >> k & 1) continue;
            how->changing[i] |= 1U << k;
            news = true;
        }
    }
    LIST_EACH (x, iteration->stacked) ragged |= sized_in_body(*x, iteration->number);
    if (!ragged || how->initial.count > how->carried) return news;
    LIST_EACH (x, iteration->stacked) LIST_PUSH(&g->arena, how->initial, empty_stack(g, (*x)->type, (*x)->shape.rank));
    return true;
}

static Values close_loop(Graph *g, const Repetition *how, Block *body, const Iteration *iteration) {
    Values results = iteration->carried;
    for (int i = 0; i < iteration->stacked.count; i++) {
        Value *x = iteration->stacked.items[i];
        if (how->initial.count > how->carried)
            x = concat_padded(g, VALUES(g, body->parameters.items[how->carried + i], insert_axis(g, x, 0)));
        LIST_PUSH(&g->arena, results, x);
    }
    block_close(g, body, results.items, results.count);
    Value *control = loop(g, iteration->number, how->trips, iteration->again, body, how->initial.items);
    for (int i = 0; i < results.count; i++) results.items[i] = result(g, control, i);
    return results;
}

Dim new_counter(Graph *g, Dim trips) {
    const char *name = arena_printf(&g->arena, "pass%d", g->dims->symbols.count);
    return dim_symbol(g->dims, name, 0, 0, MAX(MIN(trips->high, SIZE_LIMIT), 1));
}

Values repeat_rolled(Graph *g, Dim trips, Values initial, void (*build)(Graph *g, Iteration *iteration),
                     void *context) {
    Repetition how = {trips,         values_of(g, initial.items, initial.count),       build, context,
                      initial.count, NEW_ARRAY(&g->arena, unsigned, initial.count + 1)};
    for (;;) {
        Dim counter = new_counter(g, trips);
        Block *body = open_body(g, &how);
        Iteration iteration = build_pass(g, &how, counter, body->parameters.items);
        if (!learn(g, &how, &iteration)) return close_loop(g, &how, body, &iteration);
        block_close(g, body, NULL, 0);
    }
}

Values repeat(Graph *g, Dim trips, Values initial, void (*build)(Graph *g, Iteration *iteration), void *context) {
    Repetition how = {trips, initial, build, context, .carried = initial.count};
    Values results;
    if (dim_is_constant(trips) && trips->value >= 1 && trips->value <= MAX_UNROLLED && unroll(g, &how, &results))
        return results;
    return repeat_rolled(g, trips, initial, build, context);
}
