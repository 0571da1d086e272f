// Random numbers, inputs and layers for cases.
#include "harness.h"

#include <math.h>
#include <xxhash.h>

uint64_t test_bits(Test *t) {
    t->random++;
    return XXH3_64bits(&t->random, sizeof t->random);
}

double test_uniform(Test *t, double low, double high) {
    return low + (high - low) * (double)(test_bits(t) >> 11) * 0x1p-53;
}
int test_between(Test *t, int low, int high) { return low + (int)(test_bits(t) % (high - low + 1)); }

Range range_of(DType type) {
    return dtype_is_float(type) ? (Range){-2, 2, false}
                                : (Range){dtype_info(type)->lowest, dtype_info(type)->highest, false};
}

static double special_number(Test *t, const DTypeInfo *info) {
    const double numbers[] = {0,   1,    -1,    2,   7,    31,   64,  info->lowest, info->highest, -0.0, 0.5,
                              1.5, -2.5, 127.5, 100, -100, 1e-6, 3e9, INFINITY,     -INFINITY,     NAN};
    return numbers[test_between(t, 0, info->is_float ? COUNT_OF(numbers) - 1 : 8)];
}

void test_fill(Test *t, const Tensor *tensor, Range range) {
    const DTypeInfo *info = dtype_info(tensor->type);
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++) {
        Number number = {.real = info->is_float ? test_uniform(t, range.low, range.high)
                                                : floor(test_uniform(t, range.low, range.high + 1))};
        if (range.special && test_between(t, 0, 2) == 0) number.real = special_number(t, info);
        number_store(tensor->type, tensor->data, i,
                     info->is_float ? number : scalar_apply(SCALAR_SATURATE, TYPE_F64, tensor->type, &number));
    }
}

Dim test_size(Test *t, int64_t low, int64_t typical, int64_t high) {
    return dim_symbol(t->g->dims, arena_printf(&t->g->arena, "size%d", t->g->dims->symbols.count), low, typical, high);
}

Value *test_input(Test *t, DType type, Shape shape, Range range) {
    LIST_PUSH(&t->g->arena, t->ranges, range);
    return graph_input(t->g, arena_printf(&t->g->arena, "x%d", t->ranges.count - 1), type, shape);
}

Value *test_constant(Test *t, DType type, Shape shape, Range range) {
    Tensor tensor = {.type = type, .rank = shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) tensor.dims[axis] = shape.dims[axis]->value;
    tensor.data = arena_alloc(&t->g->arena, tensor_bytes(&tensor));
    test_fill(t, &tensor, range);
    return constant(t->g, &tensor);
}

void test_output(Test *t, Value *x) {
    const char *what =
        x->op == OP_POINTWISE || x->op == OP_REDUCE ? scalar_info(x->attributes.scalar)->name : op_name(x->op);
    graph_output(t->g, arena_printf(&t->g->arena, "y%d %s", t->g->output_names.count, what), x);
}

Value *test_softmax(Graph *g, Value *x, int axis) {
    Value *powers = unary(g, SCALAR_EXP, binary(g, SCALAR_SUB, x, reduce(g, SCALAR_MAX, x, 1U << axis)));
    return binary(g, SCALAR_DIV, powers, reduce(g, SCALAR_ADD, powers, 1U << axis));
}

Value *test_norm(Graph *g, Value *x, unsigned axes) {
    Dim size = dim(g, 1);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes >> axis & 1) size = dim_mul(size, x->shape.dims[axis]);
    Value *count = cast(g, index_value(g, (Shape){0}, size), x->type);
    Value *centered = binary(g, SCALAR_SUB, x, binary(g, SCALAR_DIV, reduce(g, SCALAR_ADD, x, axes), count));
    Value *variance =
        binary(g, SCALAR_DIV, reduce(g, SCALAR_ADD, binary(g, SCALAR_MUL, centered, centered), axes), count);
    return binary(g, SCALAR_DIV, centered,
                  unary(g, SCALAR_SQRT, binary(g, SCALAR_ADD, variance, real(g, x->type, 0.01))));
}

Value *test_pool(Graph *g, Scalar op, Value *x, int axis, int taps, int stride) {
    int rank = x->shape.rank;
    Shape windows = x->shape;
    Dim index[MAX_RANK];
    for (int k = axis; k < axis + 2; k++) {
        windows.dims[k] = dim_ceil_divi(x->shape.dims[k], stride);
        windows.dims[windows.rank++] = dim(g, taps);
        x = pad(g, x, k, dim(g, taps / 2), dim(g, taps / 2), literal(g, x->type, scalar_identity(op, x->type)));
    }
    shape_axes(&windows, index);
    for (int k = 0; k < 2; k++) index[axis + k] = dim_add(dim_muli(index[axis + k], stride), index[rank + k]);
    Value *pooled = reduce(g, op, view(g, x, windows, index), 3U << rank);
    windows.rank = rank;
    return reshape(g, pooled, windows);
}
