// Builds the layers of layer.h.
#include "layer.h"

#include <math.h>

enum { MANY_ROWS = 1000 }; // a layer with more is about those, and gets no kernels for few

Value *layer_epilogue(Test *t, const Layer *c, Value *sums, double length, Value *skip) {
    Graph *g = t->g;
    DType type = c->result ? c->result : c->type;
    if (!dtype_is_float(type) && dtype_bytes(type) > 1) return sums;
    DType wide = type == TYPE_F64 ? type : TYPE_F32;
    Shape columns = SHAPE(sums->shape.dims[sums->shape.rank - 1]);
    double top = range_of(type).high, scale = top / (sqrt(length + 1) * pow(range_of(c->type).high, 2));
    Value *y =
        binary(g, SCALAR_MUL, cast(g, sums, wide), test_constant(t, wide, columns, (Range){scale, 2 * scale, false}));
    y = binary(g, SCALAR_ADD, y, test_constant(t, wide, columns, (Range){-top / 4, top / 4, false}));
    if (c->skip && !skip) skip = test_input(t, type, y->shape, (Range){-top / 2, top / 2, false});
    if (skip) y = binary(g, SCALAR_ADD, y, cast(g, skip, wide));
    y = binary(g, SCALAR_MAX, y, real(g, wide, -top / 2));
    return dtype_bytes(type) == 1 ? saturate(g, y, type) : cast(g, y, type);
}

Value *layer_input(Test *t, const Layer *c) {
    Graph *g = t->g;
    Shape shape = SHAPE(test_size(t, c->batch > MANY_ROWS ? c->batch - 1 : 0, c->batch, c->batch + 1));
    if (c->planes) shape.dims[shape.rank++] = dim(g, c->channels);
    for (int i = 0; i < COUNT_OF(c->sizes) && c->sizes[i]; i++)
        shape.dims[shape.rank++] = c->sizes_vary ? test_size(t, 1, c->sizes[i], c->sizes[i] + 3) : dim(g, c->sizes[i]);
    if (!c->planes) shape.dims[shape.rank++] = dim(g, c->channels);
    Value *x = test_input(t, c->type, shape, range_of(c->type));
    return c->planes ? move_axis(g, x, 1, shape.rank - 1) : x;
}

// Each group of four channels keeps two at random, which may be the same one, or one that is not there.
static Value *pruned(Test *t, Value *w) {
    Graph *g = t->g;
    int last = w->shape.rank - 1;
    Shape groups = w->shape;
    Dim index[MAX_RANK];
    shape_axes(&w->shape, index);
    Value *place = cast(g, index_value(g, w->shape, dim_mod(index[last], dim(g, 4))), TYPE_I8), *kept[2];
    groups.dims[last] = dim_ceil_divi(groups.dims[last], 4);
    index[last] = dim_divi(index[last], 4);
    for (int i = 0; i < 2; i++)
        kept[i] = binary(g, SCALAR_EQUAL, place,
                         view(g, test_constant(t, TYPE_I8, groups, (Range){0, 3 + i, false}), w->shape, index));
    return where(g, binary(g, SCALAR_OR, kept[0], kept[1]), w, real(g, w->type, 0));
}

Value *layer_apply(Test *t, const Layer *c, Value *x, Value *skip) {
    Graph *g = t->g;
    Conv window = {.groups = MAX(c->groups, 1)};
    Shape filters = SIZES(g, c->outputs);
    Dim sizes[MAX_SPATIAL];
    for (int i = 0, taps = MAX(c->taps, 1); i < x->shape.rank - 2; i++) {
        window.stride[i] = MAX(c->stride, 1);
        window.dilation[i] = MAX(c->dilation, 1);
        window.spread[i] = MAX(c->spread, 1);
        int reach = (taps - 1) * window.dilation[i], before = c->unpadded ? 0 : (reach + 1) / 2;
        window.before[i] = dim(g, before);
        Dim starts = dim_addi(dim_muli(x->shape.dims[1 + i], window.spread[i]), 2 * before - reach);
        sizes[i] = dim_ceil_divi(starts, window.stride[i]);
        filters.dims[filters.rank++] = dim(g, taps);
    }
    filters.dims[filters.rank++] = dim_divi(x->shape.dims[x->shape.rank - 1], window.groups);
    DType type = c->weights ? c->weights : c->type;
    Value *w = (c->weights_vary ? test_input : test_constant)(t, type, filters, range_of(type));
    if (c->sparse) w = pruned(t, w);
    Value *sums = x->shape.rank > 2 ? conv(g, x, w, &window, sizes) : matmul(g, x, w);
    return layer_epilogue(t, c, sums, (double)value_count(g, w)->value / c->outputs, skip);
}

void layer(Test *t, const void *parameters) {
    test_output(t, layer_apply(t, parameters, layer_input(t, parameters), NULL));
}
