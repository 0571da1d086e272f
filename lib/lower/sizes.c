// Small tensors read as sizes and numbers: while building where they are known, and else when the plan runs.
#include "fold/fold.h"
#include "lower/compose.h"

#include <inttypes.h>

Sizes new_sizes(Graph *g, int count) { return (Sizes){.count = count, .at = NEW_ARRAY(&g->arena, Dim, count + 1)}; }

static bool is_short_list(Graph *g, const Value *x) {
    Dim count = value_count(g, x);
    return shape_is_static(&x->shape) && count->value <= MAX_LIST;
}

bool known_sizes(Graph *g, Value *x, Sizes *sizes) {
    if (!is_short_list(g, x)) return false;
    *sizes = new_sizes(g, (int)value_count(g, x)->value);
    x = cast(g, x, TYPE_I64);
    if (!known_dims(g, x, sizes->at)) {
        if (!x->constant) return false;
        const void *data = fold(g, x);
        for (int i = 0; i < sizes->count; i++) sizes->at[i] = dim(g, number_load(TYPE_I64, data, i).integer);
    }
    for (Dim *size = sizes->at; size < sizes->at + sizes->count; size++)
        if (dim_is_constant(*size)) *size = dim(g, MAX(MIN((*size)->value, SIZE_LIMIT), -SIZE_LIMIT));
    return true;
}

Sizes read_sizes(Graph *g, Value *x, int64_t low) {
    if (!is_short_list(g, x))
        graph_fail(g, "a list of sizes or axes has the shape [%s]: its length must be fixed, and at most %d",
                   shape_text(g->dims, &x->shape), MAX_LIST);
    Sizes sizes;
    if (!known_sizes(g, x, &sizes)) {
        x = cast(g, x, TYPE_I64);
        x = clip(g, x, integer(g, TYPE_I64, -SIZE_LIMIT), integer(g, TYPE_I64, SIZE_LIMIT));
        read_dims(g, x, low, SIZE_LIMIT, sizes.at);
        sizes.from_data = true;
    }
    for (int i = 0; i < sizes.count; i++)
        if (sizes.at[i]->low < low && low > -SIZE_LIMIT)
            require(g, dim_at_most(dim(g, low), sizes.at[i]), "the size %s is less than %" PRId64,
                    dim_text(sizes.at[i]), low);
    return sizes;
}

Dim read_size(Graph *g, Value *x, int64_t low) { return read_sizes(g, reshape(g, x, (Shape){0}), low).at[0]; }

Dim read_flag(Graph *g, Value *x) {
    Value *flag = cast(g, reshape(g, cast(g, x, TYPE_BOOL), (Shape){0}), TYPE_I64);
    Sizes sizes;
    if (!known_sizes(g, flag, &sizes)) read_dims(g, flag, 0, 1, sizes.at);
    return sizes.at[0];
}

Shape sizes_shape(Graph *g, Sizes sizes) {
    Shape shape = {0};
    for (int i = 0; i < sizes.count; i++) push_size(g, &shape, sizes.at[i]);
    return shape;
}

bool known_reals(Graph *g, Value *x, double *numbers, int count) {
    if (!x->constant || !dim_is(value_count(g, x), count)) return false;
    Number same;
    bool uniform = known_number(x, &same);
    const void *data = uniform ? NULL : x->data ? x->data : fold(g, x);
    for (int i = 0; i < count; i++) numbers[i] = number_real(x->type, uniform ? same : number_load(x->type, data, i));
    return true;
}
