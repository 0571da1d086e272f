// Moves conversions so that what is stored between kernels stays narrow.
#include "compile/analyses/dequantized.h"
#include "compile/rewrites/blocks.h"
#include "compile/rewrites/channels.h"
#include "compile/rewrites/concats.h"
#include "compile/rewrites/gathers.h"
#include "compile/rewrites/linear.h"
#include "compile/rewrites/pads.h"

enum { LONGEST_CHAIN = 12 };

// The concatenations that grow: by id before the pass, and those that stand for them.
typedef struct Growing {
    const bool *before;
    Map now;
} Growing;

static bool grows(Pass *pass, const Value *x) { return map_find(&((Growing *)pass->state)->now, &x->id, sizeof x->id); }

static Value *note_growing(Pass *pass, Value *x, bool growing) {
    if (growing && x->op == OP_CONCAT) *map_slot(&((Growing *)pass->state)->now, &x->id, sizeof x->id) = x;
    return x;
}

// The operand that a chain comes through: the only one that is not constant, or a concatenation that a stored skip
// connection is added to. Else -1.
static int chain_operand(Value *x) {
    for (int i = 0; i < 2 && value_is(x, SCALAR_ADD) && free_operand(x) < 0; i++) {
        Value *skip = value_base(x->inputs[!i]), *whole = x->inputs[i];
        bool is_stored = is_reading_of_bytes(skip) || (is_float_cast(skip) && dtype_bytes(skip->inputs[0]->type) == 2);
        if (whole->op == OP_CONCAT && dtype_bytes(whole->type) == 4 && is_stored) return i;
    }
    return free_operand(x);
}

// Where a chain of operations with constants begins, when the chain ends in a narrowing conversion; else NULL.
static Value *narrowed_source(Value *x) {
    if (!value_is(x, SCALAR_SATURATE) && !(is_float_cast(x) && dtype_bytes(x->type) == 2)) return NULL;
    for (int depth = 0; depth < LONGEST_CHAIN && chain_operand(x) >= 0; depth++) x = x->inputs[chain_operand(x)];
    return x;
}

// The chain from `source` to x, done on `other`. `model` is the view that takes constants to other's shape.
static Value *replay(Graph *g, Value *x, const Value *source, Value *other, const Value *model) {
    if (x == source) return other;
    Value *operands[3];
    for (int i = 0; i < x->input_count; i++)
        operands[i] =
            i == chain_operand(x) ? replay(g, x->inputs[i], source, other, model) : view_like(g, x->inputs[i], model);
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
    return note_growing(pass, concat(g, parts, whole->input_count, axis), grows(pass, whole));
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
    // Each reader of a growing concatenation has a chain of its own, and a part's kernel would have to do them all.
    if (narrows && source->op == OP_CONCAT && (x->inputs[0] == source || !grows(pass, source)))
        moved = narrow_parts(pass, x, source, depth);
    if (narrows && source->op == OP_VIEW) moved = narrow_before_slicing(pass, x, source, depth);
    return moved ? moved : x;
}

static Value *narrow(Pass *pass, Value *x) {
    return narrow_early(pass, note_growing(pass, x, ((Growing *)pass->state)->before[pass->old->id]), 0);
}

// The maximum of dequantized values is the dequantized maximum, and the maximum of widened ones the widened maximum.
static Value *narrow_maximum(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (x->op != OP_REDUCE || x->attributes.scalar != SCALAR_MAX) return NULL;
    Value *input = x->inputs[0], *base = value_base(input);
    unsigned axes = x->attributes.axes;
    Dequantized form;
    if (as_dequantized(g, input, &form) && value_count(g, compact(g, input, axes))->low > 0) {
        form = (Dequantized){form.steps, steady_along(g, form.zero, axes), steady_along(g, form.scale, axes)};
        if (!form.zero || !form.scale || !fixed_is_positive(g, form.scale)) return NULL;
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
    Dequantized whole = {note_growing(pass, concat(g, steps, count, axis), grows(pass, x)),
                         fixed_is_near(g, zero, 0, 0) ? NULL : zero, concat(g, scales, count, axis)};
    return from_dequantized(g, whole, x->type);
}

void fold_scales(Compiler *compiler) {
    static const Rule rules[] = {one_multiply_add,
                                 narrow,
                                 narrow_maximum,
                                 narrow_concat,
                                 gather_before_widening,
                                 gather_before_cast,
                                 gather_both_axes,
                                 join_tables,
                                 window_sum_as_convolution,
                                 read_slice_in_place,
                                 blocks_as_taps,
                                 blocks_without_borders};
    rewrite(compiler, rules, COUNT_OF(rules),
            &(Growing){find_growing_concats(compiler->g), .now.arena = &compiler->g->arena});
}
