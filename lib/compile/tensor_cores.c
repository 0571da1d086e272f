// Joins narrow products into one that fills a tensor-core instruction.
#include "compile/tensor_cores.h"

Value *block_diagonal(Graph *g, Value *w, Shape shape, int64_t block_rows) {
    int last = shape.rank - 1;
    Dim index[MAX_RANK], channels = w->shape.dims[last];
    shape_axes(&shape, index);
    Dim blocks = dim_div(shape.dims[last], channels);
    Value *row_block = index_value(g, shape, dim_mod(dim_divi(index[0], block_rows), blocks));
    Value *column_block = index_value(g, shape, dim_div(index[last], channels));
    index[0] = dim_mod(index[0], w->shape.dims[0]);
    index[last] = dim_mod(index[last], channels);
    return where(g, binary(g, SCALAR_EQUAL, row_block, column_block), view(g, w, shape, index), real(g, w->type, 0));
}

Value *without_negative_zeros(Graph *g, Value *w) {
    if (!dtype_is_float(w->type)) return w;
    return where(g, binary(g, SCALAR_EQUAL, cast(g, w, TYPE_F32), real(g, TYPE_F32, 0)), real(g, w->type, 0), w);
}
