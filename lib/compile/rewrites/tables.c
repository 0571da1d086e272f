// Looks a table's rows up in a product's weights where the two are equal, so that tied embeddings are stored once.
#include "compile/analyses/dequantized.h"
#include "compile/rewrites/nibbles.h"
#include "compile/rewrites/panels.h"
#include "fold/same.h"

enum { SMALLEST_SHARED = 1 << 14 }; // elements

// A table that is looked up along `axis`, and the matrix [rows, width] that it equals.
typedef struct Tie {
    const Value *table, *weights;
    int axis;
    Value *matrix;
    Value *steps; // instead, the weights' 4 bits, which the table has as they are or two to a byte
} Tie;

typedef struct Tables {
    Graph *g;
    const CompileOptions *options;
    Values lookups, weights;
    LIST(Tie) ties;
} Tables;

static void collect(Value *x, void *context) {
    Tables *tables = context;
    if ((x->op != OP_GATHER && x->op != OP_MATMUL) || x->constant) return;
    Value *operand = x->inputs[x->op == OP_MATMUL];
    if (!operand->constant || operand->shape.rank < 2 || value_count(tables->g, operand)->value < SMALLEST_SHARED)
        return;
    if (x->op == OP_MATMUL)
        LIST_PUSH(&tables->g->arena, tables->weights, operand);
    else if (operand->shape.rank == 2)
        LIST_PUSH(&tables->g->arena, tables->lookups, x);
}

static const Tie *tie_of(const Tables *tables, const Value *lookup) {
    LIST_EACH (tie, tables->ties)
        if (tie->table == lookup->inputs[0] && tie->axis == lookup->attributes.axis) return tie;
    return NULL;
}

// The steps of weights of 4 bits, if the rows hold them; else NULL. A byte may have a row's next two, the first lowest.
static Value *tied_steps(Graph *g, Value *rows, Value *weights) {
    Dequantized form;
    if (weights->shape.rank != 2 || weights->shape.dims[0] != rows->shape.dims[0] || !as_nibbles(g, weights, &form))
        return NULL;
    Value *same = form.steps, *halves[2];
    if (rows->type == TYPE_U8) {
        for (int i = 0; i < 2; i++)
            halves[i] = slice(g, nibbles_of(g, same), 1, dim(g, i), dim_divi(same->shape.dims[1], 2), dim(g, 2));
        same = paired_nibbles(g, halves[0], halves[1]);
    }
    bool is_like = same->type == rows->type && shape_equal(&same->shape, &rows->shape);
    return is_like && have_same_data(g, rows, same) ? form.steps : NULL;
}

static Value *look_up_steps(Graph *g, const Tie *tie, Value *rows, Dim column) {
    if (tie->table->type == TYPE_U8)
        return paired_nibbles(g, look_up_nibbles(g, tie->steps, rows, dim_muli(column, 2)),
                              look_up_nibbles(g, tie->steps, rows, dim_addi(dim_muli(column, 2), 1)));
    Value *nibbles = cast(g, look_up_nibbles(g, tie->steps, rows, column), TYPE_I8);
    return cast(g, binary(g, SCALAR_SUB, nibbles, integer(g, TYPE_I8, nibble_offset(tie->steps->type))),
                tie->table->type);
}

// Where the plan narrows its floats, a table may be narrowed with the weights that it is tied to.
static void find_tie(Tables *tables, const Value *lookup) {
    Graph *g = tables->g;
    Value *rows = move_axis(g, lookup->inputs[0], lookup->attributes.axis, 0);
    LIST_EACH (each, tables->weights) {
        Value *weights = *each;
        Value *steps = tables->options->sm && dtype_bytes(weights->type) == 2 ? tied_steps(g, rows, weights) : NULL;
        if (steps) {
            LIST_PUSH(&g->arena, tables->ties,
                      (Tie){lookup->inputs[0], .axis = lookup->attributes.axis, .steps = steps});
            return;
        }
        const Dim *sizes = weights->shape.dims + weights->shape.rank - 2;
        bool may_narrow = rows->type == TYPE_F32 && weights->type == tables->options->half;
        if (sizes[0] != rows->shape.dims[0] || sizes[1] != rows->shape.dims[1] ||
            value_count(g, weights) != value_count(g, rows) || (weights->type != rows->type && !may_narrow))
            continue;
        Value *matrix = reshape(g, weights, rows->shape);
        if (!have_same_data(g, cast(g, rows, weights->type), matrix)) continue;
        LIST_PUSH(&g->arena, tables->ties,
                  (Tie){lookup->inputs[0], weights, lookup->attributes.axis, .matrix = matrix});
        return;
    }
}

// Where a row starts is itself looked up, so that a row outside the table still fails the run.
static Value *look_up_in_panels(Graph *g, Value *matrix, Value *rows, Dim column) {
    Dim count = matrix->shape.dims[0], row = dim_axis(0, count), none = dim(g, 0);
    matrix = reshape(g, matrix, SHAPE(dim(g, 1), count, dim(g, 1), matrix->shape.dims[1]));
    const Value *panels = panels_of(g, matrix);
    Dim lanes = panels->shape.dims[4], per_step = panels->shape.dims[5];
    Dim start = shape_offset(g->dims, &panels->shape,
                             (Dim[]){none, dim_div(row, lanes), none, none, dim_mod(row, lanes), none});
    Dim within = shape_offset(g->dims, &panels->shape,
                              (Dim[]){none, none, none, dim_div(column, per_step), none, dim_mod(column, per_step)});
    Value *starts = gather(g, own_copy(g, index_value(g, SHAPE(count), start)), 0, rows, &none);
    Value *places = binary(g, SCALAR_ADD, starts, index_value(g, rows->shape, within));
    return gather(g, stored_panels(g, matrix), 0, places, &none);
}

// A GPU's copy has the rows of zeros that its products' tiles would otherwise add to a copy of their own.
static Value *stored_rows(Graph *g, Value *matrix) {
    enum { ROW_MULTIPLE = 64 };
    Dim rows = matrix->shape.dims[0], none = dim(g, 0);
    Value *padded =
        pad(g, matrix, 0, none, dim(g, ROUND_UP(rows->value, ROW_MULTIPLE) - rows->value), real(g, matrix->type, 0));
    return slice(g, own_copy(g, padded), 0, none, rows, dim(g, 1));
}

static Value *share_lookup(Pass *pass, Value *x) {
    Graph *g = pass->g;
    const Tie *tie = x->op == OP_GATHER ? tie_of(pass->state, x) : NULL;
    if (!tie) return NULL;
    Dim column = x->index[!tie->axis];
    if (tie->steps) return look_up_steps(g, tie, x->inputs[1], column);
    if (!pass->compiler->options->sm) return cast(g, look_up_in_panels(g, tie->matrix, x->inputs[1], column), x->type);
    return cast(g, gather(g, stored_rows(g, tie->matrix), 0, x->inputs[1], (Dim[]){dim(g, 0), column}), x->type);
}

// The CPU's products find their panels when they are packed.
static Value *share_weights(Pass *pass, Value *x) {
    const Tables *tables = pass->state;
    if (x->op != OP_MATMUL || !pass->compiler->options->sm) return NULL;
    LIST_EACH (tie, tables->ties) {
        if (tie->weights != x->inputs[1]) continue;
        Value copy = *x;
        copy.inputs =
            (Value *[]){x->inputs[0], reshape(pass->g, stored_rows(pass->g, tie->matrix), tie->weights->shape)};
        return graph_add(pass->g, &copy);
    }
    return NULL;
}

void share_tables(Compiler *compiler) {
    static const Rule rules[] = {share_lookup, share_weights};
    Tables tables = {compiler->g, .options = compiler->options};
    visit_values(compiler->g, compiler->g->top, collect, &tables);
    LIST_EACH (lookup, tables.lookups)
        if (!tie_of(&tables, *lookup)) find_tie(&tables, *lookup);
    if (tables.ties.count) rewrite(compiler, rules, COUNT_OF(rules), &tables);
}
