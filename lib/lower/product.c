// Matrix products, and the determinant.
#include "lower/families.h"
#include "lower/repeat.h"

static Value *transposed(Graph *g, Value *x) {
    return x->shape.rank < 2 ? x : move_axis(g, x, last_axis(x), last_axis(x) - 1);
}

Value *matrix_product(Graph *g, Value *a, Value *b) {
    if (!a->shape.rank || !b->shape.rank) graph_fail(g, "a matrix product takes no scalars");
    if (b->shape.rank == 1) {
        Value *y = matrix_product(g, a, insert_axis(g, b, 1));
        return drop_axes(g, y, 1U << last_axis(y));
    }
    if (b->shape.rank == 2) { // all the rows of all the batches make one product
        Shape shape = a->shape;
        shape.dims[last_axis(a)] = last_size(b);
        return reshape(g, matmul(g, merge_axes(g, a, 0, last_axis(a)), transposed(g, b)), shape);
    }
    if (a->shape.rank > 1) return matmul(g, a, transposed(g, b));
    Value *y = matmul(g, insert_axis(g, a, 0), transposed(g, b));
    return drop_axes(g, y, 1U << (last_axis(y) - 1));
}

static Value *scaled(Graph *g, Value *x, double factor) {
    return factor == 1 ? x : cast(g, times(g, to_float(g, x), factor), x->type);
}

static Value *lower_matmul(Graph *g, Node *n) {
    return cast(g, matrix_product(g, input(n, 0), input(n, 1)), input(n, 0)->type);
}

static Value *oriented_input(Graph *g, Node *n, int at, const char *transpose, const char *transpose_batch) {
    Value *x = input(n, at);
    if (attr_int(n, transpose_batch, 0) && x->shape.rank > 2) x = move_axis(g, x, 0, last_axis(x) - 1);
    return attr_int(n, transpose, 0) ? transposed(g, x) : x;
}

static Value *lower_gemm(Graph *g, Node *n) {
    Value *a = oriented_input(g, n, 0, "transA", "transBatchA"), *b = oriented_input(g, n, 1, "transB", "transBatchB");
    Value *y = cast(g, scaled(g, matrix_product(g, a, b), attr_real(n, "alpha", 1)), a->type);
    Value *c = optional_input(n, 2);
    double beta = attr_real(n, "beta", 1);
    return c && beta != 0 ? add(g, y, broadcast(g, scaled(g, c, beta), y->shape)) : y;
}

// Each row's chosen matrices are gathered inside the sum, so they are never copied out.
static Value *lower_grouped_matmul(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 2, 2), *weights = ranked_input(n, 1, 3, 3), *groups = ranked_input(n, 2, 2, 2);
    if (!attr_int(n, "transB", 0)) weights = transposed(g, weights);
    require_same(g, last_size(x), last_size(weights), "the inner sizes");
    Value *rows = replace_axes(g, widen(g, x), 1, 1, SHAPE(dim(g, 1), dim(g, 1)));
    Value *y = drop_axes(g, sum(g, multiply(g, rows, widen(g, take(g, weights, 0, groups))), 1U << 3), 1U << 3);
    if (optional_input(n, 3)) y = add_optional(g, y, take(g, ranked_input(n, 3, 2, 2), 0, groups));
    return cast(g, y, x->type);
}

// One column of Gaussian elimination with partial pivoting, over matrices [batch, n, n].
static void eliminate_column(Graph *g, Iteration *iteration) {
    Value *a = iteration->carried.items[0], *here = size_as(g, iteration->number, TYPE_I64),
          *rows = iota(g, a->shape, 1);
    Value *column = unary(g, SCALAR_ABS, span(g, a, 2, iteration->number, dim(g, 1)));
    column = where(g, less(g, iota(g, column->shape, 1), here), like(g, column, -1), column);
    Value *best = find_extreme(g, SCALAR_MAX, column, 1, false);
    a = take_along(g, a, 1, where(g, equal(g, rows, here), best, where(g, equal(g, rows, best), here, rows)));
    Value *pivot_row = span(g, a, 1, iteration->number, dim(g, 1)),
          *pivot = span(g, pivot_row, 2, iteration->number, dim(g, 1));
    Value *factors =
        divide(g, span(g, a, 2, iteration->number, dim(g, 1)), where(g, is_zero(g, pivot), like(g, a, 1), pivot));
    Value *signed_pivot = where(g, equal(g, best, here), pivot, unary(g, SCALAR_NEG, pivot));
    iteration->carried.items[0] = subtract(g, a, multiply(g, factors, pivot_row));
    iteration->carried.items[1] = multiply(g, iteration->carried.items[1], signed_pivot);
}

static Value *lower_det(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 2, MAX_RANK);
    Shape batch = x->shape;
    batch.rank -= 2;
    require_same(g, x->shape.dims[batch.rank], last_size(x), "the rows and columns");
    Value *a = merge_axes(g, widen(g, x), 0, batch.rank);
    Values start = VALUES(g, a, filled(g, a->type, SHAPE(a->shape.dims[0], dim(g, 1), dim(g, 1)), 1));
    return cast(g, reshape(g, repeat(g, last_size(x), start, eliminate_column, NULL).items[1], batch), x->type);
}

const Operator product_operators[] = {
    OPERATOR("MatMul", lower_matmul),
    OPERATOR("Gemm", lower_gemm),
    OPERATOR("GroupedMatMul", lower_grouped_matmul),
    OPERATOR("Det", lower_det),
    OPERATOR(MICROSOFT "FusedMatMul", lower_gemm),
    OPERATOR(MICROSOFT "FusedGemm", lower_by_parts),
    {0},
};
