// Reads expressions as weighted sums, and writes them again as chains of multiply-adds.
//
// This reorders float arithmetic, so it is done only after a product or before a rounding to few bits, where the last
// bit decides nothing.
#include "compile/rewrites/linear.h"

#include "compile/analyses/dequantized.h"

#include <float.h>

enum { MOST_TERMS = 4, LONGEST_CHAIN = 16 };
// Parts of a step, and a ratio of scales, that are too small to change what a value rounds to.
static const double CLAMP_MARGIN = 0.25, SHIFT_MARGIN = 0.1, SCALE_MARGIN = 1e-3;

// shift + the sum of value * scale over the terms. The constants are F32.
typedef struct Linear {
    int count;
    struct Term {
        Value *value, *scale;
    } terms[MOST_TERMS];
    Value *shift;
} Linear;

static Value *times(Graph *g, Value *a, Value *b) {
    return known_real(a, 0) ? real(g, TYPE_F32, 0) : binary(g, SCALAR_MUL, cast(g, a, TYPE_F32), b);
}

// A table that repeats along merged axes, such as one entry a position in every sequence. Folded, it is all repeats.
static bool is_repeating_table(Graph *g, Value *x) {
    if (x->op != OP_VIEW || !is_fixed(x) || __builtin_popcount(varying_axes(x)) < 2) return false;
    return dim_typical(value_count(g, compact(g, x, varying_axes(x)))) > value_count(g, x->inputs[0])->value;
}

// Whether two small tables, such as one by channel and one by pixel, would fold into a large one.
static bool multiply_out(Graph *g, Value *a, Value *b) {
    enum { SMALL_TABLE = 4096 };
    unsigned left = varying_axes(a), right = varying_axes(b);
    if (!a->shape.rank || !(left & ~right) || !(right & ~left)) return false;
    return dim_typical(value_count(g, compact(g, b, left | right))) > SMALL_TABLE;
}

// Adds x * scale to the form, which has room for `room` more terms.
static void collect(Pass *pass, Value *x, Value *scale, Linear *form, int room, int depth) {
    Graph *g = pass->g;
    if (is_fixed(x)) {
        form->shift = binary(g, SCALAR_ADD, form->shift, times(g, x, scale));
        return;
    }
    Value *base = value_base(x), *operands[2] = {0};
    // What is read from bytes is recomputed by each reader anyway, so it may be taken apart however many those are.
    bool opens = base->op == OP_POINTWISE && depth < LONGEST_CHAIN && !is_widened_byte(base) &&
                 (is_reading_of_bytes(base) || (x == base && (depth == 0 || use_count(pass, x) == 1)));
    for (int i = 0; opens && i < MIN(base->input_count, 2); i++)
        operands[i] = x == base ? base->inputs[i] : view_like(g, base->inputs[i], x);
    if (x != base && is_widened_byte(base)) x = view_like(g, base->inputs[0], x);
    int free = free_operand(base);
    Scalar op = base->attributes.scalar;
    if (opens && free >= 0 && base->input_count == 2)
        opens = !is_repeating_table(g, operands[!free]) && !multiply_out(g, scale, operands[!free]);
    if (opens && is_float_cast(base))
        collect(pass, operands[0], scale, form, room, depth + 1);
    else if (opens && ((op == SCALAR_MUL && free >= 0) || (op == SCALAR_DIV && free == 0)))
        collect(pass, operands[free], binary(g, op, scale, cast(g, operands[!free], TYPE_F32)), form, room, depth + 1);
    else if (opens && (op == SCALAR_ADD || op == SCALAR_SUB) && (free >= 0 || room > 1)) {
        int before = form->count;
        collect(pass, operands[0], scale, form, room - (free < 0), depth + 1);
        collect(pass, operands[1], op == SCALAR_SUB ? unary(g, SCALAR_NEG, scale) : scale, form,
                room - (form->count - before), depth + 1);
    } else
        form->terms[form->count++] = (struct Term){cast(g, x, TYPE_F32), scale};
}

// x * scale + shift as a form of up to `room` terms. False when a constant of it would not be finite.
static bool as_linear(Pass *pass, Value *x, Value *scale, Value *shift, int room, Linear *form) {
    *form = (Linear){.shift = shift};
    collect(pass, x, scale, form, room, 0);
    for (int i = 0; i < form->count; i++)
        if (!fixed_is_near(pass->g, form->terms[i].scale, 0, FLT_MAX)) return false;
    return form->count > 0 && fixed_is_near(pass->g, form->shift, 0, FLT_MAX);
}

Value *narrow_source(Pass *pass, Value *x, Value **scale, Value **shift) {
    Graph *g = pass->g;
    Linear form;
    if (!as_linear(pass, x, real(g, TYPE_F32, 1), real(g, TYPE_F32, 0), 1, &form)) return NULL;
    Value *term = form.terms[0].value, *wide = value_base(term);
    if (!value_is(wide, SCALAR_CAST)) return NULL;
    *scale = broadcast(g, form.terms[0].scale, x->shape);
    *shift = broadcast(g, form.shift, x->shape);
    return term == wide ? wide->inputs[0] : view_like(g, wide->inputs[0], term);
}

static Value *from_linear(Graph *g, const Linear *form) {
    Value *total = form->shift;
    for (int i = 0; i < form->count; i++)
        total = binary(g, SCALAR_ADD, binary(g, SCALAR_MUL, form->terms[i].value, form->terms[i].scale), total);
    return total;
}

// A product's sums as F32, less any terms for zero points.
static bool is_sums(const Value *x) {
    if (value_is(x, SCALAR_CAST) && x->inputs[0]->type == TYPE_I32)
        for (x = x->inputs[0]; value_is(x, SCALAR_SUB);) x = x->inputs[0];
    return op_takes_epilogue(x->op);
}

static bool follows_sums(const Value *x) {
    for (int depth = 0; depth < LONGEST_CHAIN && free_operand(x) >= 0 && !is_sums(x); depth++)
        x = x->inputs[free_operand(x)];
    return is_sums(x);
}

Value *one_multiply_add(Pass *pass, Value *x) {
    Graph *g = pass->g;
    Scalar op = x->attributes.scalar;
    Linear form;
    if (x->op != OP_POINTWISE || !scalar_is_arithmetic(op) || dtype_info(x->type)->class != CLASS_F32) return NULL;
    if (!follows_sums(x) || !as_linear(pass, x, real(g, TYPE_F32, 1), real(g, TYPE_F32, 0), 1, &form)) return NULL;
    return is_sums(form.terms[0].value) ? cast(g, from_linear(g, &form), x->type) : NULL;
}

// The form as a value about to be saturated to `type`. A positive scale and the shift pass through a clamp such as a
// Relu, to join the multiply-add inside it, and a clamp that the saturation does anyway is dropped.
static Value *write_steps(Pass *pass, const Linear *form, DType type, bool may_drop, int depth) {
    Graph *g = pass->g;
    Value *clamp = form->terms[0].value, *scale = form->terms[0].scale;
    if (is_float_cast(clamp)) clamp = clamp->inputs[0];
    int free = free_operand(clamp);
    bool lower = value_is(clamp, SCALAR_MAX);
    Linear inner;
    if (form->count > 1 || free < 0 || depth == 2 || !(lower || value_is(clamp, SCALAR_MIN)) ||
        use_count(pass, clamp) > 1 || use_count(pass, clamp->inputs[free]) > 1 || !fixed_is_positive(g, scale) ||
        !as_linear(pass, clamp->inputs[free], scale, form->shift, MOST_TERMS, &inner))
        return from_linear(g, form);
    Value *limit = binary(g, SCALAR_ADD, times(g, clamp->inputs[!free], scale), form->shift);
    double low, high;
    bool idle =
        may_drop && fixed_range(g, limit, &low, &high) &&
        (lower ? high < dtype_info(type)->lowest + CLAMP_MARGIN : low > dtype_info(type)->highest - CLAMP_MARGIN);
    Value *steps = write_steps(pass, &inner, type, may_drop, depth + 1);
    return idle ? steps : binary(g, clamp->attributes.scalar, steps, limit);
}

static bool undoes_dequantizing(Graph *g, const Linear *form, Value *zero, DType type) {
    const Value *read = form->terms[0].value;
    return form->count == 1 && is_widened_byte(read) && read->inputs[0]->type == type &&
           fixed_is_near(g, form->terms[0].scale, 1, SCALE_MARGIN) &&
           fixed_is_near(g, binary(g, SCALAR_ADD, form->shift, zero), 0, dtype_is_float(type) ? 0 : SHIFT_MARGIN);
}

// quantize() spells saturate(steps), or saturate(round(steps) + zero).
Value *simplify_quantize(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!value_is(x, SCALAR_SATURATE) || x->inputs[0]->type != TYPE_F32) return NULL;
    Value *steps = x->inputs[0], *zero = real(g, TYPE_F32, 0);
    bool has_zero =
        value_is(steps, SCALAR_ADD) && value_is(steps->inputs[0], SCALAR_ROUND) && is_fixed(steps->inputs[1]);
    if (has_zero) {
        zero = steps->inputs[1];
        steps = steps->inputs[0]->inputs[0];
    }
    Linear form;
    if (!as_linear(pass, steps, real(g, TYPE_F32, 1), real(g, TYPE_F32, 0), MOST_TERMS, &form)) return NULL;
    if (undoes_dequantizing(g, &form, zero, x->type)) return form.terms[0].value->inputs[0];
    steps = write_steps(pass, &form, x->type, !has_zero, 0);
    return saturate(g, has_zero ? binary(g, SCALAR_ADD, unary(g, SCALAR_ROUND, steps), zero) : steps, x->type);
}
