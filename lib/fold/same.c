// Compares two constant matrices, some rows at a time.
#include "fold/same.h"

#include "fold/fold.h"
#include "graph/build.h"

#include <string.h>

enum { COMPARED_AT_ONCE = 1 << 20 }; // elements

// The first row alone tells most matrices apart.
bool have_same_data(Graph *g, Value *a, Value *b) {
    int64_t rows = a->shape.dims[0]->value, width = a->shape.dims[1]->value, most = MAX(COMPARED_AT_ONCE / width, 1);
    size_t row_bytes = width * dtype_bytes(a->type);
    char *left = arena_alloc(&g->arena, 2 * row_bytes), *right = left + row_bytes;
    for (int64_t first = 0, count = 1; first < rows && a != b; first += count, count = MIN(most, rows - first)) {
        if (first == 1) right = (left = arena_alloc(&g->arena, 2 * count * row_bytes)) + count * row_bytes;
        if (!fold_into(g, slice(g, a, 0, dim(g, first), dim(g, count), dim(g, 1)), left, g->err) ||
            !fold_into(g, slice(g, b, 0, dim(g, first), dim(g, count), dim(g, 1)), right, g->err))
            graph_raise(g);
        if (memcmp(left, right, count * row_bytes) != 0) return false;
    }
    return true;
}
