// Recognises projections, and rebuilds them with other columns.
#include "compile/analyses/projection.h"

enum { LONGEST_CHAIN = 16 };

bool constants_vary_by_column(const Value *x) {
    for (int i = 0; x->shape.rank && i < x->input_count; i++)
        if (i != free_operand(x) && varying_axes(x->inputs[i]) & ~(1U << (x->shape.rank - 1))) return false;
    return true;
}

Value *projection_product(Value *x) {
    for (int step = 0; step < LONGEST_CHAIN && free_operand(x) >= 0 && constants_vary_by_column(x); step++)
        x = x->inputs[free_operand(x)];
    return x->op == OP_MATMUL && x->shape.rank == 2 && x->inputs[1]->constant && !x->constant ? x : NULL;
}

Value *projection_columns(Graph *g, Value *x, Dim count, Dim column) {
    const char *origin = g->origin;
    Value *operands[3];
    if (x->op == OP_MATMUL) {
        Dim depth = x->inputs[1]->shape.dims[1];
        operands[1] = view(g, x->inputs[1], SHAPE(count, depth), (Dim[]){column, dim_axis(1, depth)});
    } else {
        Shape shape = SHAPE(x->shape.dims[0], count);
        Dim index[] = {dim_axis(0, shape.dims[0]), dim_substitute(column, (Dim[MAX_RANK]){dim_axis(1, count)})};
        for (int i = 0; i < x->input_count; i++)
            operands[i] = i == free_operand(x) ? projection_columns(g, x->inputs[i], count, column)
                                               : view(g, x->inputs[i], shape, index);
    }
    g->origin = x->origin;
    x = x->op == OP_MATMUL ? matmul(g, x->inputs[0], operands[1])
                           : pointwise(g, x->attributes.scalar, x->type, operands);
    g->origin = origin;
    return x;
}

bool has_few_rows(const Graph *g, const Value *product) {
    enum { MOST_ROWS = 16 };
    return g->states.count || dim_typical(product->shape.dims[0]) <= MOST_ROWS;
}
