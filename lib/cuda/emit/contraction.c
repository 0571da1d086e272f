// The addresses of a product's or a convolution's operands, as index expressions.
#include "cuda/emit/contraction.h"
#include "cuda/tactics/product/product.h"
#include "schedule/schedule.h"

static Dim product_of(DimPool *pool, const Dim *sizes, int count) {
    Dim product = dim_int(pool, 1);
    for (int k = 0; k < count; k++) product = dim_mul(product, sizes[k]);
    return product;
}

static bool is_shared_by_batches(const Access *b) {
    for (int axis = 0; axis < b->shape.rank - 2; axis++)
        if (!dim_is(b->strides[axis], 0) && !dim_is(b->shape.dims[axis], 1)) return false;
    return true;
}

Kernel *with_dense_weights(Site *site, const Kernel *kernel) {
    Kernel *copy = arena_copy(site->arena, kernel, sizeof *kernel);
    Access *b = &copy->operands[1];
    if (!op_is_product(kernel->op) || !b->constant) return copy;
    for (int axis = 0; axis < b->shape.rank; axis++)
        if (dim_is(b->strides[axis], 0) && !dim_is(b->shape.dims[axis], 1)) return copy;
    b->buffer = program_weight(site->program, b->constant);
    b->offset = site_int(site, 0);
    shape_strides(&b->shape, b->strides);
    b->constant = NULL;
    return copy;
}

// Padding within a filter would break up the general kernels' vectors, so the few such weights keep a copy.
Kernel *with_shared_weights(Site *site, const Kernel *kernel) {
    Kernel *copy = arena_copy(site->arena, kernel, sizeof *kernel);
    Access *b = &copy->operands[1];
    bool is_conv = kernel->op == OP_CONV;
    if (!op_is_product(kernel->op) || !b->constant || shape_is_static(&kernel->space) ||
        !product_types_fit(site->target->sm, kernel->operands[0].type, b->type) ||
        (is_conv ? kernel->attributes.conv.groups > 1 : !is_shared_by_batches(b)))
        return with_dense_weights(site, kernel);
    Graph *g = site->graph;
    int last = b->shape.rank - 1, first = is_conv ? 0 : last - 1, bytes = dtype_bytes(b->type);
    Dim columns = b->shape.dims[first], channels = b->shape.dims[last];
    Dim taps = product_of(g->dims, b->shape.dims + first + 1, last - first - 1);
    int64_t tap_bytes = ROUND_UP(channels->value * bytes, VECTOR_BYTES);
    if (!dim_is_constant(columns) || !dim_is_constant(channels) || !tap_bytes || !columns->value ||
        (!dim_is(taps, 1) && tap_bytes != channels->value * bytes))
        return with_dense_weights(site, kernel);
    Value *w = b->constant;
    for (int axis = 0; axis < first; axis++) w = slice(g, w, axis, dim(g, 0), dim(g, 1), dim(g, 1));
    Product product = {.weights = reshape(g, w, SHAPE(columns, taps, channels)), .columns = columns, .b.type = b->type};
    Shape padded = b->shape;
    padded.dims[last] = dim(g, tap_bytes / bytes);
    shape_strides(&padded, b->strides);
    for (int axis = 0; axis < first; axis++) b->strides[axis] = dim(g, 0);
    b->buffer = program_weight(site->program, product_padded_weights(site, &product, (int)tap_bytes));
    b->offset = dim(g, 0);
    b->constant = NULL;
    return copy;
}

Contraction contraction_of(const Site *site, const Kernel *kernel) {
    DimPool *pool = site->program->dims;
    const Dim *space = kernel->space.dims;
    const Shape *b = &kernel->operands[1].shape;
    int last = kernel->space.rank - 1;
    Contraction c = {kernel, dim_int(pool, 1), product_of(pool, space, last), space[last], b->dims[b->rank - 1], false};
    if (kernel->op == OP_CONV) {
        c.grouped = true;
        c.layers = dim_int(pool, kernel->attributes.conv.groups);
        c.n = dim_div(c.n, c.layers);
        c.k = product_of(pool, b->dims + 1, b->rank - 1);
    } else if (!is_shared_by_batches(&kernel->operands[1])) {
        c.layers = product_of(pool, space, last - 1);
        c.m = space[last - 1];
    }
    return c;
}

RunPlace access_place(const Access *access, const Dim *positions) {
    RunPlace place = {.buffer = access->buffer, .type = access->type, .offset = access->offset};
    for (int axis = 0; axis < access->shape.rank; axis++)
        if (!dim_is(access->shape.dims[axis], 1))
            place.offset = dim_add(place.offset, dim_mul(positions[axis], access->strides[axis]));
    return place;
}

static RunPlace matrix_place(const Contraction *c, int operand, Dim layer, Dim outer, Dim k) {
    const Shape *space = &c->kernel->space;
    Dim positions[MAX_RANK];
    int last = space->rank - 1;
    if (operand == 0 && is_shared_by_batches(&c->kernel->operands[1])) {
        split_position(outer, space->dims, last, positions);
    } else {
        split_position(layer, space->dims, last - 1, positions);
        positions[last - 1] = outer;
    }
    positions[last] = k;
    return access_place(&c->kernel->operands[operand], positions);
}

static void add_bound(RunPlace *place, Dim position, Dim limit) {
    if (dim_known_nonnegative(position) && dim_known_nonnegative(dim_sub(limit, dim_addi(position, 1)))) return;
    place->positions[place->bound_count] = position;
    place->limits[place->bound_count++] = limit;
}

static RunPlace image_place(const Contraction *c, Dim group, Dim pixel, const Dim *taps) {
    const Conv *conv = &c->kernel->attributes.conv;
    const Access *x = &c->kernel->operands[0];
    int last = x->shape.rank - 1;
    Dim positions[MAX_RANK];
    RunPlace bounds = {0};
    split_position(pixel, c->kernel->space.dims, last, positions);
    for (int axis = 1; axis < last; axis++) {
        int s = axis - 1;
        Dim reach = dim_add(dim_muli(positions[axis], conv->stride[s]), dim_muli(taps[axis], conv->dilation[s]));
        reach = dim_sub(reach, conv->before[s]);
        positions[axis] = dim_divi(reach, conv->spread[s]);
        add_bound(&bounds, positions[axis], x->shape.dims[axis]);
        add_bound(&bounds, dim_sub(reach, dim_muli(positions[axis], conv->spread[s])), dim_int(pixel->pool, 1));
    }
    positions[last] = dim_add(dim_mul(group, c->kernel->operands[1].shape.dims[last]), taps[last]);
    bounds.buffer = x->buffer;
    bounds.type = x->type;
    bounds.offset = access_place(x, positions).offset;
    return bounds;
}

RunPlace contraction_place(const Contraction *c, int operand, Dim layer, Dim outer, Dim k) {
    if (!c->grouped) return matrix_place(c, operand, layer, outer, k);
    const Access *w = &c->kernel->operands[1];
    Dim positions[MAX_RANK] = {dim_add(dim_mul(layer, c->n), outer)};
    split_position(k, w->shape.dims + 1, w->shape.rank - 1, positions + 1);
    return operand ? access_place(w, positions) : image_place(c, layer, outer, positions);
}
