// Lays a product's weights out as the CPU's micro-kernels read them.
#include "compile/rewrites/panels.h"

#include "runtime/cpu/panels.h"

static Value *pad_to_multiple(Graph *g, Value *x, int axis, int multiple) {
    int64_t size = x->shape.dims[axis]->value;
    return size % multiple ? pad(g, x, axis, dim(g, 0), dim(g, ROUND_UP(size, multiple) - size), real(g, x->type, 0))
                           : x;
}

Value *panels_of(Graph *g, Value *x) {
    int per_step = elements_per_step(x->type);
    x = pad_to_multiple(g, pad_to_multiple(g, x, 1, LANES), 3, per_step);
    const Dim *sizes = x->shape.dims;
    x = reshape(g, x,
                SHAPE(sizes[0], dim_divi(sizes[1], LANES), dim(g, LANES), sizes[2], dim_divi(sizes[3], per_step),
                      dim(g, per_step)));
    return permute(g, x, (int[]){0, 1, 3, 4, 2, 5});
}

Value *stored_panels(Graph *g, Value *x) {
    Value *panels = panels_of(g, x);
    return own_copy(g, reshape(g, panels, SHAPE(value_count(g, panels))));
}
