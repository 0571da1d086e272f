// Restates a graph's sizes and indices for any row of a batch of several, and for the first row of the smallest batch.
// What comes out the same in both depends on neither the row nor the number of rows.
#include "compile/analyses/batch.h"

typedef enum Case { ANY_ROW, FIRST_ROW, CASE_COUNT } Case;

// The parts of a position along the axis that holds the rows, numbered after a tensor's own axes.
enum { OUTER_AXIS = MAX_RANK, ROW_AXIS, PLACE_AXIS };

typedef struct Image {
    Dim dim;
    int point; // the one that it holds at, if it depends on axes
} Image;

struct Batch {
    DimPool *pool;
    Dim rows[CASE_COUNT], row[CASE_COUNT];
    Image *images[CASE_COUNT]; // of the graph's nodes, by id
    int point;                 // counts the calls of choose_point
    int axis;                  // that holds the rows at this point
    Dim position[CASE_COUNT];  // along it
};

// Takes the whole rows out of a quotient first: dim_div does that only for a divisor of one term.
static Dim quotient(Dim a, Dim b, const Batch *batch) {
    Dim whole = dim_int(batch->pool, 0);
    for (int i = 0; a->kind == DIM_SUM && i < 2; i++) {
        int axis = i ? ROW_AXIS : OUTER_AXIS;
        Dim stride = a->axes >> axis & 1 ? dim_stride(a, axis) : NULL, step = stride ? dim_div(stride, b) : NULL;
        if (!step || dim_mul(step, b) != stride) continue;
        Dim zeroed[PLACE_AXIS + 1] = {0};
        zeroed[axis] = dim_int(batch->pool, 0);
        Dim rest = dim_substitute(a, zeroed);
        whole = dim_add(whole, dim_div(dim_sub(a, rest), b));
        a = rest;
    }
    return dim_add(whole, dim_div(a, b));
}

static Dim restate(Batch *batch, Case which, Dim a);

static Dim restate_node(Batch *batch, Case which, Dim a) {
    if (a->kind == DIM_AXIS)
        return a->value == batch->axis ? batch->position[which]
                                       : dim_axis((int)a->value, restate(batch, which, a->extent));
    Dim image = a->kind == DIM_SUM || a->kind == DIM_CONSTANT ? dim_int(batch->pool, a->value) : NULL;
    for (int i = 0; i < a->count; i++) {
        Dim operand = restate(batch, which, a->operands[i]);
        switch (image ? a->kind : DIM_CONSTANT) {
        case DIM_SUM: image = dim_add(image, dim_muli(operand, a->coefficients[i])); break;
        case DIM_PRODUCT: image = dim_mul(image, operand); break;
        case DIM_DIV: image = quotient(image, operand, batch); break;
        case DIM_MIN: image = dim_min(image, operand); break;
        case DIM_MAX: image = dim_max(image, operand); break;
        default: image = operand;
        }
    }
    return image;
}

static Dim restate(Batch *batch, Case which, Dim a) {
    Image *image = &batch->images[which][a->id];
    if (!image->dim || (a->axes && image->point != batch->point))
        *image = (Image){restate_node(batch, which, a), batch->point};
    return image->dim;
}

// The expression in the batch's pool, or NULL if it tells rows or their numbers apart.
static Dim steady(Batch *batch, Dim a) {
    Dim any = restate(batch, ANY_ROW, a);
    return any == restate(batch, FIRST_ROW, a) ? any : NULL;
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
    bool is_free = !dim_is_constant(size), *counts_rows = NEW_ARRAY(arena, bool, g->dims->symbols.count);
    int64_t most = INT32_MAX;
    for (int i = 0; is_free && i < g->dims->symbols.count; i++) {
        const Symbol *symbol = &g->dims->symbols.items[i];
        counts_rows[i] = is_first_axis(g, symbol->dim) && (all_first_axes || dim_mentions_symbol(size, i, i + 1));
        if (counts_rows[i]) most = MIN(most, symbol->high);
    }
    batch->rows[ANY_ROW] = is_free ? dim_symbol(pool, "rows", 2, 2, MAX(most, 3)) : dim_int(pool, size->value);
    batch->rows[FIRST_ROW] = is_free ? dim_int(pool, 1) : batch->rows[ANY_ROW];
    batch->row[ANY_ROW] = dim_axis(ROW_AXIS, batch->rows[ANY_ROW]);
    batch->row[FIRST_ROW] = dim_int(pool, 0);
    for (Case which = 0; which < CASE_COUNT; which++)
        batch->images[which] = NEW_ARRAY(arena, Image, g->dims->nodes.count);
    for (int i = 0; i < g->dims->symbols.count; i++) {
        const Symbol *symbol = &g->dims->symbols.items[i];
        Dim copy = dim_symbol(pool, symbol->name, symbol->low, symbol->typical, symbol->high);
        for (Case which = 0; which < CASE_COUNT; which++)
            batch->images[which][symbol->dim->id].dim = counts_rows[i] ? batch->rows[which] : copy;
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

bool batch_ignores(Batch *batch, Dim size) { return steady(batch, size); }

// How many times an axis of this size goes through all rows; NULL unless that is a whole and steady number.
static Dim outer_count(Batch *batch, Dim size, Dim inner) {
    Dim outer = dim_div(restate(batch, FIRST_ROW, size), dim_mul(batch->rows[FIRST_ROW], inner));
    for (Case which = 0; which < CASE_COUNT; which++)
        if (dim_mul(outer, dim_mul(batch->rows[which], inner)) != restate(batch, which, size)) return NULL;
    return outer;
}

bool batch_fits(Batch *batch, const Shape *shape, RowLayout layout) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (!(axis == layout.axis ? outer_count(batch, shape->dims[axis], layout.inner)
                                  : steady(batch, shape->dims[axis])))
            return false;
    return true;
}

static Dim position_of(const Batch *batch, Case which, Dim outer, Dim inner, Dim place) {
    return dim_add(dim_mul(dim_add(dim_mul(outer, batch->rows[which]), batch->row[which]), inner), place);
}

// From here on, indices are restated at an element of a value of this shape and layout.
static void choose_point(Batch *batch, const Shape *shape, RowLayout layout) {
    batch->point++;
    batch->axis = layout.axis;
    if (layout.axis == SHARED) return;
    Dim outer = dim_axis(OUTER_AXIS, outer_count(batch, shape->dims[layout.axis], layout.inner));
    for (Case which = 0; which < CASE_COUNT; which++)
        batch->position[which] = position_of(batch, which, outer, layout.inner, dim_axis(PLACE_AXIS, layout.inner));
}

bool batch_index_repeats(Batch *batch, const Value *x, RowLayout layout) {
    choose_point(batch, &x->shape, layout);
    return steady(batch, x->index[0]);
}

// The `inner` of a layout in which the position stays within its own row; or NULL.
static Dim inner_of(Batch *batch, Dim any, Dim first) {
    Dim inner = dim_stride(any, ROW_AXIS);
    if (!inner || dim_is(inner, 0) || dim_mentions_symbol(inner, 0, !batch_fixed_rows(batch))) return NULL;
    Dim span = dim_mul(batch->rows[FIRST_ROW], inner), outer = quotient(first, span, batch);
    Dim place = dim_sub(first, dim_mul(outer, span));
    bool is_inside = span == inner ? dim_known_nonnegative(inner) : dim_known_within(place, inner);
    return is_inside && any == position_of(batch, ANY_ROW, outer, inner, place) ? inner : NULL;
}

bool batch_follow(Batch *batch, const Value *x, RowLayout layout, RowLayout *inner) {
    choose_point(batch, &x->shape, layout);
    *inner = (RowLayout){.axis = SHARED};
    for (int axis = 0; axis < value_index_count(x); axis++) {
        Dim index = x->index[axis];
        if (steady(batch, index)) continue;
        if (inner->axis != SHARED) return false;
        *inner = (RowLayout){axis, inner_of(batch, restate(batch, ANY_ROW, index), restate(batch, FIRST_ROW, index))};
        if (!inner->inner) return false;
    }
    return true;
}
