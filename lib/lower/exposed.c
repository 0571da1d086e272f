// Pairs the named tensors of two branches.
#include "lower/exposed.h"

#include "lower/compose.h"

#include <limits.h>

// It keeps x's rank and, but for one, those of x's sizes that mean something outside its branch.
static Value *empty_like(Graph *g, const Value *x, int first_inner_symbol) {
    Shape shape = x->shape;
    int emptied = 0;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        if (!dim_is_constant(shape.dims[axis])) emptied = axis;
        if (dim_mentions_symbol(shape.dims[axis], first_inner_symbol, INT_MAX)) shape.dims[axis] = dim(g, 0);
    }
    if (shape.rank) shape.dims[emptied] = dim(g, 0);
    return filled(g, x->type, shape, 0);
}

ExposedPairs pair_exposed(Graph *g, Block *const *blocks, const ExposedTensors *const *tensors, ExposedTensors *outer) {
    Map by_name[] = {{.arena = &g->arena}, {.arena = &g->arena}};
    for (int side = 0; side < 2; side++)
        LIST_EACH (tensor, *tensors[side]) map_put(&by_name[side], tensor->name, tensor->value);
    ExposedPairs pairs = {0};
    Block *current = g->block;
    for (int side = 0; side < 2; side++) {
        g->block = blocks[!side];
        LIST_EACH (tensor, *tensors[side]) {
            Value *own = tensor->value, *other = map_get(&by_name[!side], tensor->name);
            if (other && (side || other->type != own->type || other->shape.rank != own->shape.rank)) continue;
            if (own->constant && (!other || other == own)) {
                LIST_PUSH(&g->arena, *outer, *tensor);
                continue;
            }
            ExposedPair pair = {.name = tensor->name};
            pair.values[side] = own;
            pair.values[!side] =
                other ? other : empty_like(g, own, MIN(blocks[0]->first_symbol, blocks[1]->first_symbol));
            LIST_PUSH(&g->arena, pairs, pair);
        }
    }
    g->block = current;
    return pairs;
}
