// Changes a fixed batch. The proof of independence says where each value holds its rows, and that every row is computed
// as the first is. So the new graph does the first row's work on each row.
//
// A value that depends on the rows has a twin of shape [rows, one row's shape..]. Views join, so where that shape
// starts with a 1, which is dropped for each operation, the result is the graph that an export with a free batch would
// give.
#include "compile/rewrites/rebatch.h"
#include "compile/analyses/rows.h"
#include "compile/pass.h"

typedef struct Rebatch {
    Graph *g;
    Dim rows;
    RowMap map;
    bool *reads_rows; // by id
    bool changed;
    Value **twins; // by id
} Rebatch;

static void mark(Rebatch *r, const Value *x, bool reads_rows) {
    r->changed |= reads_rows && !r->reads_rows[x->id];
    r->reads_rows[x->id] |= reads_rows;
}

// A view that only an inner block reads is not among any block's values.
static bool reads_rows(const Rebatch *r, const Value *x) { return x && r->reads_rows[value_base((Value *)x)->id]; }

static bool result_reads_rows(const Rebatch *r, const Value *step, int number) {
    Block *const *blocks = step->control->blocks;
    bool is_carried = number < blocks[0]->parameters.count;
    return reads_rows(r, blocks[0]->results.items[number]) || (is_carried && reads_rows(r, step->inputs[number])) ||
           (blocks[1] && reads_rows(r, blocks[1]->results.items[number]));
}

static void spread_mark(Value *x, void *context) {
    Rebatch *r = context;
    if (x->op == OP_RESULT) mark(r, x, result_reads_rows(r, x->inputs[0], x->attributes.axis));
    for (int i = 0; x->op == OP_LOOP && i < x->control->blocks[0]->parameters.count; i++)
        mark(r, x->control->blocks[0]->parameters.items[i], result_reads_rows(r, x, i));
    for (int i = 0; x->op != OP_RESULT && i < x->input_count; i++) mark(r, x, reads_rows(r, x->inputs[i]));
}

// A batch of one has nothing to take apart, which the layout SHARED stands for here.
static RowLayout layout_of(const Rebatch *r, const Value *x) { return row_map_find(&r->map, NULL, x); }

// What reads the rows, and has no place in the proof, reaches no output.
static bool moves(const Rebatch *r, const Value *x) {
    return reads_rows(r, x) && (r->map.rows == 1 || layout_of(r, x).axis != SHARED);
}

static Shape one_row(const Rebatch *r, Shape shape, RowLayout layout) {
    if (layout.axis != SHARED) shape.dims[layout.axis] = dim_divi(shape.dims[layout.axis], r->map.rows);
    return shape;
}

static Shape with_rows(const Rebatch *r, Shape row) {
    check_rank(r->g, row.rank + 1);
    Shape shape = {row.rank + 1, {r->rows}};
    for (int axis = 0; axis < row.rank; axis++) shape.dims[axis + 1] = row.dims[axis];
    return shape;
}

// The place in the former value of each element of its first row, over axes that are numbered from `first`.
static void first_row_places(const Rebatch *r, const Shape *former, RowLayout layout, int first, Dim *places) {
    Shape row = one_row(r, *former, layout);
    for (int axis = 0; axis < row.rank; axis++) places[axis] = dim_axis(first + axis, row.dims[axis]);
    if (layout.axis == SHARED || row.dims[layout.axis] == layout.inner) return;
    Dim place = places[layout.axis];
    places[layout.axis] =
        dim_add(place, dim_muli(dim_mul(dim_div(place, layout.inner), layout.inner), r->map.rows - 1));
}

// Restates an index from one former value into another, as one from the first's twin into the second's.
static void twin_index(const Rebatch *r, const Dim *index, const Shape *from, RowLayout from_layout, const Shape *into,
                       RowLayout into_layout, Dim *twin) {
    Dim places[MAX_RANK];
    first_row_places(r, from, from_layout, 1, places);
    twin[0] = dim_axis(0, r->rows);
    for (int axis = 0; axis < into->rank; axis++) {
        Dim place = dim_substitute(index[axis], places), inner = into_layout.inner;
        if (axis == into_layout.axis && one_row(r, *into, into_layout).dims[axis] != inner)
            place =
                dim_sub(place, dim_muli(dim_mul(dim_div(place, dim_muli(inner, r->map.rows)), inner), r->map.rows - 1));
        twin[axis + 1] = place;
    }
}

static Value *twin_of(Rebatch *r, const Value *x);

static Value *twin_view(Rebatch *r, const Value *x) {
    const Value *source = x->inputs[0];
    if (!moves(r, x)) return view_like(r->g, twin_of(r, source), x);
    RowLayout own = layout_of(r, x), read = layout_of(r, source);
    Dim index[MAX_RANK], inverse[MAX_RANK];
    Value model = {
        .shape = with_rows(r, one_row(r, x->shape, own)), .index = index, .inverse = x->inverse ? inverse : NULL};
    twin_index(r, x->index, &x->shape, own, &source->shape, read, index);
    if (x->inverse) twin_index(r, x->inverse, &source->shape, read, &x->shape, own, inverse);
    return view_like(r->g, twin_of(r, source), &model);
}

static Value *zeros_like(Rebatch *r, const Value *x) { return broadcast(r->g, real(r->g, x->type, 0), x->shape); }

static Value *twin_of(Rebatch *r, const Value *x) {
    if (!x || x->constant) return (Value *)x;
    if (reads_rows(r, x) && !moves(r, x)) return zeros_like(r, x);
    if (x->op == OP_INDEX) return index_value(r->g, x->shape, x->index[0]);
    return x->op == OP_VIEW ? twin_view(r, x) : r->twins[x->id];
}

// Of a value that does not move, and so is the same in every row.
static Value *first_row(Rebatch *r, const Value *x, RowLayout layout) {
    Dim places[MAX_RANK];
    first_row_places(r, &x->shape, layout, 0, places);
    return view(r->g, twin_of(r, x), one_row(r, x->shape, layout), places);
}

static Value *stacked(Rebatch *r, const Value *x, RowLayout layout) {
    if (moves(r, x)) return twin_of(r, x);
    Value *row = first_row(r, x, layout);
    return broadcast(r->g, row, with_rows(r, row->shape));
}

// [rows, a, b..] as [rows * a, b..].
static Shape merged(Shape shape) {
    shape.dims[0] = dim_mul(shape.dims[0], shape.dims[1]);
    for (int axis = 1; axis < shape.rank - 1; axis++) shape.dims[axis] = shape.dims[axis + 1];
    shape.dims[--shape.rank] = NULL;
    return shape;
}

static Value *twin_gather(Rebatch *r, const Value *x, Value *positions) {
    const Value *source = x->inputs[0];
    RowLayout read = row_map_find(&r->map, x, source);
    Dim index[MAX_RANK];
    int axis = x->attributes.axis;
    if (read.axis == axis && one_row(r, source->shape, read).dims[axis] != read.inner)
        graph_fail(r->g, "node \"%s\": it gathers along an axis in which the rows alternate", x->origin);
    twin_index(r, x->index, &x->shape, layout_of(r, x), &source->shape, read, index);
    if (moves(r, source)) return gather(r->g, twin_of(r, source), axis + 1, positions, index);
    return gather(r->g, first_row(r, source, read), axis, positions, index + 1);
}

// The operand that all rows share, if the primitive has one; else -1.
static int shared_operand(const Value *x) { return x->op == OP_CONV ? 1 : x->op == OP_SUPPRESS ? 2 : -1; }

static Value *twin_operation(Rebatch *r, const Value *x) {
    Graph *g = r->g;
    Shape shape = with_rows(r, one_row(r, x->shape, layout_of(r, x)));
    if (x->op == OP_GATHER) return twin_gather(r, x, stacked(r, x->inputs[1], layout_of(r, x)));
    bool is_matrix = x->op == OP_MATMUL && x->shape.rank == 2, keeps_rank = op_is_anchor(x->op) && x->op != OP_MATMUL;
    bool uses_first_axis =
        (x->op == OP_REDUCE && x->attributes.axes & 1) || (x->op == OP_CONCAT && !x->attributes.axis);
    bool merges = keeps_rank || (x->shape.rank && dim_is(shape.dims[1], 1) && !uses_first_axis && !is_matrix);
    Value copy = *x, **inputs = copy.inputs = NEW_ARRAY(&g->arena, Value *, x->input_count);
    for (int i = 0; i < x->input_count; i++) {
        const Value *operand = x->inputs[i];
        if (!operand) continue;
        if (x->op == OP_HISTOGRAM || (i == shared_operand(x) && moves(r, operand)))
            graph_fail(g, "node \"%s\": it cannot take several rows at once", x->origin);
        RowLayout layout = row_map_find(&r->map, x, operand);
        bool is_shared = i == shared_operand(x) || (is_matrix && !moves(r, operand));
        inputs[i] = is_shared ? first_row(r, operand, layout) : stacked(r, operand, layout);
        if (merges && !is_shared) inputs[i] = reshape(g, inputs[i], merged(inputs[i]->shape));
    }
    copy.shape = merges ? merged(shape) : shape;
    Attributes *how = &copy.attributes;
    Value *twin = x->op == OP_POINTWISE ? pointwise(g, how->scalar, x->type, inputs)
                  : x->op == OP_CONCAT  ? concat(g, inputs, x->input_count, how->axis + !merges)
                  : x->op == OP_REDUCE  ? reduce(g, how->scalar, inputs[0], how->axes << !merges)
                  : x->op == OP_MATMUL  ? matmul(g, inputs[0], inputs[1])
                                        : graph_add(g, &copy);
    return reshape(g, twin, shape);
}

static void rebuild_values(Rebatch *r, const Block *block);

// The value whose layout a result of an IF or LOOP has, in one pass; NULL when that result does not move.
static const Value *moving_part(const Rebatch *r, const Value *step, int number) {
    Block *const *blocks = step->control->blocks;
    bool is_carried = number < blocks[0]->parameters.count;
    const Value *part = (is_carried ? blocks[0]->parameters : blocks[0]->results).items[number];
    if (!moves(r, part) && blocks[1]) part = blocks[1]->results.items[number];
    return moves(r, part) ? part : NULL;
}

static Value *passed(Rebatch *r, const Value *x, const Value *moving) {
    return moving ? stacked(r, x, layout_of(r, moving)) : moves(r, x) ? zeros_like(r, x) : twin_of(r, x);
}

static Block *twin_block(Rebatch *r, const Value *step, const Block *former) {
    Graph *g = r->g;
    Block *block = block_open(g);
    block->first_symbol = former->first_symbol;
    LIST_EACH (x, former->parameters) {
        Shape shape = moves(r, *x) ? with_rows(r, one_row(r, (*x)->shape, layout_of(r, *x))) : (*x)->shape;
        r->twins[(*x)->id] = block_parameter(g, (*x)->type, shape);
    }
    rebuild_values(r, former);
    Value **results = NEW_ARRAY(&g->arena, Value *, former->results.count);
    for (int i = 0; i < former->results.count; i++)
        results[i] = passed(r, former->results.items[i], moving_part(r, step, i));
    block_close(g, block, results, former->results.count);
    return block;
}

static bool is_stacked_result(const Value *step, int number) {
    return step->op == OP_LOOP && number >= step->control->blocks[0]->parameters.count;
}

static Value *twin_control(Rebatch *r, const Value *step) {
    Graph *g = r->g;
    Control control = *step->control;
    int count = control.blocks[0]->results.count, carried = control.blocks[0]->parameters.count;
    Value **initial = NEW_ARRAY(&g->arena, Value *, count);
    control.result_shapes = arena_copy(&g->arena, control.result_shapes, count * sizeof(Shape));
    for (int i = 0; i < count; i++) {
        const Value *moving = moving_part(r, step, i);
        if (i < carried) initial[i] = passed(r, step->inputs[i], moving);
        if (!moving) continue;
        Shape *shape = &control.result_shapes[i];
        RowLayout layout = layout_of(r, moving);
        layout.axis += is_stacked_result(step, i) && layout.axis != SHARED;
        *shape = with_rows(r, one_row(r, *shape, layout));
        if (!is_stacked_result(step, i)) continue;
        shape->dims[0] = shape->dims[1]; // the passes come before the rows
        shape->dims[1] = r->rows;
    }
    for (int i = 0; i < 2 && control.blocks[i]; i++) control.blocks[i] = twin_block(r, step, control.blocks[i]);
    return control_add(g, step->op, &control, initial);
}

static Value *rebuild(Rebatch *r, const Value *x) {
    Graph *g = r->g;
    if (x->op == OP_IF || x->op == OP_LOOP) return twin_control(r, x);
    if (x->op == OP_RESULT) {
        Value *twin = result(g, r->twins[x->inputs[0]->id], x->attributes.axis);
        return moves(r, x) && is_stacked_result(x->inputs[0], x->attributes.axis) ? move_axis(g, twin, 1, 0) : twin;
    }
    if (x->op == OP_COUNTERS)
        graph_fail(g, "node \"%s\": it draws random numbers, which the rows would share", x->origin);
    if (x->op == OP_READ && reads_rows(r, x))
        graph_fail(g, "node \"%s\": a size or a branch depends on the data, which may differ from row to row",
                   x->origin);
    if (x->op == OP_VIEW || x->op == OP_INDEX || (reads_rows(r, x) && !moves(r, x))) return twin_of(r, x);
    if (moves(r, x)) return twin_operation(r, x);
    Value copy = *x;
    copy.inputs = NEW_ARRAY(&g->arena, Value *, x->input_count);
    for (int i = 0; i < x->input_count; i++) copy.inputs[i] = twin_of(r, x->inputs[i]);
    return graph_add(g, &copy);
}

static void rebuild_values(Rebatch *r, const Block *block) {
    Values values = block_values(block, &r->g->arena);
    LIST_EACH (x, values) {
        r->g->origin = (*x)->origin;
        if ((*x)->op != OP_INPUT) r->twins[(*x)->id] = rebuild(r, *x);
    }
}

Value **rebatch(Graph *g, Dim rows, const bool *kept) {
    Rows proof = find_rows(g);
    if (!proof.independent)
        graph_fail(g, "its rows are not proved independent%s",
                   proof.obstacle ? arena_printf(&g->arena, ", at node \"%s\"", proof.obstacle) : "");
    Rebatch r = {g, rows, map_rows(g), NEW_ARRAY(&g->arena, bool, g->value_count),
                 .twins = NEW_ARRAY(&g->arena, Value *, g->value_count)};
    if (!r.map.rows) graph_fail(g, "its outputs' first axis is not that batch");
    const Block *former = g->top;
    g->block = NULL;
    g->top = block_open(g);
    g->top->first_symbol = former->first_symbol;
    for (int i = 0; i < former->parameters.count; i++) {
        const Value *x = former->parameters.items[i];
        bool changes = proof.by_rows[i] && !(kept[i] && r.map.rows == 1);
        Shape shape = x->shape, row = x->shape;
        row.dims[0] = dim(g, 1);
        if (changes) shape.dims[0] = rows;
        Value *input = block_parameter(g, x->type, shape);
        r.twins[x->id] = changes ? reshape(g, input, with_rows(&r, row)) : input;
        mark(&r, x, changes);
    }
    while (r.changed) {
        r.changed = false;
        visit_values(g, former, spread_mark, &r);
    }
    rebuild_values(&r, former);
    g->origin = NULL;
    LIST_EACH (output, former->results) {
        Value *twin = stacked(&r, *output, r.map.rows == 1 ? (RowLayout){.axis = SHARED} : (RowLayout){0, dim(g, 1)});
        LIST_PUSH(&g->arena, g->top->results, reshape(g, twin, merged(twin->shape)));
    }
    graph_verify(g);
    return r.twins;
}
