// Takes a dequantized value apart, back to what was quantized.
#include "compile/analyses/rounding.h"

#include "compile/analyses/dequantized.h"

#include <math.h>

enum { LONGEST_QUANTIZING = 8 }; // operations

Value *unscaled(Graph *g, Value *x, double *factor) {
    bool divides = value_is(value_base(x), SCALAR_DIV);
    for (int side = divides; side < 2 && (divides || value_is(value_base(x), SCALAR_MUL)); side++) {
        double number;
        if (!real_literal(value_base(x)->inputs[side], &number) || !(number > 0) || isinf(number)) continue;
        *factor *= divides ? 1 / number : number;
        return unscaled(g, viewed_operand(g, x, !side), factor);
    }
    return x;
}

static bool is_usable(double scale) { return scale > 0 && isnormal((float)scale); }

static bool read_steps(Graph *g, Value *x, Dequantized *form, double *step, double *zero) {
    if (!as_dequantized(g, x, form) || !real_literal(form->scale, step) || !real_literal(form->zero, zero))
        return false;
    DType type = form->steps->type;
    return is_usable(*step) && (type == TYPE_I8 || type == TYPE_U8 || type == TYPE_F8E4M3);
}

// Arithmetic with numbers on a repetition, as of keys that heads share, as a repetition of its result.
static Value *repeated_last(Graph *g, Value *x, int depth) {
    const Value *base = value_base(x);
    int free = depth < LONGEST_QUANTIZING ? free_operand(base) : -1;
    Value *inner = free < 0 ? NULL : repeated_last(g, viewed_operand(g, x, free), depth + 1), *operands[3];
    if (!inner || dim_typical(value_count(g, value_base(inner))) >= dim_typical(value_count(g, inner))) return x;
    for (int i = 0; i < base->input_count; i++) {
        Number number;
        if (i != free && !known_number(base->inputs[i], &number)) return x;
        operands[i] = i == free ? value_base(inner) : literal(g, base->inputs[i]->type, number);
    }
    return view_like(g, pointwise(g, base->attributes.scalar, base->type, operands), inner);
}

Value *as_steps(Graph *g, Value *x, double *step) {
    Dequantized form;
    double zero;
    if (!read_steps(g, x, &form, step, &zero)) return NULL;
    form.steps = repeated_last(g, form.steps, 0);
    Value *steps = cast(g, value_base(form.steps), TYPE_F32);
    if (zero != 0) steps = binary(g, SCALAR_SUB, steps, real(g, TYPE_F32, zero));
    return form.steps->op == OP_VIEW ? view_like(g, steps, form.steps) : steps;
}

Value *unrounded(Graph *g, Value *x, ToSteps *rounding, double *step) {
    Dequantized form;
    double zero, added, scale = 1;
    if (!read_steps(g, x, &form, step, &zero) || !value_is(value_base(form.steps), SCALAR_SATURATE)) return NULL;
    x = viewed_operand(g, form.steps, 0);
    if (zero != 0) {
        if (!value_is(value_base(x), SCALAR_ADD) || !real_literal(value_base(x)->inputs[1], &added) || added != zero)
            return NULL;
        x = viewed_operand(g, x, 0);
        if (!value_is(value_base(x), SCALAR_ROUND)) return NULL;
        x = viewed_operand(g, x, 0);
    }
    x = unscaled(g, x, &scale);
    const DTypeInfo *info = dtype_info(form.steps->type);
    *rounding = (ToSteps){(float)scale, (float)(info->lowest - zero), (float)(info->highest - zero),
                          form.steps->type == TYPE_F8E4M3};
    return is_usable(scale) ? x : NULL;
}

bool add_rounding(ToSteps *list, ToSteps rounding, double step, double *unit) {
    int at = 0;
    while (at < MOST_ROUNDINGS && list[at].scale != 0) at++;
    if (at == MOST_ROUNDINGS || !is_usable(rounding.scale * *unit)) return false;
    rounding.scale = (float)(rounding.scale * *unit);
    list[at] = rounding;
    *unit = step;
    return true;
}
