// Reads (steps - zero) * scale out of the graph.
#include "compile/analyses/dequantized.h"

#include <math.h>

enum { DEEPEST = 12 };

bool is_widened_byte(const Value *x) {
    if (!value_is(x, SCALAR_CAST) || dtype_info(x->type)->class != CLASS_F32 || dtype_bytes(x->type) == 1) return false;
    return dtype_bytes(x->inputs[0]->type) == 1 && x->inputs[0]->type != TYPE_BOOL;
}

bool is_reading_of_bytes(const Value *x) {
    for (int depth = 0; depth < DEEPEST && free_operand(x) >= 0 && !is_widened_byte(x); depth++) {
        Scalar op = x->attributes.scalar;
        if (op != SCALAR_CAST && !scalar_is_arithmetic(op)) return false;
        x = value_base(x->inputs[free_operand(x)]);
    }
    return is_widened_byte(x);
}

static bool is_zero_point(Value *x, DType type) {
    Number number;
    if (dtype_is_float(type)) return false;
    if (!known_number(x, &number)) return is_widened_byte(value_base(x)) && value_base(x)->inputs[0]->type == type;
    const DTypeInfo *info = dtype_info(type);
    return number.real == rint(number.real) && number.real >= info->lowest && number.real <= info->highest;
}

// A scale that is computed at run time is the first factor, and has one value a tensor or a channel.
static bool is_scale(Value *x, const Dequantized *form) {
    return is_fixed(x) || (known_real(form->scale, 1) && __builtin_popcount(varying_axes(x)) <= 1);
}

static bool read_form(Graph *g, Value *x, Dequantized *form, int depth) {
    if (depth == DEEPEST || dtype_info(x->type)->class != CLASS_F32 || dtype_bytes(x->type) == 1) return false;
    if (is_widened_byte(x)) {
        *form = (Dequantized){x->inputs[0], broadcast(g, real(g, TYPE_F32, 0), x->shape),
                              broadcast(g, real(g, TYPE_F32, 1), x->shape)};
        return true;
    }
    if (is_float_cast(x)) return read_form(g, x->inputs[0], form, depth + 1);
    if (x->op == OP_VIEW && read_form(g, x->inputs[0], form, depth + 1)) {
        *form = (Dequantized){view_like(g, form->steps, x), view_like(g, form->zero, x), view_like(g, form->scale, x)};
        return true;
    }
    if (value_is(x, SCALAR_SUB) && is_widened_byte(x->inputs[0]) && read_form(g, x->inputs[0], form, depth + 1)) {
        form->zero = cast(g, x->inputs[1], TYPE_F32);
        return is_zero_point(x->inputs[1], form->steps->type);
    }
    if (!value_is(x, SCALAR_MUL) && !value_is(x, SCALAR_DIV)) return false;
    int side = value_is(x, SCALAR_MUL) && free_operand(x) == 1;
    if (!read_form(g, x->inputs[side], form, depth + 1) || !is_scale(x->inputs[!side], form)) return false;
    form->scale = binary(g, x->attributes.scalar, form->scale, cast(g, x->inputs[!side], TYPE_F32));
    return true;
}

bool as_dequantized(Graph *g, Value *x, Dequantized *form) { return read_form(g, x, form, 0); }

Value *from_dequantized(Graph *g, Dequantized form, DType type) {
    return cast(g, dequantize(g, form.steps, form.scale, form.zero), type);
}

Value *steady_along(Graph *g, Value *x, unsigned axes) {
    double low, high;
    if (!(varying_axes(x) & axes)) return compact(g, x, varying_axes(x));
    return fixed_range(g, x, &low, &high) && low == high ? compact(g, broadcast(g, real(g, x->type, low), x->shape), 0)
                                                         : NULL;
}

// x[columns, groups, group] with a last size of 1, or NULL unless it is computed from what is the same in each group.
static Value *one_per_group(Graph *g, Value *x) {
    Value *base = value_base(x), *operands[3];
    if (base->op != OP_POINTWISE) return steady_along(g, x, 1U << 2);
    for (int i = 0; i < base->input_count; i++)
        if (!(operands[i] = one_per_group(g, x == base ? base->inputs[i] : view_like(g, base->inputs[i], x))))
            return NULL;
    return pointwise(g, base->attributes.scalar, base->type, operands);
}

bool as_nibbles(Graph *g, Value *x, Dequantized *form) {
    enum { LARGEST_GROUP = 128, SMALLEST_GROUP = 32 };
    if (!as_dequantized(g, x, form) || (form->steps->type != TYPE_I4 && form->steps->type != TYPE_U4)) return false;
    Dim length = x->shape.dims[1];
    for (int group = LARGEST_GROUP; group >= SMALLEST_GROUP; group /= 2) {
        if (length->value % group != 0) continue;
        Shape grouped = SHAPE(x->shape.dims[0], dim_divi(length, group), dim(g, group));
        Value *scale = one_per_group(g, reshape(g, form->scale, grouped)),
              *zero = one_per_group(g, reshape(g, form->zero, grouped));
        if (!scale || !zero) continue;
        grouped.dims[2] = dim(g, 1);
        *form = (Dequantized){form->steps, broadcast(g, zero, grouped), broadcast(g, scale, grouped)};
        return true;
    }
    return false;
}
