// Folds constant factors, so that scales, smoothing and normalization cost one multiply-add after a product, and moves
// conversions so that what is stored stays narrow.
#include "compile/dequantized.h"

#include <math.h>

enum { LONGEST_CHAIN = 12 };

static bool is_finite(Graph *g, Value *x) {
    double low, high;
    return fixed_range(g, x, &low, &high) && isfinite(low) && isfinite(high);
}

static bool is_positive(Graph *g, Value *x) {
    double low, high;
    return fixed_range(g, x, &low, &high) && low > 0 && isfinite(high);
}

// A product's sums as F32, less any terms for zero points.
static bool is_sums(const Value *x) {
    if (x->type != TYPE_F32) return false;
    if (value_is(x, SCALAR_CAST) && x->inputs[0]->type == TYPE_I32)
        for (x = x->inputs[0]; value_is(x, SCALAR_SUB);) x = x->inputs[0];
    return op_takes_epilogue(x->op);
}

// sums * scale + shift, in F32.
typedef struct Affine {
    Value *sums, *scale, *shift;
} Affine;

static bool as_affine(Pass *pass, Value *x, Affine *form, int depth) {
    Graph *g = pass->g;
    if (is_sums(x)) {
        *form = (Affine){x, real(g, TYPE_F32, 1), real(g, TYPE_F32, 0)};
        return true;
    }
    int free = free_operand(x);
    Scalar op = x->attributes.scalar;
    bool scales = op == SCALAR_MUL || (op == SCALAR_DIV && free == 0);
    bool shifts = op == SCALAR_ADD || (op == SCALAR_SUB && free == 0);
    if (free < 0 || depth == LONGEST_CHAIN || !(scales || shifts || is_float_cast(x))) return false;
    if (use_count(pass, x->inputs[free]) > 1 || !as_affine(pass, x->inputs[free], form, depth + 1)) return false;
    if (op == SCALAR_CAST) return true;
    Value *operand = cast(g, x->inputs[!free], TYPE_F32);
    if (scales && !known_real(form->shift, 0) && !is_finite(g, binary(g, op, form->shift, operand))) return false;
    if (scales) form->scale = binary(g, op, form->scale, operand);
    if (shifts || !known_real(form->shift, 0)) form->shift = binary(g, op, form->shift, operand);
    return true;
}

static Value *one_multiply_add(Pass *pass, Value *x) {
    Graph *g = pass->g;
    Affine form;
    if (x->op != OP_POINTWISE || value_is(x, SCALAR_CAST) || !as_affine(pass, x, &form, 0)) return NULL;
    return cast(g, binary(g, SCALAR_ADD, binary(g, SCALAR_MUL, form.sums, form.scale), form.shift), x->type);
}

// Whether x can take a positive constant factor with no further multiplication at run time.
static bool absorbs(Pass *pass, Value *x, int depth) {
    Dequantized form;
    if (is_fixed(x) || (as_dequantized(pass->g, x, &form) && is_fixed(form.scale))) return true;
    if (x->op != OP_POINTWISE || depth == LONGEST_CHAIN || use_count(pass, x) > 1) return false;
    switch (x->attributes.scalar) {
    case SCALAR_CAST: return is_float_cast(x) && absorbs(pass, x->inputs[0], depth + 1);
    case SCALAR_MUL: return free_operand(x) >= 0;
    case SCALAR_DIV: return free_operand(x) == 0;
    case SCALAR_ADD:
    case SCALAR_SUB:
    case SCALAR_MIN:
    case SCALAR_MAX: return absorbs(pass, x->inputs[0], depth + 1) && absorbs(pass, x->inputs[1], depth + 1);
    default: return false;
    }
}

// x * factor, in F32, with the factor moved to where it costs least.
static Value *scaled(Pass *pass, Value *x, Value *factor, int depth) {
    Graph *g = pass->g;
    Dequantized form;
    if (known_real(x, 0)) return cast(g, x, TYPE_F32);
    if (!is_fixed(x) && as_dequantized(g, x, &form) && is_fixed(form.scale)) {
        form.scale = binary(g, SCALAR_MUL, form.scale, factor);
        return from_dequantized(g, form, TYPE_F32);
    }
    if (is_fixed(x) || !absorbs(pass, x, depth) || !is_positive(g, factor))
        return binary(g, SCALAR_MUL, cast(g, x, TYPE_F32), factor);
    Scalar op = x->attributes.scalar;
    if (op == SCALAR_CAST) return scaled(pass, x->inputs[0], factor, depth + 1);
    if (op != SCALAR_MUL && op != SCALAR_DIV)
        return binary(g, op, scaled(pass, x->inputs[0], factor, depth + 1),
                      scaled(pass, x->inputs[1], factor, depth + 1));
    int free = free_operand(x);
    return scaled(pass, x->inputs[free], binary(g, op, factor, cast(g, x->inputs[!free], TYPE_F32)), depth + 1);
}

// The two spellings of quantize(): saturate(steps), and saturate(round(steps) + zero).
typedef struct Quantizing {
    Value *steps, *zero;
} Quantizing;

static Quantizing as_quantizing(Graph *g, const Value *x) {
    Value *inner = x->inputs[0];
    if (value_is(inner, SCALAR_ADD) && value_is(inner->inputs[0], SCALAR_ROUND) && is_fixed(inner->inputs[1]))
        return (Quantizing){inner->inputs[0]->inputs[0], inner->inputs[1]};
    return (Quantizing){inner, real(g, inner->type, 0)};
}

static bool lies_within(Graph *g, Value *x, double centre, double distance) {
    double low, high;
    return fixed_range(g, x, &low, &high) && low >= centre - distance && high <= centre + distance;
}

static Value *simplify_quantize(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!value_is(x, SCALAR_SATURATE) || x->inputs[0]->type != TYPE_F32) return NULL;
    Quantizing to = as_quantizing(g, x);
    Dequantized from;
    if (as_dequantized(g, to.steps, &from) && from.steps->type == x->type && lies_within(g, from.scale, 1, 1e-3) &&
        lies_within(g, binary(g, SCALAR_SUB, from.zero, to.zero), 0, 0))
        return from.steps;
    int free = free_operand(to.steps);
    if (!(value_is(to.steps, SCALAR_DIV) && free == 0) && !(value_is(to.steps, SCALAR_MUL) && free >= 0)) return NULL;
    Value *factor = binary(g, to.steps->attributes.scalar, real(g, TYPE_F32, 1), to.steps->inputs[!free]);
    if (!is_positive(g, factor)) return NULL;
    Value *steps = scaled(pass, to.steps->inputs[free], factor, 0);
    if (known_real(to.zero, 0)) return saturate(g, steps, x->type);
    return saturate(g, binary(g, SCALAR_ADD, unary(g, SCALAR_ROUND, steps), to.zero), x->type);
}

// Where a chain of operations with constants begins, when the chain ends in a narrowing conversion; else NULL.
static Value *narrowed_source(Value *x) {
    if (!value_is(x, SCALAR_SATURATE) && !(is_float_cast(x) && dtype_bytes(x->type) == 2)) return NULL;
    for (int depth = 0; depth < LONGEST_CHAIN && free_operand(x) >= 0; depth++) x = x->inputs[free_operand(x)];
    return x;
}

// The chain from `source` to x, done on `other`. `model` is the view that takes constants to other's shape.
static Value *replay(Graph *g, Value *x, const Value *source, Value *other, const Value *model) {
    if (x == source) return other;
    Value *operands[3];
    for (int i = 0; i < x->input_count; i++)
        operands[i] =
            i == free_operand(x) ? replay(g, x->inputs[i], source, other, model) : view_like(g, x->inputs[i], model);
    return pointwise(g, x->attributes.scalar, x->type, operands);
}

static Value *narrow_early(Pass *pass, Value *x, int depth);

// Each part is narrowed by the kernel that makes it, and written straight into place.
static Value *narrow_parts(Pass *pass, Value *x, Value *whole, int depth) {
    Graph *g = pass->g;
    int axis = whole->attributes.axis;
    Value **parts = NEW_ARRAY(&g->arena, Value *, whole->input_count);
    Dim start = dim(g, 0), index[MAX_RANK];
    for (int i = 0; i < whole->input_count; i++) {
        Value *part = whole->inputs[i];
        shape_axes(&part->shape, index);
        index[axis] = dim_add(index[axis], start);
        start = dim_add(start, part->shape.dims[axis]);
        parts[i] =
            narrow_early(pass, replay(g, x, whole, part, &(Value){.shape = part->shape, .index = index}), depth + 1);
    }
    return concat(g, parts, whole->input_count, axis);
}

// A large slice of a computed float is narrowed before it is cut out, by the kernel that makes the float.
static Value *narrow_before_slicing(Pass *pass, Value *x, Value *part, int depth) {
    enum { SMALLEST_SHARE = 4 };
    Graph *g = pass->g;
    Value *whole = part->inputs[0];
    Dequantized form;
    if (whole->op != OP_POINTWISE || whole->shape.rank != part->shape.rank || part->inverse) return NULL;
    const Value *stored = is_float_cast(whole) && dtype_bytes(whole->type) == 4 ? whole->inputs[0] : whole;
    if (dtype_bytes(stored->type) <= dtype_bytes(x->type) || as_dequantized(g, whole, &form)) return NULL;
    if (dim_typical(value_count(g, part)) < dim_typical(value_count(g, whole)) / SMALLEST_SHARE) return NULL;
    Dim index[MAX_RANK];
    for (int axis = 0; axis < part->shape.rank; axis++) {
        Dim size = part->shape.dims[axis], start = dim_sub(part->index[axis], dim_axis(axis, size));
        if (start->axes || (size != whole->shape.dims[axis] && (!dim_is_constant(size) || size->value < 1)))
            return NULL;
        index[axis] = dim_clamp(dim_sub(dim_axis(axis, whole->shape.dims[axis]), start), dim(g, 0), dim_addi(size, -1));
    }
    Value *narrow = replay(g, x, part, whole, &(Value){.shape = whole->shape, .index = index});
    return view_like(g, narrow_early(pass, narrow, depth + 1), part);
}

static Value *narrow_early(Pass *pass, Value *x, int depth) {
    Value *simpler = simplify_quantize(pass, x), *moved = NULL;
    if (simpler) x = simpler;
    Value *source = depth < LONGEST_CHAIN ? narrowed_source(x) : NULL;
    bool narrows = source && (value_is(x, SCALAR_SATURATE) || dtype_bytes(source->type) > dtype_bytes(x->type));
    if (narrows && source->op == OP_CONCAT) moved = narrow_parts(pass, x, source, depth);
    if (narrows && source->op == OP_VIEW) moved = narrow_before_slicing(pass, x, source, depth);
    return moved ? moved : x;
}

static Value *narrow(Pass *pass, Value *x) { return narrow_early(pass, x, 0); }

// The maximum of dequantized values is the dequantized maximum, and the maximum of widened ones the widened maximum.
static Value *narrow_maximum(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (x->op != OP_REDUCE || x->attributes.scalar != SCALAR_MAX) return NULL;
    Value *input = x->inputs[0], *base = value_base(input);
    unsigned axes = x->attributes.axes;
    Dequantized form;
    if (as_dequantized(g, input, &form) && value_count(g, compact(g, input, axes))->low > 0) {
        form = (Dequantized){form.steps, steady_along(g, form.zero, axes), steady_along(g, form.scale, axes)};
        if (!form.zero || !form.scale || !is_positive(g, form.scale)) return NULL;
        form.steps = reduce(g, SCALAR_MAX, form.steps, axes);
        return from_dequantized(g, form, x->type);
    }
    if (input == base || !is_float_cast(base) || dtype_bytes(base->type) != 4) return NULL;
    return cast(g, reduce(g, SCALAR_MAX, view_like(g, base->inputs[0], input), axes), x->type);
}

// Parts that are all dequantized from one type are joined in that type.
static Value *narrow_concat(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (x->op != OP_CONCAT || x->attributes.axis != x->shape.rank - 1) return NULL;
    int count = x->input_count, axis = x->attributes.axis;
    Value **steps = NEW_ARRAY(&g->arena, Value *, 3 * count), **zeros = steps + count, **scales = zeros + count;
    for (int i = 0; i < count; i++) {
        Dequantized form;
        if (!as_dequantized(g, x->inputs[i], &form) || (i && form.steps->type != steps[0]->type)) return NULL;
        if ((varying_axes(form.zero) | varying_axes(form.scale)) & ~(1U << axis)) return NULL;
        steps[i] = form.steps;
        zeros[i] = compact(g, form.zero, 1U << axis);
        scales[i] = compact(g, form.scale, 1U << axis);
        if (!zeros[i]->constant || !scales[i]->constant) return NULL;
    }
    Value *zero = concat(g, zeros, count, axis);
    Dequantized whole = {concat(g, steps, count, axis), lies_within(g, zero, 0, 0) ? NULL : zero,
                         concat(g, scales, count, axis)};
    return from_dequantized(g, whole, x->type);
}

void fold_scales(Compiler *compiler) {
    static const Rule rules[] = {one_multiply_add, narrow, narrow_maximum, narrow_concat};
    rewrite(compiler, rules, COUNT_OF(rules), NULL);
}
