// Works out single elements while a graph is built, so that a model's arithmetic on shapes becomes symbolic sizes.
#include "graph/build.h"

#include <math.h>
#include <string.h>

enum { DEEPEST = 256, MOST_REDUCED = 64, MOST_COMPARED = 1 << 16, FINEST_FRACTION = 1 << 10 };

// A plain number, or else numerator / denominator. Fractions follow sizes that exporters scale as floats.
typedef struct Known {
    Number number;
    Dim numerator;
    int64_t denominator;
} Known;

bool known_number(const Value *x, Number *number) {
    if (x->op == OP_VIEW) x = x->inputs[0];
    if (x->op != OP_CONSTANT) return false;
    int64_t count = 1, bytes = dtype_bytes(x->type);
    for (int axis = 0; axis < x->shape.rank; axis++) count *= x->shape.dims[axis]->value;
    if (count < 1 || count > MOST_COMPARED) return false;
    if (memcmp(x->data, (const char *)x->data + bytes, (count - 1) * bytes) != 0) return false;
    *number = number_load(x->type, x->data, 0);
    return true;
}

bool known_real(const Value *x, double expected) {
    Number number;
    return known_number(x, &number) && number_real(x->type, number) == expected;
}

static Dim divide_toward_zero(Dim a, Dim b) {
    if (b->low < 0) return NULL;
    if (dim_known_nonnegative(a)) return dim_div(a, b);
    Dim zero = dim_int(a->pool, 0);
    return dim_sub(dim_div(dim_max(a, zero), b), dim_div(dim_max(dim_muli(a, -1), zero), b));
}

Dim dim_operate(Scalar op, Dim a, Dim b) {
    Dim quotient = op == SCALAR_DIV || op == SCALAR_REM ? divide_toward_zero(a, b) : NULL;
    switch (op) {
    case SCALAR_NEG: return dim_muli(a, -1);
    case SCALAR_ABS: return dim_max(a, dim_muli(a, -1));
    case SCALAR_ADD: return dim_add(a, b);
    case SCALAR_SUB: return dim_sub(a, b);
    case SCALAR_MUL: return dim_mul(a, b);
    case SCALAR_DIV: return quotient;
    case SCALAR_REM: return quotient ? dim_sub(a, dim_mul(quotient, b)) : NULL;
    case SCALAR_MIN: return dim_min(a, b);
    case SCALAR_MAX: return dim_max(a, b);
    case SCALAR_EQUAL: return dim_equal(a, b);
    case SCALAR_LESS: return dim_less(a, b);
    case SCALAR_AT_MOST: return dim_sub(dim_int(a->pool, 1), dim_less(b, a));
    default: return NULL;
    }
}

static const Known *fraction(Graph *g, DType type, Dim numerator, int64_t denominator) {
    if (!numerator || denominator > INT32_MAX) return NULL;
    Known *known = NEW(&g->arena, Known);
    if (!dim_is_constant(numerator))
        *known = (Known){.numerator = numerator, .denominator = denominator};
    else if (dtype_is_float(type))
        known->number.real = (double)numerator->value / (double)denominator;
    else
        known->number.integer = numerator->value;
    return known;
}

static const Known *number(Graph *g, Number value) {
    return arena_copy(&g->arena, &(Known){.number = value}, sizeof(Known));
}

// The numerator is NULL for a float that is no short binary fraction.
static Known as_fraction(Graph *g, DType type, const Known *known) {
    if (known->numerator) return *known;
    if (!dtype_is_float(type)) return (Known){.numerator = dim(g, known->number.integer), .denominator = 1};
    for (int64_t denominator = 1; denominator <= FINEST_FRACTION; denominator *= 2) {
        double scaled = known->number.real * (double)denominator;
        if (scaled == floor(scaled) && fabs(scaled) <= INT32_MAX)
            return (Known){.numerator = dim(g, (int64_t)scaled), .denominator = denominator};
    }
    return (Known){0};
}

// Whether sizes fit the type. FP32 holds every size up to 2^24, and real models scale no larger one.
static bool holds_sizes(DType type) {
    return type == TYPE_BOOL || (dtype_bytes(type) >= 4 && dtype_info(type)->is_signed);
}

static const Known *round_fraction(Graph *g, Scalar op, DType type, Known a) {
    Dim denominator = dim(g, a.denominator);
    if (op == SCALAR_FLOOR) return fraction(g, type, dim_div(a.numerator, denominator), 1);
    if (op == SCALAR_CEIL) return fraction(g, type, dim_ceil_div(a.numerator, denominator), 1);
    if (type == TYPE_BOOL) return fraction(g, type, dim_sub(dim(g, 1), dim_equal(a.numerator, dim(g, 0))), 1);
    if (dtype_is_float(type)) return fraction(g, type, a.numerator, a.denominator);
    return fraction(g, type, divide_toward_zero(a.numerator, denominator), 1);
}

static const Known *apply(Graph *g, Scalar op, DType from, DType to, const Known *const *operands) {
    int arity = scalar_info(op)->arity;
    if (op == SCALAR_WHERE && operands[0] && !operands[0]->numerator)
        return operands[operands[0]->number.integer ? 1 : 2];
    Number numbers[3] = {{0}};
    bool plain = true;
    for (int i = 0; i < arity; i++) {
        if (!operands[i]) return NULL;
        numbers[i] = operands[i]->number;
        plain &= !operands[i]->numerator;
    }
    if (plain) return number(g, scalar_apply(op, from, to, numbers));
    Known a = as_fraction(g, from, operands[op == SCALAR_WHERE]), b = as_fraction(g, from, operands[arity - 1]);
    if (!a.numerator || !b.numerator || !holds_sizes(to)) return NULL;
    if (op == SCALAR_FLOOR || op == SCALAR_CEIL || op == SCALAR_CAST) return round_fraction(g, op, to, a);
    int64_t common = a.denominator * b.denominator;
    if (common & (common - 1)) return NULL; // a float would have been rounded by now
    Dim left = dim_muli(a.numerator, b.denominator), right = dim_muli(b.numerator, a.denominator);
    switch (op) {
    case SCALAR_WHERE: return fraction(g, to, dim_select(operands[0]->numerator, left, right), common);
    case SCALAR_MUL: return fraction(g, to, dim_mul(a.numerator, b.numerator), common);
    case SCALAR_AND: return to == TYPE_BOOL ? fraction(g, to, dim_min(left, right), 1) : NULL;
    case SCALAR_OR: return to == TYPE_BOOL ? fraction(g, to, dim_max(left, right), 1) : NULL;
    case SCALAR_XOR:
        return to == TYPE_BOOL ? fraction(g, to, dim_sub(dim_max(left, right), dim_min(left, right)), 1) : NULL;
    case SCALAR_DIV:
        if (!dtype_is_float(to)) break;
        return dim_is_constant(right) && right->value > 0 ? fraction(g, to, left, right->value) : NULL;
    default: break;
    }
    return fraction(g, to, dim_operate(op, left, right), scalar_compares(op) ? 1 : common);
}

static const Known *element(Graph *g, Value *x, const Dim *at, int depth);

static const Known *viewed_element(Graph *g, Value *x, const Dim *at, int depth) {
    Dim inner[MAX_RANK];
    for (int i = 0; i < value_index_count(x); i++) inner[i] = dim_substitute(x->index[i], at);
    if (x->op == OP_GATHER) {
        const Known *position = element(g, x->inputs[1], at, depth);
        if (!position) return NULL;
        inner[x->attributes.axis] = as_fraction(g, TYPE_I64, position).numerator;
    }
    return element(g, x->inputs[0], inner, depth);
}

static const Known *concatenated_element(Graph *g, Value *x, const Dim *at, int depth) {
    int axis = x->attributes.axis;
    Dim inner[MAX_RANK];
    memcpy(inner, at, x->shape.rank * sizeof(Dim));
    for (int i = 0; i < x->input_count; i++) {
        Dim size = x->inputs[i]->shape.dims[axis];
        if (dim_known_within(inner[axis], size)) return element(g, x->inputs[i], inner, depth);
        inner[axis] = dim_sub(inner[axis], size);
    }
    return NULL;
}

// Moves to the next position along the axes, the last first; false after the last.
static bool advance(const Shape *shape, unsigned axes, Dim *at) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (!(axes >> axis & 1)) continue;
        at[axis] = dim_addi(at[axis], 1);
        if (at[axis] != shape->dims[axis]) return true;
        at[axis] = dim_int(at[axis]->pool, 0);
    }
    return false;
}

static const Known *reduced_element(Graph *g, Value *x, const Dim *at, int depth) {
    Value *source = x->inputs[0];
    if (!shape_is_static(&source->shape) || value_count(g, source)->value > MOST_REDUCED) return NULL;
    Dim inner[MAX_RANK];
    memcpy(inner, at, x->shape.rank * sizeof(Dim));
    const Known *total = element(g, source, inner, depth);
    while (total && advance(&source->shape, x->attributes.axes, inner))
        total = apply(g, x->attributes.scalar, x->type, x->type,
                      (const Known *[]){total, element(g, source, inner, depth)});
    return total;
}

static const Known *work_out(Graph *g, Value *x, const Dim *at, int depth) {
    const Known *operands[3] = {0};
    switch (x->op) {
    case OP_VIEW:
    case OP_GATHER: return viewed_element(g, x, at, depth);
    case OP_CONCAT: return concatenated_element(g, x, at, depth);
    case OP_REDUCE: return reduced_element(g, x, at, depth);
    case OP_POINTWISE:
        for (int i = 0; i < x->input_count; i++) operands[i] = element(g, x->inputs[i], at, depth);
        return apply(g, x->attributes.scalar, x->inputs[x->input_count - 1]->type, x->type, operands);
    default: return NULL;
    }
}

static const Known *element(Graph *g, Value *x, const Dim *at, int depth) {
    if (x->op == OP_INDEX) return fraction(g, x->type, dim_substitute(x->index[0], at), 1);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!dim_is_constant(at[axis]) || at[axis]->value < 0 || at[axis]->value >= x->shape.dims[axis]->high)
            return NULL;
    Dim offset = shape_offset(g->dims, &x->shape, at);
    if (x->data) return number(g, number_load(x->type, x->data, offset->value));
    if (depth == DEEPEST) return NULL;
    const void *key[] = {x, offset};
    const Known **memo = map_find(&g->shared, key, sizeof key);
    if (!memo) {
        memo = NEW(&g->arena, const Known *);
        *memo = work_out(g, x, at, depth + 1);
        *map_slot(&g->shared, key, sizeof key) = memo;
    }
    return *memo;
}

// Leaves NULL for each element that is not known, and returns how many those are.
static int known_elements(Graph *g, Value *x, Dim *elements) {
    if (!shape_is_static(&x->shape))
        graph_fail(g, "a list of sizes or axes has the shape %s, which is not fixed", shape_text(g->dims, &x->shape));
    Dim at[MAX_RANK];
    int unknown = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) at[axis] = dim(g, 0);
    for (int64_t i = 0, count = value_count(g, x)->value; i < count; i++, advance(&x->shape, ~0U, at)) {
        const Known *known = element(g, x, at, 0);
        Known whole = known ? as_fraction(g, x->type, known) : (Known){0};
        elements[i] = whole.denominator == 1 ? whole.numerator : NULL;
        unknown += !elements[i];
    }
    return unknown;
}

bool known_dims(Graph *g, Value *x, Dim *elements) {
    return shape_is_static(&x->shape) && known_elements(g, x, elements) == 0;
}

void read_dims(Graph *g, Value *x, int64_t low, int64_t high, Dim *elements) {
    enum { TYPICAL = 64 };
    if (known_elements(g, x, elements) == 0) return;
    int64_t count = value_count(g, x)->value;
    Value *flat = reshape(g, cast(g, x, TYPE_I64), SHAPE(dim(g, count)));
    Control *control = NEW(&g->arena, Control);
    control->first_symbol = g->dims->symbols.count;
    for (int64_t i = 0; i < count; i++) {
        const char *name = arena_printf(&g->arena, "data%d", g->dims->symbols.count);
        Dim symbol = elements[i] ? dim_symbol(g->dims, name, INT64_MIN, 0, INT64_MAX)
                                 : dim_symbol(g->dims, name, low, MAX(low, MIN(high, TYPICAL)), high);
        if (!elements[i]) elements[i] = symbol;
    }
    graph_add(g, &(Value){.op = OP_READ, .input_count = 1, .inputs = &flat, .control = control});
}
