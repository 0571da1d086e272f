// Makes gathers read the narrowest tensor that there is, in as few kernels as may be.
#include "compile/rewrites/gathers.h"

#include "compile/analyses/dequantized.h"

enum {
    DEEPEST = 8,
    MOST_INNER_TAPS = 2, // a linear filter's: a cubic one is less work an axis at a time
    VECTOR = 16,         // channels
    FEWEST_TABLES = 3,
    MOST_JOINED_ELEMENTS = 1 << 26, // as a weight is whole in memory while the plan is written
};

// The element of a constant table that is one step along `axis` from its first. With an axis of -1, the first.
static int64_t early_entry(Graph *g, Value *table, int axis) {
    Dim at[MAX_RANK];
    double low = 0, high;
    for (int i = 0; i < table->shape.rank; i++) at[i] = dim(g, i == axis);
    fixed_range(g, view(g, table, (Shape){0}, at), &low, &high);
    return (int64_t)low;
}

// Exporters spell sliding windows as a gather by a table of evenly spaced positions.
Value *windows_as_view(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (x->op != OP_GATHER || is_fixed(x->inputs[0]) || !is_fixed(x->inputs[1])) return NULL;
    unsigned varying = varying_axes(x->inputs[1]);
    Value *table = compact(g, x->inputs[1], varying);
    Dim size = x->inputs[0]->shape.dims[x->attributes.axis];
    double low, high;
    if (__builtin_popcount(varying) < 2 || !table->constant || !fixed_range(g, table, &low, &high) || low < 0 ||
        high >= (double)size->low)
        return NULL;
    int64_t first = early_entry(g, table, -1);
    Dim position = dim(g, first);
    for (int axis = 0; axis < table->shape.rank; axis++)
        if (!dim_is(table->shape.dims[axis], 1))
            position = dim_add(position,
                               dim_muli(dim_axis(axis, table->shape.dims[axis]), early_entry(g, table, axis) - first));
    Value *misses = binary(g, SCALAR_SUB, cast(g, table, TYPE_I64), index_value(g, table->shape, position));
    if (!fixed_is_near(g, misses, 0, 0) || !dim_known_within(position, size)) return NULL;
    return gather(g, x->inputs[0], x->attributes.axis, index_value(g, x->shape, position), x->index);
}

// Whether a gather picks whole slices along its axis, by a constant table.
static bool picks_slices(const Value *x) {
    Dim axes[MAX_RANK];
    int axis = x->attributes.axis;
    if (x->op != OP_GATHER || x->inputs[0]->shape.rank != x->shape.rank) return false;
    shape_axes(&x->shape, axes);
    for (int i = 0; i < x->shape.rank; i++)
        if (i != axis && (x->index[i] != axes[i] || x->shape.dims[i] != x->inputs[0]->shape.dims[i])) return false;
    return is_fixed(x->inputs[1]) && varying_axes(x->inputs[1]) == 1U << axis;
}

// The same, along that axis, with no position outside it.
static bool picks_within(Graph *g, Value *x, int axis) {
    double low, high;
    return picks_slices(x) && x->attributes.axis == axis && fixed_range(g, x->inputs[1], &low, &high) && low >= 0 &&
           high < (double)x->inputs[0]->shape.dims[axis]->low;
}

// The gather, done on another tensor of its source's shape. Slices of a constant are a constant.
static Value *gather_like(Graph *g, Value *x, const Value *model) {
    int axis = model->attributes.axis;
    unsigned varying = varying_axes(x);
    if (!(varying >> axis & 1)) return view(g, x, model->shape, model->index);
    if (!is_fixed(x) || !picks_slices(model)) return gather(g, x, axis, model->inputs[1], model->index);
    Value *positions = compact(g, model->inputs[1], varying);
    Dim index[MAX_RANK];
    shape_axes(&positions->shape, index);
    return broadcast(g, gather(g, compact(g, x, varying), axis, positions, index), model->shape);
}

// A gather's source has to be stored, so it is the one from before a widening, or before a factor and a shift after
// that.
Value *gather_before_widening(Pass *pass, Value *x) {
    if (x->op != OP_GATHER || is_fixed(x->inputs[0])) return NULL;
    Graph *g = pass->g;
    Value *source = x->inputs[0], *wide = value_base(source), *operands[3];
    bool widens = is_float_cast(wide) && dtype_bytes(wide->type) > dtype_bytes(wide->inputs[0]->type);
    if (!widens && !is_reading_of_bytes(wide)) return NULL;
    for (int i = 0; i < wide->input_count; i++) {
        operands[i] = source == wide ? wide->inputs[i] : view_like(g, wide->inputs[i], source);
        if (is_fixed(operands[i]) && varying_axes(operands[i]) >> x->attributes.axis & 1 &&
            !picks_within(g, x, x->attributes.axis))
            return NULL;
    }
    for (int i = 0; i < wide->input_count; i++) {
        operands[i] = gather_like(g, operands[i], x);
        operands[i] = gather_before_widening(pass, operands[i]) ?: operands[i];
    }
    return pointwise(g, wide->attributes.scalar, wide->type, operands);
}

// An input is stored already. A gather that reads it once over, or less, saves the kernel that would store its cast.
Value *gather_before_cast(Pass *pass, Value *x) {
    if (x->op != OP_GATHER) return NULL;
    Graph *g = pass->g;
    Value *source = x->inputs[0], *made = value_base(source);
    if (!value_is(made, SCALAR_CAST) || value_base(made->inputs[0])->op != OP_INPUT ||
        dim_typical(value_count(g, x)) > dim_typical(value_count(g, made)))
        return NULL;
    return cast(g, gather_like(g, source == made ? made->inputs[0] : view_like(g, made->inputs[0], source), x),
                x->type);
}

// The outer gather of arithmetic on gathers along the axis before its own, as that arithmetic on gathers of pixels.
static Value *distribute(Graph *g, const Value *outer, Value *x, int *taps, int depth) {
    int across = outer->attributes.axis, down = across - 1;
    if (is_fixed(x)) return varying_axes(x) >> across & 1 ? NULL : gather_like(g, x, outer);
    if (picks_within(g, x, down) && ++*taps <= MOST_INNER_TAPS) {
        Shape pixels = x->inputs[0]->shape;
        Dim width = pixels.dims[across], index[MAX_RANK];
        pixels.dims[down] = dim_mul(pixels.dims[down], width);
        pixels.dims[across] = dim(g, 1);
        if (!dim_is_constant(pixels.dims[down]) || pixels.dims[down]->value > INT32_MAX) return NULL;
        Value *row = cast(g, gather_like(g, x->inputs[1], outer), TYPE_I32);
        Value *pixel = binary(g, SCALAR_ADD, binary(g, SCALAR_MUL, row, integer(g, TYPE_I32, width->value)),
                              cast(g, outer->inputs[1], TYPE_I32));
        shape_axes(&outer->shape, index);
        index[across] = dim(g, 0);
        return gather(g, reshape(g, x->inputs[0], pixels), down, pixel, index);
    }
    if (x->op != OP_POINTWISE || depth == DEEPEST) return NULL;
    Value *operands[3];
    for (int i = 0; i < x->input_count; i++)
        if (!(operands[i] = distribute(g, outer, x->inputs[i], taps, depth + 1))) return NULL;
    return pointwise(g, x->attributes.scalar, x->type, operands);
}

// A resize goes an axis at a time. On a GPU, reading each pixel's four neighbours costs less than storing the floats
// in between.
Value *gather_both_axes(Pass *pass, Value *x) {
    int axis = x->attributes.axis, last = x->shape.rank - 1, taps = 0;
    if (!pass->compiler->options->sm || x->op != OP_GATHER || axis < 1 || axis >= last) return NULL;
    if (!dim_known_multiple(x->shape.dims[last], VECTOR) || !picks_within(pass->g, x, axis)) return NULL;
    Value *joined = distribute(pass->g, x, x->inputs[0], &taps, 0);
    return taps ? joined : NULL;
}

// A part [rows, 1, width] or [rows, width] that is a table's rows, picked by one id each.
typedef struct Lookup {
    Value *table, *ids;
} Lookup;

static bool read_lookup(Graph *g, Value *part, Lookup *lookup) {
    Value *rows = value_base(part);
    if (rows->op != OP_GATHER || rows->attributes.axis != 0 || rows->shape.rank != 2 || !rows->inputs[0]->constant ||
        rows->inputs[0]->shape.rank != 2 || varying_axes(rows->inputs[1]) & 2 || reshape(g, rows, part->shape) != part)
        return false;
    *lookup = (Lookup){rows->inputs[0], compact(g, rows->inputs[1], 1)};
    return rows->shape.dims[0] == part->shape.dims[0] && rows->index[1] == dim_axis(1, lookup->table->shape.dims[1]);
}

// A recommender looks each of its features up in a table of its own. Where the ids are neighbouring columns of one
// tensor, those are one lookup in all the tables end to end. An id outside its own table still fails the run.
static Value *look_up_together(Graph *g, const Lookup *lookups, int count, Value *ids) {
    Values tables = {0};
    Dim total = dim(g, 0), width = lookups[0].table->shape.dims[1];
    Dim *starts = NEW_ARRAY(&g->arena, Dim, count), *sizes = NEW_ARRAY(&g->arena, Dim, count);
    for (int i = 0; i < count; i++) {
        int first = 0;
        while (lookups[first].table != lookups[i].table) first++;
        sizes[i] = lookups[i].table->shape.dims[0];
        starts[i] = first < i ? starts[first] : total;
        if (first < i) continue;
        LIST_PUSH(&g->arena, tables, lookups[i].table);
        total = dim_add(total, sizes[i]);
    }
    if (tables.count > 1 && total->value * width->value > MOST_JOINED_ELEMENTS) return NULL;
    Value *inside = binary(g, SCALAR_AND, binary(g, SCALAR_AT_MOST, integer(g, TYPE_I64, 0), ids),
                           binary(g, SCALAR_LESS, ids, dims_value(g, sizes, count)));
    Value *rows = where(g, inside, binary(g, SCALAR_ADD, ids, dims_value(g, starts, count)), integer(g, TYPE_I64, -1));
    Shape shape = SHAPE(ids->shape.dims[0], ids->shape.dims[1], width);
    Dim axes[3];
    shape_axes(&shape, axes);
    return gather(g, concat(g, tables.items, tables.count, 0), 0, view(g, rows, shape, axes),
                  (Dim[]){dim(g, 0), axes[2]});
}

// Columns that are evenly spaced in one tensor, as one view; else NULL.
static Value *columns_as_view(Graph *g, Value *const *parts, int count) {
    Shape shape = SHAPE(parts[0]->shape.dims[0], dim(g, count));
    Dim index[MAX_RANK];
    for (int i = 0; i < count; i++)
        if (parts[i]->op != OP_VIEW || parts[i]->inputs[0] != parts[0]->inputs[0]) return NULL;
    for (int axis = 0; axis < value_index_count(parts[0]); axis++) {
        Dim first = parts[0]->index[axis], step = dim_sub(parts[1]->index[axis], first);
        for (int i = 0; i < count; i++)
            if (parts[i]->index[axis] != dim_add(first, dim_muli(step, i))) return NULL;
        index[axis] = dim_add(first, dim_mul(step, dim_axis(1, shape.dims[1])));
    }
    return view(g, parts[0]->inputs[0], shape, index);
}

// Columns side by side, where that is the same arithmetic on constants and on one view; else NULL.
static Value *side_by_side(Graph *g, Value *const *parts, int count, int depth) {
    Value *whole = columns_as_view(g, parts, count), *model = value_base(parts[0]), *operands[3];
    if (whole) return whole;
    bool fixed = true;
    for (int i = 0; i < count; i++) fixed &= is_fixed(parts[i]) && !varying_axes(parts[i]);
    Value **inner = NEW_ARRAY(&g->arena, Value *, count);
    for (int i = 0; fixed && i < count; i++) inner[i] = compact(g, parts[i], 0);
    if (fixed) return broadcast(g, concat(g, inner, count, 1), SHAPE(parts[0]->shape.dims[0], dim(g, count)));
    if (model->op != OP_POINTWISE || depth == DEEPEST) return NULL;
    for (int k = 0; k < model->input_count; k++) {
        for (int i = 0; i < count; i++) {
            Value *own = value_base(parts[i]);
            if (!value_is(own, model->attributes.scalar) || own->inputs[k]->type != model->inputs[k]->type) return NULL;
            inner[i] = own == parts[i] ? own->inputs[k] : view_like(g, own->inputs[k], parts[i]);
        }
        if (!(operands[k] = side_by_side(g, inner, count, depth + 1))) return NULL;
    }
    return pointwise(g, model->attributes.scalar, model->type, operands);
}

Value *join_tables(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (x->op != OP_CONCAT || x->attributes.axis != 1 || x->input_count < FEWEST_TABLES) return NULL;
    Lookup *lookups = NEW_ARRAY(&g->arena, Lookup, x->input_count);
    Value **ids = NEW_ARRAY(&g->arena, Value *, x->input_count);
    Values parts = {0};
    for (int first = 0, count; first < x->input_count; first += count) {
        for (count = 0; first + count < x->input_count; count++) {
            Value *part = x->inputs[first + count];
            if (!shape_equal(&part->shape, &x->inputs[first]->shape) || !read_lookup(g, part, &lookups[count])) break;
            ids[count] = cast(g, lookups[count].ids, TYPE_I64);
        }
        Value *columns = count < FEWEST_TABLES ? NULL : side_by_side(g, ids, count, 0);
        Value *rows = columns ? look_up_together(g, lookups, count, columns) : NULL;
        Shape shape = x->inputs[first]->shape;
        shape.dims[1] = dim_muli(shape.dims[1], count);
        LIST_PUSH(&g->arena, parts, rows ? reshape(g, rows, shape) : x->inputs[first]);
        if (!rows) count = 1;
    }
    return parts.count < x->input_count ? concat(g, parts.items, parts.count, 1) : NULL;
}
