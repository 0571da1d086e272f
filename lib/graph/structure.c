// Builds the values that join, pick, reduce and multiply tensors.
#include "base/boxes.h"
#include "graph/build.h"

#include <string.h>

static void require_size(Graph *g, Dim size, Dim expected, const char *what) {
    if (size != expected)
        require(g, dim_equal(size, expected), "%s: %s and %s differ", what, dim_text(size), dim_text(expected));
}

// Gives x the shape, whose sizes must equal its own.
static Value *conform(Graph *g, Value *x, const Shape *shape, const char *what) {
    if (x->shape.rank != shape->rank) graph_fail(g, "%s: %d and %d axes differ", what, x->shape.rank, shape->rank);
    Dim axes[MAX_RANK], inverse[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) require_size(g, x->shape.dims[axis], shape->dims[axis], what);
    shape_axes(shape, axes);
    shape_axes(&x->shape, inverse);
    return view_like(g, x, &(Value){.shape = *shape, .index = axes, .inverse = inverse});
}

// Two views that lie side by side in one tensor are one view.
static Value *join_neighbours(Graph *g, Value *a, Value *b, int axis) {
    if (a->op != OP_VIEW || b->op != OP_VIEW || a->inputs[0] != b->inputs[0]) return NULL;
    Shape shape = a->shape;
    shape.dims[axis] = dim_add(a->shape.dims[axis], b->shape.dims[axis]);
    Dim axes[MAX_RANK];
    shape_axes(&b->shape, axes);
    axes[axis] = dim_add(axes[axis], a->shape.dims[axis]);
    for (int i = 0; i < value_index_count(a); i++)
        if (dim_substitute(a->index[i], axes) != b->index[i]) return NULL;
    return view(g, a->inputs[0], shape, a->index);
}

// The end of a view and then its start, as a roll has them, are a view too.
static Value *join_rolled(Graph *g, Value *end, Value *start, int axis) {
    Dim moved = end->shape.dims[axis], rest = start->shape.dims[axis];
    Value *whole = dim_is_constant(moved) && dim_is_constant(rest) ? join_neighbours(g, start, end, axis) : NULL;
    if (!whole) return NULL;
    Dim index[MAX_RANK], inverse[MAX_RANK], size = whole->shape.dims[axis];
    shape_axes(&whole->shape, index);
    shape_axes(&whole->shape, inverse);
    index[axis] = dim_mod(dim_add(index[axis], rest), size);
    inverse[axis] = dim_mod(dim_add(inverse[axis], moved), size);
    return view_like(g, whole, &(Value){.shape = whole->shape, .index = index, .inverse = inverse});
}

Value *concat(Graph *g, Value *const *parts, int count, int axis) {
    if (count < 1) graph_fail(g, "there is nothing to concatenate");
    Value **pieces = NEW_ARRAY(&g->arena, Value *, count);
    Shape shape = parts[0]->shape;
    Dim total = dim(g, 0);
    int kept = 0;
    for (int i = 0; i < count; i++) {
        check_axis(g, parts[i], axis);
        if (parts[i]->type != parts[0]->type)
            graph_fail(g, "the parts' types differ: %s and %s", dtype_name(parts[0]->type), dtype_name(parts[i]->type));
        shape.dims[axis] = parts[i]->shape.dims[axis];
        if (dim_is(shape.dims[axis], 0)) continue;
        total = dim_add(total, shape.dims[axis]);
        Value *part = conform(g, parts[i], &shape, "the shapes of the parts to concatenate");
        Value *joined = kept ? join_neighbours(g, pieces[kept - 1], part, axis) : NULL;
        pieces[joined ? kept - 1 : kept++] = joined ? joined : part;
    }
    if (kept < 2) return kept ? pieces[0] : parts[0];
    Value *rolled = kept == 2 ? join_rolled(g, pieces[0], pieces[1], axis) : NULL;
    if (rolled) return rolled;
    shape.dims[axis] = total;
    return graph_add(g, &(Value){.op = OP_CONCAT,
                                 .type = pieces[0]->type,
                                 .shape = shape,
                                 .input_count = kept,
                                 .inputs = pieces,
                                 .attributes.axis = axis});
}

Value *gather(Graph *g, Value *x, int axis, Value *positions, const Dim *index) {
    check_axis(g, x, axis);
    if (positions->type != TYPE_I64 && positions->type != TYPE_I32)
        graph_fail(g, "indices are %s, and must be int32 or int64", dtype_name(positions->type));
    Dim at[MAX_RANK], size = x->shape.dims[axis];
    memcpy(at, index, x->shape.rank * sizeof(Dim));
    at[axis] = index_expression(g, cast(g, positions, TYPE_I64));
    if (at[axis] && !at[axis]->axes && !dim_known_within(at[axis], size)) {
        Dim inside = dim_min(dim_less(dim(g, -1), at[axis]), dim_less(at[axis], size));
        require(g, dim_max(inside, dim_equal(value_count(g, positions), dim(g, 0))),
                "index %s is outside an axis of size %s", dim_text(at[axis]), dim_text(size));
    }
    if (at[axis] && (!at[axis]->axes || dim_known_within(at[axis], size))) return view(g, x, positions->shape, at);
    at[axis] = dim(g, 0);
    return graph_add(g, &(Value){.op = OP_GATHER,
                                 .type = x->type,
                                 .shape = positions->shape,
                                 .input_count = 2,
                                 .inputs = (Value *[]){x, positions},
                                 .attributes.axis = axis,
                                 .index = at});
}

static DType running_type(Scalar op, DType type) {
    bool sums = op == SCALAR_ADD || op == SCALAR_MUL;
    return sums && dtype_is_float(type) && dtype_bytes(type) < 4 ? TYPE_F32 : type;
}

Value *reduce(Graph *g, Scalar op, Value *x, unsigned axes) {
    if (axes >> x->shape.rank) check_axis(g, x, 31 - __builtin_clz(axes));
    Shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (dim_is(shape.dims[axis], 1)) axes &= ~(1U << axis);
        if (axes >> axis & 1) shape.dims[axis] = dim(g, 1);
    }
    if (!axes) return x;
    if (dim_is(value_count(g, x), 0)) return broadcast(g, literal(g, x->type, scalar_identity(op, x->type)), shape);
    Value *wide = cast(g, x, running_type(op, x->type));
    Value *total = graph_add(g, &(Value){.op = OP_REDUCE,
                                         .type = wide->type,
                                         .shape = shape,
                                         .input_count = 1,
                                         .inputs = &wide,
                                         .attributes = {.scalar = op, .axes = axes}});
    return cast(g, total, x->type);
}

// x as [outer, axis, inner].
static Value *around_axis(Graph *g, Value *x, int axis) {
    check_axis(g, x, axis);
    Shape shape = SHAPE(dim(g, 1), dim(g, 1), dim(g, 1));
    for (int i = 0; i < x->shape.rank; i++) {
        int part = (i >= axis) + (i > axis);
        shape.dims[part] = dim_mul(shape.dims[part], x->shape.dims[i]);
    }
    return reshape(g, x, shape);
}

Value *scan(Graph *g, Scalar op, Value *x, int axis) {
    Value *lines = around_axis(g, cast(g, x, running_type(op, x->type)), axis);
    Value *running = graph_add(g, &(Value){.op = OP_SCAN,
                                           .type = lines->type,
                                           .shape = lines->shape,
                                           .input_count = 1,
                                           .inputs = &lines,
                                           .attributes.scalar = op});
    return cast(g, reshape(g, running, x->shape), x->type);
}

Value *sort(Graph *g, Value *x, int axis, Dim count, bool descending) {
    int last = x->shape.rank - 1;
    Value *moved = move_axis(g, x, axis, last), *lines = around_axis(g, moved, last);
    Dim rows = lines->shape.dims[0], size = lines->shape.dims[1];
    require(g, dim_min(dim_less(dim(g, -1), count), dim_less(count, dim_addi(size, 1))),
            "%s elements cannot be picked from %s", dim_text(count), dim_text(size));
    lines = reshape(g, lines, SHAPE(rows, size));
    Value *order = graph_add(g, &(Value){.op = OP_SORT,
                                         TYPE_I64,
                                         SHAPE(rows, count),
                                         .input_count = 1,
                                         .inputs = &lines,
                                         .attributes.descending = descending});
    Shape shape = moved->shape;
    shape.dims[last] = count;
    return move_axis(g, reshape(g, order, shape), last, axis);
}

Value *scatter(Graph *g, Scalar op, Value *x, int axis, Value *positions, Value *updates) {
    check_axis(g, x, axis);
    check_axis(g, updates, axis);
    if (updates->type != x->type)
        graph_fail(g, "the updates are %s and the data is %s", dtype_name(updates->type), dtype_name(x->type));
    Shape shape = x->shape;
    shape.dims[axis] = updates->shape.dims[axis];
    Value *inputs[] = {x, broadcast(g, cast(g, positions, TYPE_I64), shape),
                       conform(g, updates, &shape, "the shapes of the updates and the data")};
    for (int i = 0; i < COUNT_OF(inputs); i++) inputs[i] = around_axis(g, inputs[i], axis);
    Value *updated = graph_add(g, &(Value){.op = OP_SCATTER,
                                           .type = x->type,
                                           .shape = inputs[0]->shape,
                                           .input_count = COUNT_OF(inputs),
                                           .inputs = inputs,
                                           .attributes.scalar = op});
    return reshape(g, updated, x->shape);
}

Value *histogram(Graph *g, Value *x) {
    Value *flat = reshape(g, cast(g, x, TYPE_F32), SHAPE(value_count(g, x)));
    return graph_add(
        g, &(Value){.op = OP_HISTOGRAM, TYPE_I64, SHAPE(dim(g, HISTOGRAM_BINS)), .input_count = 1, .inputs = &flat});
}

Value *suppress(Graph *g, Value *scores, Value *corners, Value *const *limits, Dim slots, Suppression how) {
    if (scores->shape.rank != 4 || !dtype_is_float(scores->type) || !dtype_is_float(corners->type))
        graph_fail(g, "the scores and the boxes must be floats");
    const Dim *sizes = scores->shape.dims;
    require(g, dim_less(dim_mul(sizes[2], sizes[3]), dim(g, INT32_MAX)), "an image has 2^31 scores or more");
    Value *pair[2], *base = value_base(scores);
    for (int i = 0; i < 2; i++) pair[i] = reshape(g, cast(g, limits[i], TYPE_F32), SHAPE(dim(g, 1)));
    if (is_float_cast(base) && base->type == TYPE_F32)
        scores = scores == base ? base->inputs[0] : view_like(g, base->inputs[0], scores);
    Value *inputs[] = {
        scores->type == TYPE_F64 ? cast(g, scores, TYPE_F32) : scores,
        broadcast(g, cast(g, corners, TYPE_F32), SHAPE(sizes[0], sizes[1], sizes[2], sizes[3], dim(g, 4))),
        concat(g, pair, 2, 0)};
    return graph_add(g, &(Value){.op = OP_SUPPRESS,
                                 TYPE_I32,
                                 SHAPE(sizes[0], sizes[1], slots, dim(g, SLOT_WORDS)),
                                 .input_count = COUNT_OF(inputs),
                                 .inputs = inputs,
                                 .attributes.suppression = how});
}

static DType sum_type(Graph *g, DType a, DType b) {
    bool bytes = dtype_bytes(a) == 1 && dtype_bytes(b) == 1 && dtype_is_float(a) == dtype_is_float(b);
    if (a != b && !bytes) graph_fail(g, "the factors' types differ: %s and %s", dtype_name(a), dtype_name(b));
    if (dtype_is_float(a)) return a == TYPE_F64 ? a : TYPE_F32;
    return bytes ? TYPE_I32 : a;
}

Value *matmul(Graph *g, Value *a, Value *b) {
    Shape left = a->shape, right = b->shape;
    if (left.rank < 2 || right.rank < 2) graph_fail(g, "a matrix product needs two axes on each side");
    left.rank -= 2;
    right.rank -= 2;
    Dim m = left.dims[left.rank], k = left.dims[left.rank + 1], n = right.dims[right.rank];
    require_size(g, k, right.dims[right.rank + 1], "the inner sizes of the matrix product");
    if (dim_is_constant(right.dims[right.rank + 1])) k = right.dims[right.rank + 1];
    Shape shape = broadcast_shapes(g, &left, &right);
    int rows = shape.rank;
    shape.rank += 2;
    shape.dims[rows] = m;
    shape.dims[rows + 1] = n;
    if (rows && dim_is(shape_count(g->dims, &right), 1)) { // one matrix for the whole batch: its rows are one axis
        Value *flat = reshape(g, a, SHAPE(dim_mul(shape_count(g->dims, &left), m), k));
        return reshape(g, matmul(g, flat, reshape(g, b, SHAPE(n, k))), shape);
    }
    Value *inputs[] = {a, b};
    for (int i = 0; i < 2; i++) {
        Shape own = inputs[i]->shape, batched = shape;
        own.dims[own.rank - 1] = batched.dims[rows + 1] = k;
        batched.dims[rows] = i ? n : m;
        inputs[i] = broadcast(g, conform(g, inputs[i], &own, "the inner sizes of the matrix product"), batched);
    }
    return graph_add(
        g, &(Value){.op = OP_MATMUL, sum_type(g, a->type, b->type), shape, .input_count = 2, .inputs = inputs});
}

Value *conv(Graph *g, Value *x, Value *w, const Conv *window, const Dim *output_sizes) {
    int rank = x->shape.rank, spatial = rank - 2;
    if (spatial < 1 || spatial > MAX_SPATIAL)
        graph_fail(g, "the input has %d spatial axes, and a convolution takes 1 to %d", spatial, MAX_SPATIAL);
    if (w->shape.rank != rank)
        graph_fail(g, "the kernel has %d axes and the input has %d spatial ones", w->shape.rank - 2, spatial);
    if (window->groups < 1) graph_fail(g, "there are %d groups", window->groups);
    Shape shape = x->shape, expected = x->shape;
    expected.dims[rank - 1] = dim_muli(w->shape.dims[rank - 1], window->groups);
    x = conform(g, x, &expected, "the channels of the input and of the kernel");
    shape.dims[rank - 1] = w->shape.dims[0];
    require(g, dim_equal(dim_mod(w->shape.dims[0], dim(g, window->groups)), dim(g, 0)),
            "%s output channels do not divide into %d groups", dim_text(w->shape.dims[0]), window->groups);
    Conv settled = {.groups = window->groups, .has_gaps = window->has_gaps};
    for (int i = 0; i < spatial; i++) {
        if (window->stride[i] < 1 || window->dilation[i] < 1) graph_fail(g, "strides and dilations must be positive");
        settled.stride[i] = window->stride[i];
        settled.dilation[i] = window->dilation[i];
        settled.spread[i] = MAX(window->spread[i], 1);
        settled.before[i] = window->before[i] ? window->before[i] : dim(g, 0);
        shape.dims[1 + i] = output_sizes[i];
    }
    return graph_add(g, &(Value){.op = OP_CONV,
                                 sum_type(g, x->type, w->type),
                                 shape,
                                 .input_count = 2,
                                 .inputs = (Value *[]){x, w},
                                 .attributes.conv = settled});
}

Value *attention(Graph *g, Value *q, Value *k, Value *v, Value *bias, Value *keep, Attention how) {
    if (q->shape.rank != 4 || k->shape.rank != 4 || v->shape.rank != 4) graph_fail(g, "attention takes four axes");
    const Dim *sizes = q->shape.dims;
    Dim keys = k->shape.dims[2], width = v->shape.dims[3];
    Shape scores = SHAPE(sizes[0], sizes[1], sizes[2], keys);
    Value *inputs[] = {q, broadcast(g, k, SHAPE(sizes[0], sizes[1], keys, sizes[3])),
                       broadcast(g, v, SHAPE(sizes[0], sizes[1], keys, width)),
                       bias ? broadcast(g, bias, scores) : NULL, keep ? broadcast(g, keep, scores) : NULL};
    if (sum_type(g, q->type, v->type) != TYPE_F32) graph_fail(g, "attention takes floats of up to 32 bits");
    return graph_add(g, &(Value){.op = OP_ATTENTION,
                                 sum_type(g, q->type, k->type),
                                 SHAPE(sizes[0], sizes[2], sizes[1], width),
                                 .input_count = COUNT_OF(inputs),
                                 .inputs = inputs,
                                 .attributes.attention = how});
}
