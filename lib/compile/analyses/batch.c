// Restates a graph's sizes and indices in terms of the rows of a batch.
#include "compile/analyses/batch_private.h"
#include "graph/dim_private.h"

// a / b where that leaves no remainder; else NULL.
static Dim exactly_over(Dim a, Dim b) {
    Dim quotient = dim_div(a, b);
    return dim_mul(quotient, b) == a ? quotient : NULL;
}

static bool is_free(const Batch *batch) { return !dim_is_constant(batch->rows[ANY_ROW]); }

// Takes the rows out first: dim_div does that only for a divisor of one term.
Dim batch_quotient(const Batch *batch, Dim a, Dim b) {
    Dim whole = dim_int(batch->pool, 0), rows = batch->rows[ANY_ROW];
    for (int axis = OUTER_AXIS; axis <= ROW_AXIS; axis++) {
        Dim stride = a->axes >> axis & 1 ? dim_stride(a, axis) : NULL, step = stride ? exactly_over(stride, b) : NULL;
        if (!step) continue;
        Dim zeroed[AXIS_LIMIT] = {0};
        zeroed[axis] = dim_int(batch->pool, 0);
        Dim rest = dim_substitute(a, zeroed);
        whole = dim_add(whole, dim_div(dim_sub(a, rest), b));
        a = rest;
    }
    Dim smaller = is_free(batch) && dim_mentions_symbol(b, 0, 1) ? exactly_over(b, rows) : NULL;
    Dim fewer = smaller ? exactly_over(a, rows) : NULL;
    return dim_add(whole, fewer ? dim_div(fewer, smaller) : dim_div(a, b));
}

// A comparison ends in min(1, max(0, difference)), and a factor of the number of rows leaves that as it is.
static Dim minimum(const Batch *batch, Dim a, Dim b) {
    if (dim_is(b, 1) && !dim_is(a, 1)) return minimum(batch, b, a);
    if (!is_free(batch) || !dim_is(a, 1) || !dim_mentions_symbol(b, 0, 1)) return dim_min(a, b);
    int zero = b->kind != DIM_MAX ? -1 : dim_is(b->operands[0], 0) ? 0 : dim_is(b->operands[1], 0) ? 1 : -1;
    if (zero < 0 && !dim_known_nonnegative(b)) return dim_min(a, b);
    Dim each = exactly_over(zero < 0 ? b : b->operands[1 - zero], batch->rows[ANY_ROW]);
    return dim_min(a, each ? dim_max(each, dim_int(batch->pool, 0)) : b);
}

static Dim restate(Batch *batch, RowCase which, Dim a) {
    Restated *known = &batch->restated[which][a->id];
    if (known->dim && (!a->axes || known->visit == batch->visit)) return known->dim;
    if (a->kind == DIM_AXIS) return batch->at[a->value];
    Dim image = a->kind == DIM_SUM || a->kind == DIM_CONSTANT ? dim_int(batch->pool, a->value) : NULL;
    for (int i = 0; i < a->count; i++) {
        Dim operand = restate(batch, which, a->operands[i]);
        image = !image               ? operand
                : a->kind == DIM_DIV ? batch_quotient(batch, image, operand)
                : a->kind == DIM_MIN ? minimum(batch, image, operand)
                                     : dim_fold(a, i, image, operand);
    }
    *known = (Restated){image, batch->visit};
    return image;
}

Dim batch_restate(Batch *batch, RowCase which, Dim a, const RowPoint *point) {
    batch->visit++;
    batch->at = point ? point->at[which] : NULL;
    return restate(batch, which, a);
}

static bool is_first_axis(const Graph *g, Dim size) {
    LIST_EACH (x, g->top->parameters)
        if ((*x)->shape.rank && (*x)->shape.dims[0] == size) return true;
    return false;
}

Batch *batch_of(Arena *arena, const Graph *g, bool all_first_axes) {
    const Shape *output = g->top->results.count ? &g->top->results.items[0]->shape : NULL;
    if (!output || !output->rank || dim_is(output->dims[0], 0)) return NULL;
    Dim size = output->dims[0];
    Batch *batch = NEW(arena, Batch);
    DimPool *pool = batch->pool = dim_pool_new(arena);
    bool varies = !dim_is_constant(size), *counts_rows = NEW_ARRAY(arena, bool, g->dims->symbols.count);
    int64_t most = INT32_MAX;
    for (int i = 0; varies && i < g->dims->symbols.count; i++) {
        const Symbol *symbol = &g->dims->symbols.items[i];
        counts_rows[i] = is_first_axis(g, symbol->dim) && (all_first_axes || dim_mentions_symbol(size, i, i + 1));
        if (counts_rows[i]) most = MIN(most, symbol->high);
    }
    batch->rows[ANY_ROW] = varies ? dim_symbol(pool, "rows", 2, 2, MAX(most, 3)) : dim_int(pool, size->value);
    batch->rows[FIRST_ROW] = varies ? dim_int(pool, 1) : batch->rows[ANY_ROW];
    batch->row[ANY_ROW] = dim_axis(ROW_AXIS, batch->rows[ANY_ROW]);
    batch->row[FIRST_ROW] = dim_int(pool, 0);
    for (RowCase which = 0; which < CASE_COUNT; which++)
        batch->restated[which] = NEW_ARRAY(arena, Restated, g->dims->nodes.count);
    for (int i = 0; i < g->dims->symbols.count; i++) {
        const Symbol *symbol = &g->dims->symbols.items[i];
        Dim copy = dim_symbol(pool, symbol->name, symbol->low, symbol->typical, symbol->high);
        for (RowCase which = 0; which < CASE_COUNT; which++)
            batch->restated[which][symbol->dim->id].dim = counts_rows[i] ? batch->rows[which] : copy;
    }
    return batch;
}

int64_t batch_fixed_rows(const Batch *batch) {
    return dim_is_constant(batch->rows[ANY_ROW]) ? batch->rows[ANY_ROW]->value : 0;
}

RowLayout batch_first_axis(const Batch *batch) { return (RowLayout){0, dim_int(batch->pool, 1)}; }

bool batch_counts_rows(Batch *batch, Dim size) {
    return restate(batch, ANY_ROW, size) == batch->rows[ANY_ROW] &&
           restate(batch, FIRST_ROW, size) == batch->rows[FIRST_ROW];
}

bool batch_ignores(Batch *batch, Dim size) { return restate(batch, ANY_ROW, size) == restate(batch, FIRST_ROW, size); }

Dim batch_outer_count(Batch *batch, Dim size, Dim inner) {
    Dim outer = exactly_over(restate(batch, FIRST_ROW, size), dim_mul(batch->rows[FIRST_ROW], inner));
    return outer && dim_mul(outer, dim_mul(batch->rows[ANY_ROW], inner)) == restate(batch, ANY_ROW, size) ? outer
                                                                                                          : NULL;
}

bool batch_fits(Batch *batch, const Shape *shape, RowLayout layout) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (axis != layout.axis && !batch_ignores(batch, shape->dims[axis])) return false;
    return layout.axis == SHARED || batch_outer_count(batch, shape->dims[layout.axis], layout.inner);
}

// With no symbol for the rows, the two pools number their symbols alike.
Dim batch_size_in(DimPool *pool, Dim size) {
    if (size->kind == DIM_SYMBOL) return pool->symbols.items[size->value].dim;
    Dim copy = size->kind == DIM_SUM || size->kind == DIM_CONSTANT ? dim_int(pool, size->value) : NULL;
    for (int i = 0; i < size->count; i++) {
        Dim operand = batch_size_in(pool, size->operands[i]);
        copy = copy ? dim_fold(size, i, copy, operand) : operand;
    }
    return copy;
}
