// Axes given as data. Each helper is arithmetic on sizes, which leaves plain constants when the axes are known.
#include "lower/families.h"

Sizes checked_axes(Graph *g, Sizes axes, int rank) {
    if (axes.count > rank) graph_fail(g, "%d axes are listed, and the tensor has %d", axes.count, rank);
    Sizes checked = new_sizes(g, axes.count ? axes.count : rank);
    for (int i = 0; i < checked.count; i++) {
        Dim given = axes.count ? axes.at[i] : dim(g, i), axis = dim_from_end(given, dim(g, rank));
        checked.at[i] = dim_clamp(axis, dim(g, 0), dim(g, rank - 1));
        require(g, dim_equal(axis, checked.at[i]), "axis %s is out of range for %d axes", dim_text(given), rank);
        for (int j = 0; j < i; j++)
            require(g, dim_sub(dim(g, 1), dim_equal(checked.at[j], checked.at[i])), "an axis is listed twice");
    }
    return checked;
}

Dim value_for_axis(Sizes axes, const Dim *values, int axis, Dim otherwise) {
    for (int i = 0; i < axes.count; i++)
        otherwise = dim_select(dim_equal(axes.at[i], dim_int(otherwise->pool, axis)), values[i], otherwise);
    return otherwise;
}

AxisSet axis_set(Graph *g, Sizes axes, int rank) {
    axes = checked_axes(g, axes, rank);
    AxisSet set = {.count = axes.count};
    for (int k = 0; k < rank; k++) {
        set.has[k] = dim(g, 0);
        for (int i = 0; i < axes.count; i++) set.has[k] = dim_max(set.has[k], dim_equal(axes.at[i], dim(g, k)));
    }
    return set;
}

Shape without_axes(Graph *g, const Shape *shape, const AxisSet *axes) {
    Shape kept = {.rank = shape->rank - axes->count};
    for (int j = 0; j < kept.rank; j++) {
        Dim place = dim(g, 0); // of axis k among those kept
        kept.dims[j] = dim(g, 1);
        for (int k = 0; k < shape->rank; k++) {
            Dim stays = dim_sub(dim(g, 1), axes->has[k]);
            kept.dims[j] = dim_select(dim_min(stays, dim_equal(place, dim(g, j))), shape->dims[k], kept.dims[j]);
            place = dim_add(place, stays);
        }
    }
    return kept;
}

Value *around_axis(Graph *g, Value *x, Dim axis) {
    Dim one = dim(g, 1), before = one, size = one, after = one;
    for (int k = 0; k < x->shape.rank; k++) {
        Dim here = x->shape.dims[k];
        before = dim_select(dim_less(dim(g, k), axis), dim_mul(before, here), before);
        size = dim_select(dim_equal(dim(g, k), axis), here, size);
        after = dim_select(dim_less(axis, dim(g, k)), dim_mul(after, here), after);
    }
    return reshape(g, x, SHAPE(before, size, after));
}
