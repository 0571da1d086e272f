// Finds the activations that exporters spell out, and replaces costly operations by cheap equals.
#include "compile/rewrites/gathers.h"
#include "compile/rewrites/sums.h"

#include <math.h>

bool real_literal(const Value *x, double *number) {
    Number known;
    if (!dtype_is_float(x->type) || !known_number(x, &known)) return false;
    *number = known.real;
    return true;
}

static bool is_power_of_two(double number) {
    int exponent;
    return frexp(number, &exponent) == 0.5 && exponent > -14 && exponent < 14;
}

// x as a number times a value.
static Value *scaled_value(Value *x, double *number) {
    *number = 1;
    for (int depth = 0; depth < 2; depth++) {
        int free = free_operand(x);
        bool divides = value_is(x, SCALAR_DIV) && free == 0;
        double factor;
        if (free < 0 || !(divides || value_is(x, SCALAR_MUL)) || !real_literal(x->inputs[!free], &factor)) break;
        *number *= divides ? 1 / factor : factor;
        x = x->inputs[free];
    }
    return x;
}

// Whether x is 1 + erf(y / sqrt 2), to the precision of its type.
static bool is_gelu_gate(Value *x, Value *y) {
    if (!value_is(x, SCALAR_ADD)) return false;
    int one = known_real(x->inputs[1], 1);
    if (!known_real(x->inputs[one], 1) || !value_is(x->inputs[!one], SCALAR_ERF)) return false;
    double inner;
    return scaled_value(x->inputs[!one]->inputs[0], &inner) == y &&
           fabs(inner * M_SQRT2 - 1) < (dtype_bytes(x->type) == 2 ? 4e-3 : 1e-6);
}

static Value *gelu(Pass *pass, Value *x) {
    for (int side = 0; side < 2 && value_is(x, SCALAR_MUL); side++) {
        double outer, inner;
        Value *gate = scaled_value(x->inputs[side], &outer), *input = scaled_value(x->inputs[!side], &inner);
        if (!is_gelu_gate(gate, input)) continue;
        return binary(pass->g, SCALAR_MUL, unary(pass->g, SCALAR_GELU, input),
                      real(pass->g, x->type, 2 * outer * inner));
    }
    return NULL;
}

static Value *silu(Pass *pass, Value *x) {
    for (int side = 0; side < 2 && value_is(x, SCALAR_MUL); side++)
        if (value_is(x->inputs[side], SCALAR_SIGMOID) && x->inputs[side]->inputs[0] == x->inputs[!side])
            return unary(pass->g, SCALAR_SILU, x->inputs[!side]);
    return NULL;
}

static Value *small_power(Pass *pass, Value *x) {
    if (!value_is(x, SCALAR_POW) || !(known_real(x->inputs[1], 2) || known_real(x->inputs[1], 3))) return NULL;
    Value *square = binary(pass->g, SCALAR_MUL, x->inputs[0], x->inputs[0]);
    return known_real(x->inputs[1], 2) ? square : binary(pass->g, SCALAR_MUL, square, x->inputs[0]);
}

// Powers of two divide and combine exactly.
static Value *power_of_two_factors(Pass *pass, Value *x) {
    int free = free_operand(x);
    double outer, inner;
    bool divides = value_is(x, SCALAR_DIV) && free == 0;
    if (free < 0 || !(divides || value_is(x, SCALAR_MUL))) return NULL;
    if (!real_literal(x->inputs[!free], &outer) || !is_power_of_two(outer)) return NULL;
    Value *y = x->inputs[free];
    if (divides) return binary(pass->g, SCALAR_MUL, y, real(pass->g, x->type, 1 / outer));
    if (!value_is(y, SCALAR_MUL) || !real_literal(y->inputs[1], &inner) || !is_power_of_two(inner * outer)) return NULL;
    return binary(pass->g, SCALAR_MUL, y->inputs[0], real(pass->g, x->type, inner * outer));
}

// A batch of identities, as a deformable convolution has when it only samples.
static Value *times_identity(Pass *pass, Value *x) {
    enum { LARGEST = 128 };
    Graph *g = pass->g;
    if (x->op != OP_MATMUL || x->shape.rank < 3 || !x->inputs[1]->constant || !dtype_is_float(x->inputs[1]->type))
        return NULL;
    Value *weights = x->inputs[1];
    Dim side = x->shape.dims[x->shape.rank - 1];
    if (side != weights->shape.dims[x->shape.rank - 1] || side->value > LARGEST) return NULL;
    Shape square = SHAPE(side, side);
    Value *identity = cast(g, binary(g, SCALAR_EQUAL, iota(g, square, 0), iota(g, square, 1)), weights->type);
    return fixed_is_near(g, binary(g, SCALAR_SUB, weights, identity), 0, 0) ? cast(g, x->inputs[0], x->type) : NULL;
}

// A table is kept in the narrower of its own type and the one its rows are cast to.
static Value *narrow_table(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (x->op == OP_GATHER && x->inputs[0]->constant && is_float_cast(x->inputs[0]) && dtype_bytes(x->type) == 4)
        return cast(g, gather(g, x->inputs[0]->inputs[0], x->attributes.axis, x->inputs[1], x->index), x->type);
    if (!is_float_cast(x) || dtype_bytes(x->type) == 4) return NULL;
    Value *rows = x->inputs[0];
    if (rows->op != OP_GATHER || !rows->inputs[0]->constant || use_count(pass, rows) > 1) return NULL;
    return gather(g, cast(g, rows->inputs[0], x->type), rows->attributes.axis, rows->inputs[1], rows->index);
}

static Value *cast_parts(Pass *pass, Value *whole, DType type) {
    if (value_base(whole)->op != OP_CONCAT || use_count(pass, whole) > 1) return cast(pass->g, whole, type);
    if (whole->op == OP_VIEW) return view_like(pass->g, cast_parts(pass, whole->inputs[0], type), whole);
    Value **parts = NEW_ARRAY(&pass->g->arena, Value *, whole->input_count);
    for (int i = 0; i < whole->input_count; i++) parts[i] = cast_parts(pass, whole->inputs[i], type);
    return concat(pass->g, parts, whole->input_count, whole->attributes.axis);
}

// An output that is a widened concatenation is written part by part, already wide.
static Value *widen_output_parts(Pass *pass, Value *x) {
    return is_float_cast(x) && is_output(pass, pass->old) ? cast_parts(pass, x->inputs[0], x->type) : NULL;
}

void find_idioms(Compiler *compiler) {
    static const Rule rules[] = {gelu,           silu,         small_power,        power_of_two_factors,
                                 times_identity, narrow_table, widen_output_parts, windows_as_view,
                                 join_sums};
    rewrite(compiler, rules, COUNT_OF(rules), NULL);
}
