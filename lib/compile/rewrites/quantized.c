// Turns float products of dequantized values into 8-bit products, with scales and zero points applied to the sums.
#include "compile/rewrites/quantized.h"

#include "compile/analyses/dequantized.h"
#include "compile/rewrites/pads.h"

// One side of a product. `zero` and `scale` have size 1 along the axes that are summed over.
typedef struct Side {
    Value *steps, *zero, *scale;
} Side;

static unsigned all_axes(const Value *x) { return (1U << x->shape.rank) - 1; }

static bool is_depthwise(const Value *product) {
    const Shape *weights = &product->inputs[1]->shape;
    return product->op == OP_CONV && dim_is(weights->dims[0], product->attributes.conv.groups) &&
           dim_is(weights->dims[weights->rank - 1], 1);
}

static unsigned summed_axes(const Value *product, int side) {
    unsigned last = 1U << (product->shape.rank - 1);
    if (product->op == OP_MATMUL) return last;
    return all_axes(product) & ~1U & ~(side == 0 && is_depthwise(product) ? last : 0);
}

static bool read_side(Graph *g, const Value *product, int number, Dequantized form, Side *side) {
    unsigned summed = summed_axes(product, number);
    *side = (Side){form.steps, steady_along(g, form.zero, summed), steady_along(g, form.scale, summed)};
    if (!side->zero || !side->scale) return false;
    if (!dtype_is_float(form.steps->type) && dtype_info(form.steps->type)->bits < 8)
        side->steps = cast(g, form.steps, TYPE_I8);
    if (form.steps->constant && form.steps->type == TYPE_U8 && known_real(side->zero, 128)) {
        side->steps = bitcast(g, binary(g, SCALAR_XOR, form.steps, integer(g, TYPE_U8, 128)), TYPE_I8);
        side->zero = compact(g, broadcast(g, real(g, TYPE_F32, 0), form.steps->shape), 0);
    }
    return true;
}

// What has one value for each output channel of the weights, laid along the result's last axis.
static Value *by_column(Graph *g, const Value *product, Value *x) {
    int last = x->shape.rank - 1;
    return move_axis(g, x, product->op == OP_MATMUL ? last - 1 : 0, last);
}

static Value *multiply(Graph *g, const Value *product, Value *a, Value *b) {
    return product->op == OP_MATMUL ? matmul(g, a, b)
                                    : conv(g, a, b, &product->attributes.conv, product->shape.dims + 1);
}

// Padding stands for the real number 0, so an output near a border owes the zero point for fewer taps. This turns
// totals for each tap along a spatial axis into totals for each way that borders can cut the taps, and sets *kind to
// the way that applies at each of the output's positions.
static Value *total_taps_inside(Graph *g, const Value *product, int axis, Value *totals, Dim *kind) {
    const Conv *window = &product->attributes.conv;
    Dim taps = totals->shape.dims[axis], dilation = dim(g, window->dilation[axis - 1]), zero = dim(g, 0);
    Dim first = dim_sub(dim_muli(dim_axis(axis, product->shape.dims[axis]), window->stride[axis - 1]),
                        window->before[axis - 1]);
    Dim room = dim_ceil_div(dim_sub(product->inputs[0]->shape.dims[axis], first), dilation);
    Dim cut_low = dim_clamp(dim_ceil_div(dim_muli(first, -1), dilation), zero, taps);
    Dim cut_high = dim_clamp(dim_sub(taps, room), zero, taps);
    int64_t high_kinds = MIN(cut_high->high, taps->high) + 1, low_kinds = MIN(cut_low->high, taps->high) + 1;
    *kind = dim_add(dim_muli(cut_low, high_kinds), cut_high);

    Shape shape = totals->shape;
    int last = shape.rank++;
    shape.dims[last] = taps;
    shape.dims[axis] = dim(g, low_kinds * high_kinds);
    Dim index[MAX_RANK];
    shape_axes(&shape, index);
    Dim tap = index[last], low = dim_divi(index[axis], high_kinds), high = dim_mod(index[axis], dim(g, high_kinds));
    Dim inside = dim_min(dim_less(low, dim_addi(tap, 1)), dim_less(tap, dim_sub(taps, high)));
    index[axis] = tap;
    Value *kept =
        binary(g, SCALAR_MUL, view(g, totals, shape, index), cast(g, index_value(g, shape, inside), TYPE_I32));
    shape.rank--;
    return reshape(g, reduce(g, SCALAR_ADD, kept, 1U << last), shape);
}

// For each output, the zero point times the sum of the weights that meet real input.
static Value *zero_point_term(Graph *g, const Value *product, Value *zero, Value *b) {
    int last = b->shape.rank - 1;
    Value *totals = reduce(g, SCALAR_ADD, cast(g, b, TYPE_I32), 1U << last);
    if (product->op == OP_MATMUL) return binary(g, SCALAR_MUL, cast(g, zero, TYPE_I32), by_column(g, product, totals));
    Dim index[MAX_RANK];
    int order[MAX_RANK];
    shape_axes(&product->shape, index);
    for (int axis = 0; axis <= last; axis++) order[axis] = axis == 0 ? last : axis == last ? 0 : axis;
    totals = permute(g, totals, order);
    for (int axis = 1; axis < last; axis++) totals = total_taps_inside(g, product, axis, totals, &index[axis]);
    return view(g, binary(g, SCALAR_MUL, cast(g, zero, TYPE_I32), totals), product->shape, index);
}

static bool is_transposed(const Value *product) {
    for (int i = 0; i < MAX_SPATIAL; i++)
        if (product->attributes.conv.spread[i] > 1) return true;
    return false;
}

// The product of (a's steps - a's zero) and b.
static Value *centred_product(Graph *g, const Value *product, const Side *a, Value *b) {
    Value *sums = multiply(g, product, a->steps, b);
    if (known_real(a->zero, 0)) return sums;
    if (!is_transposed(product)) return binary(g, SCALAR_SUB, sums, zero_point_term(g, product, a->zero, b));
    Shape image = a->steps->shape; // neighbouring outputs meet different taps, so the term is a whole image
    image.dims[0] = a->zero->shape.dims[0];
    return binary(g, SCALAR_SUB, sums, multiply(g, product, broadcast(g, cast(g, a->zero, a->steps->type), image), b));
}

// For each output, the sum of the (steps - zero) of `a` that it reads.
static Value *input_totals(Graph *g, const Value *product, const Side *a) {
    Shape shape = product->inputs[1]->shape;
    int last = shape.rank - 1, groups = product->op == OP_CONV ? product->attributes.conv.groups : 1;
    shape.dims[product->op == OP_CONV ? 0 : last - 1] = dim(g, groups);
    Value by_group = *product;
    by_group.shape.dims[last] = dim(g, groups);
    Value *totals = centred_product(g, &by_group, a, broadcast(g, integer(g, TYPE_I8, 1), shape));
    Dim index[MAX_RANK];
    shape_axes(&product->shape, index);
    index[last] = dim_div(index[last], dim_divi(product->shape.dims[last], groups));
    return view(g, totals, product->shape, index);
}

static bool reads_outside(const Value *product) {
    const Conv *window = &product->attributes.conv;
    for (int i = 0; i < product->shape.rank - 2; i++) {
        Dim last = dim_add(dim_muli(dim_addi(product->shape.dims[1 + i], -1), window->stride[i]),
                           dim_muli(dim_addi(product->inputs[1]->shape.dims[1 + i], -1), window->dilation[i]));
        if (!dim_is(window->before[i], 0) || !dim_known_less(last, product->inputs[0]->shape.dims[1 + i])) return true;
    }
    return false;
}

// Takes explicit pads off a convolution's steps and into its window. Returns their code for each channel, or NULL.
static Value *take_off_pads(Graph *g, Value *product, Value **steps) {
    int last = product->shape.rank - 1;
    Value *codes = NULL;
    for (int axis = last - 1; axis > 0; axis--) {
        Padded padded;
        if (!as_padded(g, *steps, axis, &padded)) continue;
        if (varying_axes(padded.fill) & ~(1U << last)) return NULL;
        Value *fill = cast(g, compact(g, padded.fill, 1U << last), TYPE_I32);
        if (codes && !fixed_is_near(g, binary(g, SCALAR_SUB, fill, codes), 0, 0)) return NULL;
        codes = fill;
        *steps = padded.inside;
        product->attributes.conv.before[axis - 1] = padded.before;
    }
    return codes;
}

// The steps plus 128, or NULL if another reader may share them, back as far as the activation function.
static Value *as_unsigned(Pass *pass, Value *steps) {
    Graph *g = pass->g;
    Value *stored = value_base(steps);
    if (!value_is(stored, SCALAR_SATURATE) || stored->type != TYPE_I8) return NULL;
    for (Value *x = stored;; x = value_base(x->inputs[free_operand(x)])) {
        if (use_count(pass, x) > 1 || is_widened_byte(x)) return NULL;
        if (free_operand(x) < 0 || value_is(x, SCALAR_MAX) || value_is(x, SCALAR_MIN)) break;
    }
    Value *raised =
        saturate(g, binary(g, SCALAR_ADD, stored->inputs[0], real(g, stored->inputs[0]->type, 128)), TYPE_U8);
    return stored == steps ? raised : view_like(g, raised, steps);
}

Value *unsigned_convolution(Pass *pass, Value *x) {
    Graph *g = pass->g;
    const Value *old = pass->old->inputs[0], *sums = x->inputs[0];
    Value *owed = x->inputs[1], *expected = zero_point_term(g, old, integer(g, TYPE_I32, -128), old->inputs[1]);
    Value *table = value_base(owed);
    if (!table->constant || owed == table || value_count(g, table) != value_count(g, value_base(expected))) return NULL;
    Value *entries = reshape(g, value_base(expected), table->shape);
    if (view_like(g, entries, owed) != expected || !fixed_is_near(g, binary(g, SCALAR_SUB, table, entries), 0, 0))
        return NULL;
    Value *raised = as_unsigned(pass, sums->inputs[0]);
    return raised ? multiply(g, sums, raised, sums->inputs[1]) : NULL;
}

// A convolution of steps that were padded with a code for each channel, as a shifted input is. That is a convolution
// of the steps less those codes, padded with zeros, plus the codes times all the weights.
static Value *padded_product(Pass *pass, const Value *x, const Side *a, const Side *b) {
    Graph *g = pass->g;
    if (x->op != OP_CONV || is_transposed(x) || dtype_is_float(a->steps->type) || !b->steps->constant ||
        !known_real(a->zero, 0) || !known_real(b->zero, 0) || reads_outside(x))
        return NULL;
    Value *inputs[] = {a->steps, b->steps}, product = *x;
    Value *codes = take_off_pads(g, &product, &inputs[0]);
    if (!codes) return NULL;
    product.inputs = inputs;
    const Shape *shape = &b->steps->shape;
    int last = shape->rank - 1;
    Dim axes[MAX_RANK], index[MAX_RANK];
    shape_axes(shape, axes);
    for (int axis = 0; axis < last; axis++) index[axis] = dim(g, 0);
    Dim group = dim_div(axes[0], dim_divi(shape->dims[0], x->attributes.conv.groups));
    index[last] = dim_add(dim_mul(group, shape->dims[last]), axes[last]);
    Value *weighted = binary(g, SCALAR_MUL, cast(g, b->steps, TYPE_I32), view(g, codes, *shape, index));
    Value *raised = fixed_is_near(g, codes, -128, 0) ? as_unsigned(pass, inputs[0]) : NULL;
    Value *sums = multiply(g, &product, raised ? raised : inputs[0], b->steps);
    if (!raised) sums = binary(g, SCALAR_SUB, sums, zero_point_term(g, &product, integer(g, TYPE_I32, 1), weighted));
    Value *totals = by_column(g, x, reduce(g, SCALAR_ADD, weighted, summed_axes(x, 1)));
    return binary(g, SCALAR_ADD, cast(g, sums, TYPE_F32), cast(g, totals, TYPE_F32));
}

static Value *stay_in_float(Pass *pass, const Value *product, const char *reason, bool is_error) {
    Graph *g = pass->g;
    const char *node = product->origin ? product->origin : "";
    if (is_error && !pass->compiler->options->allow_fallback) {
        error_set(g->err, "node \"%s\" is quantized but cannot run in 8 bits: %s", node, reason);
        error_hint(g->err, "--allow-fallback runs such layers in float; onnx-qdq on the float model avoids them");
        graph_raise(g);
    }
    map_put(&pass->compiler->schedule.notes, node, reason);
    return NULL;
}

// Weights that are all alike, such as zeros, have been folded to floats. They are ones times a scale.
static bool as_uniform(Graph *g, const Value *product, DType beside, Dequantized *form) {
    Value *x = product->inputs[1];
    if (!is_fixed(x) || varying_axes(x) & summed_axes(product, 1)) return false;
    *form = (Dequantized){broadcast(g, real(g, dtype_is_float(beside) ? beside : TYPE_I8, 1), x->shape),
                          broadcast(g, real(g, TYPE_F32, 0), x->shape), cast(g, x, TYPE_F32)};
    return true;
}

// The largest that steps less their zero point can be.
static int64_t largest_step(const Side *side) {
    const DTypeInfo *info = dtype_info(side->steps->type);
    return (int64_t)(known_real(side->zero, 0) ? MAX(-info->lowest, info->highest) : info->highest - info->lowest);
}

// The most positions along the last axis whose sum cannot pass 32 bits.
static int64_t longest_sum(const Value *product, const Side *a, const Side *b) {
    int64_t most = INT32_MAX / (largest_step(a) * largest_step(b));
    for (int axis = 1; product->op == OP_CONV && axis < product->shape.rank - 1; axis++)
        most /= MAX(1, product->inputs[1]->shape.dims[axis]->high);
    return most;
}

// Real weights are far from their largest on the whole, which most often proves a long sum safe.
static bool weights_keep_sums_small(Graph *g, const Value *product, const Side *a, const Side *b) {
    if (!b->steps->constant || !b->zero->constant) return false;
    Value *centred = binary(g, SCALAR_SUB, cast(g, b->steps, TYPE_I64), cast(g, b->zero, TYPE_I64));
    Value *totals = reduce(g, SCALAR_ADD, unary(g, SCALAR_ABS, centred), summed_axes(product, 1));
    return fixed_is_near(g, totals, 0, (double)INT32_MAX / (double)largest_step(a));
}

// The product over some of the positions along the last axis, in each group. It is no value of the graph.
static Value part_of(Graph *g, const Value *product, Dim start, Dim count) {
    int last = product->shape.rank - 1, groups = product->op == OP_CONV ? product->attributes.conv.groups : 1;
    Value *x = product->inputs[0], *weights = product->inputs[1], part = *product;
    Shape shape = x->shape;
    shape.dims[last] = dim_muli(count, groups);
    Dim index[MAX_RANK];
    shape_axes(&shape, index);
    Dim skipped = dim_sub(weights->shape.dims[last], count),
        group = groups > 1 ? dim_div(index[last], count) : dim(g, 0);
    index[last] = dim_add(dim_add(index[last], start), dim_mul(group, skipped));
    part.inputs = NEW_ARRAY(&g->arena, Value *, 2);
    part.inputs[0] = view(g, x, shape, index);
    part.inputs[1] = slice(g, weights, last, start, count, dim(g, 1));
    return part;
}

static Value *quantized_product(Pass *pass, Value *x);

// A sum that is too long is added up in parts, as floats. Where the length is free, what is past the first part is
// nearly always empty, and is multiplied in float.
static Value *in_parts(Pass *pass, const Value *product, int64_t longest) {
    enum { ALIGNMENT = 128 }; // the most that any tensor-core kernel takes in a step
    Graph *g = pass->g;
    if (!longest) return stay_in_float(pass, product, "the sum over one channel's taps could pass 32 bits", false);
    Dim length = product->inputs[1]->shape.dims[product->shape.rank - 1];
    Dim first = dim_min(length, dim(g, longest > ALIGNMENT ? longest / ALIGNMENT * ALIGNMENT : longest));
    Value parts[] = {part_of(g, product, dim(g, 0), first), part_of(g, product, first, dim_sub(length, first))};
    Value *sums[2];
    for (int i = 0; i < 2; i++) {
        sums[i] = i == 0 || dim_is_constant(length) ? quantized_product(pass, &parts[i]) : NULL;
        if (!sums[i]) sums[i] = multiply(g, &parts[i], parts[i].inputs[0], parts[i].inputs[1]);
    }
    return binary(g, SCALAR_ADD, sums[0], sums[1]);
}

static Value *quantized_product(Pass *pass, Value *x) {
    Graph *g = pass->g;
    Dequantized left, right;
    if (!op_is_product(x->op) || x->type != TYPE_F32) return NULL;
    bool has_left = as_dequantized(g, x->inputs[0], &left), has_right = as_dequantized(g, x->inputs[1], &right);
    if (has_left && !has_right) has_right = as_uniform(g, x, left.steps->type, &right);
    if (!has_right) return NULL;
    if (!has_left)
        return x->inputs[1]->constant ? stay_in_float(pass, x, "only its weights are quantized", false) : NULL;
    if (dtype_is_float(left.steps->type) != dtype_is_float(right.steps->type))
        return stay_in_float(pass, x, "one side is an integer and the other a float", true);
    Side a, b;
    if (!read_side(g, x, 0, left, &a))
        return stay_in_float(pass, x, "its input's scale or zero point changes along an axis that it sums over", true);
    if (!read_side(g, x, 1, right, &b)) // quantizers give a ConvTranspose such scales, along the axis that suits a Conv
        return stay_in_float(pass, x, "its weights' scale or zero point changes along an axis that it sums over",
                             x->op != OP_CONV);
    int64_t longest = dtype_is_float(a.steps->type) ? INT64_MAX : longest_sum(x, &a, &b);
    if (x->inputs[1]->shape.dims[x->shape.rank - 1]->high > longest && !weights_keep_sums_small(g, x, &a, &b))
        return in_parts(pass, x, longest);
    Value *sums = padded_product(pass, x, &a, &b);
    if (!sums) sums = centred_product(g, x, &a, b.steps);
    if (!known_real(b.zero, 0))
        sums = binary(g, SCALAR_SUB, sums,
                      binary(g, SCALAR_MUL, input_totals(g, x, &a), by_column(g, x, cast(g, b.zero, TYPE_I32))));
    return binary(g, SCALAR_MUL, cast(g, sums, TYPE_F32), binary(g, SCALAR_MUL, a.scale, by_column(g, x, b.scale)));
}

// A lookup's rows of a scale or a zero point. One that repeats by blocks is read as it is stored, and not spread first.
static Value *factor_rows(Graph *g, Value *x, const Value *lookup) {
    int axis = lookup->attributes.axis, own = -1, moving = 0;
    if (!(varying_axes(x) >> axis & 1)) return view(g, x, lookup->shape, lookup->index);
    Value *base = value_base(x);
    if (value_is(base, SCALAR_CAST)) return cast(g, factor_rows(g, viewed_operand(g, x, 0), lookup), x->type);
    Dim index[MAX_RANK];
    index_into_base(x, index);
    for (int i = 0; i < base->shape.rank; i++) {
        moving += (int)(index[i]->axes >> axis & 1);
        if (index[i] == dim_axis(axis, x->shape.dims[axis])) own = i;
        index[i] = dim_substitute(index[i], lookup->index);
    }
    if (moving == 1 && own >= 0) return gather(g, base, own, lookup->inputs[1], index);
    return gather(g, x, axis, lookup->inputs[1], lookup->index);
}

// A quantized table stays quantized, and the rows that are looked up are dequantized.
static Value *quantized_table(Pass *pass, Value *x) {
    Graph *g = pass->g;
    Dequantized form;
    if (x->op != OP_GATHER || !as_dequantized(g, x->inputs[0], &form)) return NULL;
    form = (Dequantized){gather(g, form.steps, x->attributes.axis, x->inputs[1], x->index),
                         factor_rows(g, form.zero, x), factor_rows(g, form.scale, x)};
    return from_dequantized(g, form, x->type);
}

void find_quantized_products(Compiler *compiler) {
    static const Rule rules[] = {quantized_product, quantized_table};
    rewrite(compiler, rules, COUNT_OF(rules), NULL);
}
