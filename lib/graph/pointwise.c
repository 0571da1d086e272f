// Builds sources and pointwise values.
#include "graph/build.h"

#include <math.h>

Shape static_shape(Graph *g, int rank, const int64_t *dims) {
    check_rank(g, rank);
    Shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++) shape.dims[axis] = dim(g, dims[axis]);
    return shape;
}

// Whether it holds 0, 1, 2 and so on, as encoders' tables of positions do.
static bool counts_up(const Tensor *tensor) {
    enum { SHORTEST = 16 };
    if (tensor->type != TYPE_I64 || tensor->rank < 1 || tensor->dims[tensor->rank - 1] < SHORTEST) return false;
    int64_t count = tensor_count(tensor), i = 0;
    while (i < count && number_load(TYPE_I64, tensor->data, i).integer == i) i++;
    return i == count && count == tensor->dims[tensor->rank - 1];
}

Value *constant(Graph *g, const Tensor *tensor) {
    Shape shape = static_shape(g, tensor->rank, tensor->dims);
    if (counts_up(tensor)) return iota(g, shape, shape.rank - 1);
    return graph_add(g, &(Value){.op = OP_CONSTANT, .type = tensor->type, .shape = shape, .data = tensor->data});
}

Value *literal(Graph *g, DType type, Number number) {
    int64_t stored = 0;
    number_store(type, &stored, 0, number);
    return constant(g, &(Tensor){.type = type, .data = &stored});
}

Value *real(Graph *g, DType type, double number) {
    return literal(g, type, scalar_apply(SCALAR_CAST, TYPE_F64, type, &(Number){.real = number}));
}

Value *integer(Graph *g, DType type, int64_t number) {
    return literal(g, type, scalar_apply(SCALAR_CAST, TYPE_I64, type, &(Number){.integer = number}));
}

Value *index_value(Graph *g, Shape shape, Dim element) {
    if (dim_is_constant(element)) return broadcast(g, integer(g, TYPE_I64, element->value), shape);
    return graph_add(g, &(Value){.op = OP_INDEX, .type = TYPE_I64, .shape = shape, .index = &element});
}

Value *draw_counters(Graph *g) {
    return graph_add(g, &(Value){.op = OP_COUNTERS, .type = TYPE_U64, .shape = SHAPE(dim(g, COUNTER_COUNT))});
}

Value *iota(Graph *g, Shape shape, int axis) { return index_value(g, shape, dim_axis(axis, shape.dims[axis])); }

Value *dims_value(Graph *g, const Dim *dims, int count) {
    if (count == 0) return constant(g, &(Tensor){.type = TYPE_I64, .rank = 1});
    Value *parts[count];
    for (int i = 0; i < count; i++) parts[i] = index_value(g, SHAPE(dim(g, 1)), dims[i]);
    return concat(g, parts, count, 0);
}

Dim index_expression(Graph *g, const Value *x) {
    Number number;
    if (x->op == OP_INDEX) return x->index[0];
    return x->type == TYPE_I64 && known_number(x, &number) ? dim(g, number.integer) : NULL;
}

static void check_types(Graph *g, Scalar op, Value *const *operands) {
    const ScalarInfo *info = scalar_info(op);
    DType type = operands[info->arity - 1]->type;
    if (op == SCALAR_WHERE && operands[0]->type != TYPE_BOOL)
        graph_fail(g, "the condition is %s, and must be bool", dtype_name(operands[0]->type));
    for (int i = op == SCALAR_WHERE; i < info->arity; i++)
        if (operands[i]->type != type)
            graph_fail(g, "the operands' types differ: %s and %s", dtype_name(operands[i]->type), dtype_name(type));
    bool taken = dtype_is_float(type) ? info->real || scalar_converts(op)
                                      : info->integer || (scalar_converts(op) && op != SCALAR_SATURATE);
    if (!taken) graph_fail(g, "the operation %s does not take %s", info->name, dtype_name(type));
}

static Value *fold_numbers(Graph *g, Scalar op, DType type, Value *const *operands) {
    int arity = scalar_info(op)->arity;
    Number numbers[3];
    for (int i = 0; i < arity; i++)
        if (!known_number(operands[i], &numbers[i])) return NULL;
    return broadcast(g, literal(g, type, scalar_apply(op, operands[arity - 1]->type, type, numbers)),
                     operands[0]->shape);
}

// Arithmetic on positions stays an index expression, so that ranges, masks and gathers made of it cost nothing.
static Value *fold_indices(Graph *g, Scalar op, DType type, Value *const *operands) {
    if (scalar_info(op)->arity != 2) return NULL;
    Dim a = index_expression(g, operands[0]), b = a ? index_expression(g, operands[1]) : NULL;
    Dim element = b ? dim_operate(op, a, b) : NULL;
    if (!element) return NULL;
    if (type == TYPE_I64) return index_value(g, operands[0]->shape, element);
    return dim_is_constant(element) ? broadcast(g, integer(g, type, element->value), operands[0]->shape) : NULL;
}

bool type_holds(DType wide, DType narrow) {
    const DTypeInfo *to = dtype_info(wide), *from = dtype_info(narrow);
    if (wide == narrow || wide == TYPE_BOOL) return wide == narrow;
    if (!to->is_float) return !from->is_float && to->lowest <= from->lowest && to->highest >= from->highest;
    return to->bits >= 2 * from->bits && to->bits >= 16 && to->highest >= from->highest;
}

// A cast of what was cast without loss is a cast of the original.
static Value *skip_widening(Graph *g, Value *x, DType type) {
    Value *wide = value_base(x), *original = value_is(wide, SCALAR_CAST) ? wide->inputs[0] : NULL;
    if (!original || !type_holds(x->type, original->type) || dtype_is_float(x->type) != dtype_is_float(original->type))
        return NULL;
    return cast(g, x == wide ? original : view_like(g, original, x), type);
}

static Value *drop_identity(Graph *g, Scalar op, DType type, Value *const *operands) {
    Value *a = operands[0], *b = operands[scalar_info(op)->arity - 1];
    bool logical = type == TYPE_BOOL;
    switch (op) {
    case SCALAR_CAST: return a->type == type ? a : skip_widening(g, a, type);
    case SCALAR_ADD: return known_real(b, 0) ? a : known_real(a, 0) ? b : NULL;
    case SCALAR_SUB: return known_real(b, 0) ? a : NULL;
    case SCALAR_MUL: return known_real(b, 1) ? a : known_real(a, 1) ? b : NULL;
    case SCALAR_DIV: return known_real(b, 1) ? a : NULL;
    case SCALAR_MIN: return known_real(b, INFINITY) ? a : NULL;
    case SCALAR_MAX: return known_real(b, -INFINITY) ? a : NULL;
    case SCALAR_AND:
    case SCALAR_OR:
        if (logical && (known_real(b, op == SCALAR_AND) || known_real(a, op == SCALAR_OR))) return a;
        return logical && (known_real(a, op == SCALAR_AND) || known_real(b, op == SCALAR_OR)) ? b : NULL;
    case SCALAR_WHERE: return known_real(a, 0) || operands[1] == b ? b : known_real(a, 1) ? operands[1] : NULL;
    default: return NULL;
    }
}

Value *pointwise(Graph *g, Scalar op, DType type, Value *const *operands) {
    check_types(g, op, operands);
    int arity = scalar_info(op)->arity;
    Shape shape = operands[0]->shape;
    for (int i = 1; i < arity; i++) shape = broadcast_shapes(g, &shape, &operands[i]->shape);
    Value *spread[3] = {0};
    unsigned varying = 0;
    for (int i = 0; i < arity; i++) {
        spread[i] = broadcast(g, operands[i], shape);
        varying |= varying_axes(spread[i]);
    }
    Value *simpler = fold_numbers(g, op, type, spread);
    if (!simpler) simpler = drop_identity(g, op, type, spread);
    if (!simpler) simpler = fold_indices(g, op, type, spread);
    if (simpler) return simpler;

    Value description = {OP_POINTWISE, type, shape, .input_count = arity, .inputs = spread, .attributes.scalar = op};
    if (varying == varying_axes(&description)) return graph_add(g, &description);
    // What only repeats is computed once, and repeated after.
    for (int i = 0; i < arity; i++) spread[i] = compact(g, spread[i], varying);
    return broadcast(g, pointwise(g, op, type, spread), shape);
}

Value *unary(Graph *g, Scalar op, Value *x) { return pointwise(g, op, x->type, &x); }

Value *binary(Graph *g, Scalar op, Value *a, Value *b) {
    return pointwise(g, op, scalar_compares(op) ? TYPE_BOOL : a->type, (Value *[]){a, b});
}

Value *where(Graph *g, Value *condition, Value *then, Value *otherwise) {
    return pointwise(g, SCALAR_WHERE, then->type, (Value *[]){condition, then, otherwise});
}

Value *cast(Graph *g, Value *x, DType type) { return pointwise(g, SCALAR_CAST, type, &x); }
Value *saturate(Graph *g, Value *x, DType type) { return pointwise(g, SCALAR_SATURATE, type, &x); }

Value *bitcast(Graph *g, Value *x, DType type) {
    if (dtype_bytes(x->type) != dtype_bytes(type))
        graph_fail(g, "%s and %s differ in size", dtype_name(x->type), dtype_name(type));
    return x->type == type ? x : pointwise(g, SCALAR_BITCAST, type, &x);
}

Value *quantize(Graph *g, Value *x, Value *scale, Value *zero, DType type) {
    Value *steps = binary(g, SCALAR_DIV, cast(g, x, TYPE_F32), cast(g, scale, TYPE_F32));
    if (!zero || known_real(zero, 0)) return saturate(g, steps, type);
    if (!dtype_is_float(type)) steps = unary(g, SCALAR_ROUND, steps);
    return saturate(g, binary(g, SCALAR_ADD, steps, cast(g, zero, TYPE_F32)), type);
}

Value *dequantize(Graph *g, Value *x, Value *scale, Value *zero) {
    Value *steps = cast(g, x, TYPE_F32);
    if (zero) steps = binary(g, SCALAR_SUB, steps, cast(g, zero, TYPE_F32));
    return binary(g, SCALAR_MUL, steps, cast(g, scale, TYPE_F32));
}
