// Restates a product whose result is only read in slices of its columns.
//
// An epilogue does the same to every column, so what is done to one slice alone takes a kernel of its own. Two slices
// may be better made by two products, and a gate and its value by a matmul, whose epilogue can multiply them.
// Otherwise, spare columns let each slice start at a whole vector.
#include "compile/rewrites/thin.h"

#include <string.h>

enum {
    VECTOR = 16, // columns that make whole vectors in any type
    MOST_SLICES = 8,
    FEWEST_RESULTS = 1 << 15, // a smaller product may share one launch with all that reads it
    READ_BYTES_A_COLUMN = 4,  // of its input, that a product may read again for each column that it has
};
static const double MOST_GROWTH = 1.25; // of a product's columns, by spare ones

typedef struct ColumnSlice {
    int64_t first, count;
    int64_t place; // its first column in the product that makes it
    Map made;      // by id: each step of that product's epilogue
} ColumnSlice;

// What becomes of one product's columns.
typedef struct Cut {
    Value *product;
    ColumnSlice slices[MOST_SLICES]; // in order
    int count;
    bool is_read_otherwise;
    bool has_tables; // a constant of the epilogue varies by row and by column, and would be large with spare columns
    bool could_join; // a slice's reader could be in the epilogue of a product of that slice alone
    bool is_gated;   // its slices are multiplied together
    enum { KEPT, SPLIT, FLATTENED, SPACED } fate;
} Cut;

// What is known of a value of the graph before the pass.
typedef struct Descent {
    Cut *epilogue_of;  // it is that product, or arithmetic on it and on constants
    Cut *slice_of;     // it is a slice of such a value, or arithmetic on that and on constants
    int latest_anchor; // the id of the last that it depends on
} Descent;

static int64_t columns_of(const Value *x) { return x->shape.dims[x->shape.rank - 1]->value; }

static bool can_restate(const Value *x) {
    if (!op_is_product(x->op) || !x->inputs[1]->constant || dtype_bytes(x->inputs[1]->type) > 2) return false;
    return x->op == OP_MATMUL ? x->shape.rank == 2 : x->attributes.conv.groups == 1;
}

static Cut *epilogue_of(const Descent *descents, const Value *x) {
    Cut *cut = NULL;
    for (int i = 0; x->op == OP_POINTWISE && i < x->input_count; i++) {
        if (is_fixed(x->inputs[i])) continue;
        Cut *own = descents[x->inputs[i]->id].epilogue_of;
        if (!own || (cut && cut != own)) return NULL;
        cut = own;
    }
    return cut;
}

static Dim column_read(const Value *view) { return view->index[view->inputs[0]->shape.rank - 1]; }

// False unless the view is all of some columns, which are the same as another's or lie clear of them.
static bool note_slice(Graph *g, Cut *cut, const Value *x) {
    const Value *whole = x->inputs[0];
    Dim column = column_read(x);
    if (column->low < 0 || column->high >= columns_of(whole)) return false;
    ColumnSlice own = {column->low, column->high + 1 - column->low, .made.arena = &g->arena};
    if (dim_muli(value_count(g, x), columns_of(whole)) != dim_muli(value_count(g, whole), own.count)) return false;
    ColumnSlice *next = cut->slices, *end = cut->slices + cut->count;
    while (next < end && next->first + next->count <= own.first) next++;
    if (next < end && next->first <= column->high) return next->first == own.first && next->count == own.count;
    if (cut->count == MOST_SLICES) return false;
    memmove(next + 1, next, (end - next) * sizeof *next);
    *next = own;
    cut->count++;
    return true;
}

// A concatenation of two slices is whole again, and a sum has to wait for the later of its operands.
static bool could_join(const Descent *descents, const Value *reader, int operand) {
    const Descent *own = &descents[reader->inputs[operand]->id];
    if (reader->op != OP_CONCAT && (reader->op != OP_POINTWISE || free_operand(reader) >= 0)) return false;
    for (int i = 0; i < reader->input_count; i++) {
        const Descent *other = &descents[reader->inputs[i]->id];
        if (i == operand) continue;
        if (reader->op == OP_CONCAT ? other->slice_of == own->slice_of
                                    : other->latest_anchor >= own->slice_of->product->id)
            return false;
    }
    return true;
}

static void follow_columns(Graph *g, Descent *descents, Value *x) {
    Descent *own = &descents[x->id];
    own->epilogue_of = epilogue_of(descents, x);
    for (int i = 0; own->epilogue_of && i < x->input_count; i++)
        own->epilogue_of->has_tables |= is_fixed(x->inputs[i]) && __builtin_popcount(varying_axes(x->inputs[i])) > 1;
    own->latest_anchor = op_is_anchor(x->op) ? x->id : 0;
    for (int i = 0; i < x->input_count; i++) {
        if (!x->inputs[i]) continue;
        const Descent *input = &descents[x->inputs[i]->id];
        own->latest_anchor = MAX(own->latest_anchor, input->latest_anchor);
        if (input->epilogue_of && !own->epilogue_of) {
            bool is_slice = x->op == OP_VIEW && note_slice(g, input->epilogue_of, x);
            own->slice_of = is_slice ? input->epilogue_of : NULL;
            input->epilogue_of->is_read_otherwise |= !is_slice;
        } else if (input->slice_of && (free_operand(x) == i || x->inverse))
            own->slice_of = input->slice_of;
        else if (input->slice_of)
            input->slice_of->could_join |= could_join(descents, x, i);
    }
    Cut *gated = value_is(x, SCALAR_MUL) ? descents[x->inputs[0]->id].slice_of : NULL;
    if (gated) gated->is_gated |= descents[x->inputs[1]->id].slice_of == gated;
    if (!can_restate(x)) return;
    own->epilogue_of = NEW(&g->arena, Cut);
    own->epilogue_of->product = x;
}

static int64_t spaced_columns(const Cut *cut) {
    const ColumnSlice *last = &cut->slices[cut->count - 1];
    return last->place + ROUND_UP(last->count, VECTOR);
}

static void settle_fate(Graph *g, Cut *cut) {
    if (cut->is_read_otherwise || cut->count < 2 || dim_typical(value_count(g, cut->product)) < FEWEST_RESULTS) return;
    const Value *w = cut->product->inputs[1];
    int64_t columns = columns_of(cut->product), depth_bytes = value_count(g, w)->value / columns * dtype_bytes(w->type);
    if (cut->count == 2 && cut->could_join && !(cut->slices[0].count % VECTOR) && !(cut->slices[1].count % VECTOR) &&
        depth_bytes <= READ_BYTES_A_COLUMN * columns) {
        cut->fate = SPLIT;
        return;
    }
    if (cut->count == 2 && cut->is_gated && 2 * cut->slices[1].first == columns && !(cut->slices[1].first % VECTOR) &&
        !cut->has_tables && only_mixes_channels(cut->product)) {
        cut->slices[1].place = cut->slices[1].first;
        cut->slices[0].place = cut->slices[0].first;
        cut->fate = FLATTENED;
        return;
    }
    bool is_uneven = false;
    for (ColumnSlice *own = cut->slices + 1; own < cut->slices + cut->count; own++) {
        own->place = own[-1].place + ROUND_UP(own[-1].count, VECTOR);
        is_uneven |= own->first % VECTOR != 0;
    }
    if (is_uneven && !cut->has_tables && (double)spaced_columns(cut) <= MOST_GROWTH * (double)columns)
        cut->fate = SPACED;
}

// The columns along an axis of x, as the product that makes the slice has them. Spare ones repeat a neighbour.
static Value *columns_for(Graph *g, const Cut *cut, const ColumnSlice *wanted, Value *x, int axis) {
    if (cut->fate == SPLIT) return slice(g, x, axis, dim(g, wanted->first), dim(g, wanted->count), dim(g, 1));
    Shape shape = x->shape;
    Dim index[MAX_RANK], column = dim(g, 0);
    shape.dims[axis] = dim(g, spaced_columns(cut));
    shape_axes(&shape, index);
    for (const ColumnSlice *own = cut->slices; own < cut->slices + cut->count; own++) {
        Dim within = dim_min(dim_addi(index[axis], -own->place), dim(g, own->count - 1));
        column = dim_select(dim_less(index[axis], dim(g, own->place)), column, dim_addi(within, own->first));
    }
    index[axis] = dim_clamp(column, dim(g, 0), dim_addi(x->shape.dims[axis], -1));
    return view(g, x, shape, index);
}

static Value *as_rows(Graph *g, Value *x) {
    Shape outer = x->shape;
    outer.rank--;
    return reshape(g, x, SHAPE(shape_count(g->dims, &outer), x->shape.dims[outer.rank]));
}

// What stands for a step of the epilogue, of the graph before the pass, in the product that makes the slice.
static Value *remake(Pass *pass, const Cut *cut, ColumnSlice *wanted, Value *old) {
    Graph *g = pass->g;
    bool is_flat = cut->fate == FLATTENED;
    if (is_fixed(old)) return is_flat ? as_rows(g, old) : columns_for(g, cut, wanted, old, old->shape.rank - 1);
    Value *made = map_find(&wanted->made, &old->id, sizeof old->id), *operands[3];
    if (made) return made;
    if (old == cut->product) {
        Value *input = rewritten(pass, old->inputs[0]), *w = old->inputs[1];
        g->origin = old->origin;
        w = is_flat ? as_rows(g, w) : columns_for(g, cut, wanted, w, 0);
        made = w->shape.rank == 2 ? matmul(g, as_rows(g, input), w)
                                  : conv(g, input, w, &old->attributes.conv, old->shape.dims + 1);
    } else {
        for (int i = 0; i < old->input_count; i++) operands[i] = remake(pass, cut, wanted, old->inputs[i]);
        g->origin = old->origin;
        made = pointwise(g, old->attributes.scalar, old->type, operands);
    }
    return *map_slot(&wanted->made, &old->id, sizeof old->id) = made;
}

static Value *slice_of_remade(Pass *pass, Value *x) {
    const Descent *descents = pass->state;
    const Value *old = pass->old;
    Cut *cut = old->op == OP_VIEW ? descents[old->inputs[0]->id].epilogue_of : NULL;
    if (!cut || cut->fate == KEPT) return NULL;
    ColumnSlice *own = cut->slices;
    while (own->first != column_read(old)->low) own++;
    Dim index[MAX_RANK];
    index_into_base(old, index);
    index[old->inputs[0]->shape.rank - 1] = dim_addi(column_read(old), own->place - own->first);
    Value *whole = remake(pass, cut, own, old->inputs[0]);
    return view(pass->g, cut->fate == FLATTENED ? reshape(pass->g, whole, old->inputs[0]->shape) : whole, x->shape,
                index);
}

void restate_cut_products(Compiler *compiler) {
    Graph *g = compiler->g;
    if (!compiler->options->sm) return;
    Descent *descents = NEW_ARRAY(&g->arena, Descent, g->value_count);
    Values values = block_values(g->top, &g->arena);
    LIST_EACH (x, values) follow_columns(g, descents, *x);
    LIST_EACH (x, g->top->results)
        if (descents[(*x)->id].epilogue_of) descents[(*x)->id].epilogue_of->is_read_otherwise = true;
    bool has_work = false;
    LIST_EACH (x, values) {
        if (!can_restate(*x)) continue;
        settle_fate(g, descents[(*x)->id].epilogue_of);
        has_work |= descents[(*x)->id].epilogue_of->fate != KEPT;
    }
    if (has_work) rewrite(compiler, (const Rule[]){slice_of_remade}, 1, descents);
}
