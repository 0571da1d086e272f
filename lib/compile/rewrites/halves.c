// Splits a product whose columns are cut in two and go separate ways. An epilogue does the same to every column, so
// what is done to one side alone would take a kernel of its own, and a trip through memory.
#include "compile/pass.h"

enum { VECTOR = 16 };             // columns that make whole vectors in any type
enum { READ_BYTES_A_COLUMN = 4 }; // of its input, that a product may read again for each column that it has

// What becomes of one product's columns.
typedef struct Cut {
    Value *product;
    int64_t at;
    bool is_read_otherwise, pays;
    unsigned read_sides;
    Map sides[2]; // by id: each step of the epilogue, on that side
} Cut;

// What is known of a value of the graph before the pass.
typedef struct Descent {
    Cut *epilogue_of; // it is that product, or arithmetic on it and on constants
    Cut *side_of;     // it is one side of such a value, or arithmetic on that and on constants
    int side;
    int latest_anchor; // the id of the last that it depends on
} Descent;

static int64_t columns_of(const Value *x) { return x->shape.dims[x->shape.rank - 1]->value; }

static bool can_split(const Value *x) {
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

// The side that a view is all of, 0 or 1; else -1. The first such view settles where the cut is.
static int side_taken(Graph *g, Cut *cut, const Value *x) {
    const Value *whole = x->inputs[0];
    Dim column = x->index[whole->shape.rank - 1];
    int64_t columns = columns_of(whole), side = column->low > 0, at = side ? column->low : column->high + 1;
    if (at <= 0 || at >= columns || at % VECTOR || columns % VECTOR || (cut->at && cut->at != at) ||
        (side && column->high != columns - 1) ||
        dim_muli(value_count(g, x), columns) != dim_muli(value_count(g, whole), side ? columns - at : at))
        return -1;
    cut->at = at;
    cut->read_sides |= 1U << side;
    return (int)side;
}

// Whether the reader of a side could be done by the side's own product. A concatenation of both sides is whole again.
static bool could_join(const Descent *descents, const Value *reader, int operand) {
    const Descent *own = &descents[reader->inputs[operand]->id];
    if (reader->op != OP_CONCAT && (reader->op != OP_POINTWISE || free_operand(reader) >= 0)) return false;
    for (int i = 0; i < reader->input_count; i++) {
        const Descent *other = &descents[reader->inputs[i]->id];
        if (i == operand) continue;
        if (reader->op == OP_CONCAT ? other->side_of == own->side_of
                                    : other->latest_anchor >= own->side_of->product->id)
            return false;
    }
    return true;
}

static void follow_columns(Graph *g, Descent *descents, Value *x) {
    Descent *own = &descents[x->id];
    own->epilogue_of = epilogue_of(descents, x);
    own->latest_anchor = op_is_anchor(x->op) ? x->id : 0;
    for (int i = 0; i < x->input_count; i++) {
        if (!x->inputs[i]) continue;
        const Descent *input = &descents[x->inputs[i]->id];
        own->latest_anchor = MAX(own->latest_anchor, input->latest_anchor);
        if (input->epilogue_of && !own->epilogue_of) {
            own->side = x->op == OP_VIEW ? side_taken(g, input->epilogue_of, x) : -1;
            own->side_of = own->side < 0 ? NULL : input->epilogue_of;
            input->epilogue_of->is_read_otherwise |= own->side < 0;
        } else if (input->side_of && (free_operand(x) == i || x->inverse))
            own->side_of = input->side_of;
        else if (input->side_of)
            input->side_of->pays |= could_join(descents, x, i);
    }
    if (!can_split(x)) return;
    own->epilogue_of = NEW(&g->arena, Cut);
    *own->epilogue_of = (Cut){x, .sides = {{.arena = &g->arena}, {.arena = &g->arena}}};
}

static bool is_worth_making(Graph *g, const Cut *cut) {
    const Value *w = cut->product->inputs[1];
    int64_t columns = columns_of(cut->product), depth = value_count(g, w)->value / columns;
    return cut->pays && !cut->is_read_otherwise && cut->read_sides == 3 &&
           depth * dtype_bytes(w->type) <= READ_BYTES_A_COLUMN * columns;
}

static Value *side_along(Graph *g, const Cut *cut, int side, Value *x, int axis) {
    int64_t count = side ? columns_of(cut->product) - cut->at : cut->at;
    return slice(g, x, axis, dim(g, side ? cut->at : 0), dim(g, count), dim(g, 1));
}

// One side of a step of the epilogue, which is of the graph before the pass.
static Value *make_side(Pass *pass, Cut *cut, int side, Value *old) {
    Graph *g = pass->g;
    if (is_fixed(old)) return side_along(g, cut, side, old, old->shape.rank - 1);
    Value *made = map_find(&cut->sides[side], &old->id, sizeof old->id), *operands[3];
    if (made) return made;
    if (old == cut->product) {
        Value *input = rewritten(pass, old->inputs[0]), *w = side_along(g, cut, side, old->inputs[1], 0);
        g->origin = old->origin;
        made =
            old->op == OP_MATMUL ? matmul(g, input, w) : conv(g, input, w, &old->attributes.conv, old->shape.dims + 1);
    } else {
        for (int i = 0; i < old->input_count; i++) operands[i] = make_side(pass, cut, side, old->inputs[i]);
        g->origin = old->origin;
        made = pointwise(g, old->attributes.scalar, old->type, operands);
    }
    return *map_slot(&cut->sides[side], &old->id, sizeof old->id) = made;
}

static Value *view_of_side(Pass *pass, Value *x) {
    const Descent *descents = pass->state;
    const Value *old = pass->old;
    Cut *cut = old->op == OP_VIEW ? descents[old->inputs[0]->id].epilogue_of : NULL;
    if (!cut || !is_worth_making(pass->g, cut)) return NULL;
    int side = descents[old->id].side, last = old->inputs[0]->shape.rank - 1;
    Dim index[MAX_RANK];
    index_into_base(old, index);
    index[last] = dim_addi(index[last], side ? -cut->at : 0);
    return view(pass->g, make_side(pass, cut, side, old->inputs[0]), x->shape, index);
}

void split_halves(Compiler *compiler) {
    Graph *g = compiler->g;
    if (!compiler->options->sm) return;
    Descent *descents = NEW_ARRAY(&g->arena, Descent, g->value_count);
    Values values = block_values(g->top, &g->arena);
    LIST_EACH (x, values) follow_columns(g, descents, *x);
    LIST_EACH (x, g->top->results)
        if (descents[(*x)->id].epilogue_of) descents[(*x)->id].epilogue_of->is_read_otherwise = true;
    bool has_work = false;
    LIST_EACH (x, values) has_work |= can_split(*x) && is_worth_making(g, descents[(*x)->id].epilogue_of);
    if (has_work) rewrite(compiler, (const Rule[]){view_of_side}, 1, descents);
}
