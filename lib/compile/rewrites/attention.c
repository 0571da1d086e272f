// Finds attention among the primitives: a product of which one factor is a softmax of scaled and masked products.
//
// Every step looks through views, so it does not matter how an exporter reshapes, permutes or broadcasts on the way.
#include "compile/analyses/rounding.h"
#include "compile/tensor_cores.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { DEEPEST = 12 };

// keep ? capped(scale * q.k) + bias : fill, with q[batch.., m, d], k[batch.., n, d] and masks of the scores' shape or
// NULL.
typedef struct Scores {
    Value *q, *k, *bias, *keep;
    double scale, fill, cap;
    bool reads_steps; // given: whether to see through quantizing
    bool has_steps;   // q and k are those of a quantizer
    Roundings roundings;
} Scores;

static bool computes(Value *x, Scalar op) { return value_is(value_base(x), op); }

static Value *uncast(Graph *g, Value *x) {
    while (is_float_cast(value_base(x))) x = viewed_operand(g, x, 0);
    return x;
}

static Value *widened(Graph *g, Value *x) { return cast(g, x, TYPE_F32); }

// A factor of the product that x views, as x's batch axes, then its axis `own` of the last two, then the depth.
static Value *factor_of(Graph *g, Value *x, int own) {
    Value *factor = value_base(x)->inputs[own];
    int rows = x->shape.rank - 2, batch_rank = factor->shape.rank - 2;
    Dim index[MAX_RANK], renamed[MAX_RANK] = {0};
    index_into_base(x, index);
    index[batch_rank] = index[batch_rank + own];
    Shape shape = x->shape;
    shape.dims[rows] = x->shape.dims[rows + own];
    shape.dims[rows + 1] = factor->shape.dims[batch_rank + 1];
    renamed[rows + own] = dim_axis(rows, shape.dims[rows]);
    for (int axis = 0; axis <= batch_rank; axis++) {
        if (index[axis]->axes >> (rows + !own) & 1) return NULL;
        index[axis] = dim_substitute(index[axis], renamed);
    }
    index[batch_rank + 1] = dim_axis(rows + 1, shape.dims[rows + 1]);
    return view(g, factor, shape, index);
}

static bool read_product(Graph *g, Value *x, Scores *scores) {
    *scores =
        (Scores){.q = factor_of(g, x, 0), .k = factor_of(g, x, 1), .scale = 1, .reads_steps = scores->reads_steps};
    if (!scores->q || !scores->k || x->type != TYPE_F32 || dtype_bytes(scores->q->type) < 2) return false;
    double steps[2];
    Value *q = scores->reads_steps ? as_steps(g, scores->q, &steps[0]) : NULL;
    Value *k = q ? as_steps(g, scores->k, &steps[1]) : NULL;
    if (k) {
        *scores = (Scores){q, k, .scale = steps[0] * steps[1], .reads_steps = true, .has_steps = true};
        return true;
    }
    scores->q = unscaled(g, scores->q, &scores->scale);
    scores->k = unscaled(g, scores->k, &scores->scale);
    return true;
}

static void add_bias(Graph *g, Scores *scores, Value *term) {
    scores->bias = scores->bias ? binary(g, SCALAR_ADD, widened(g, scores->bias), widened(g, term)) : term;
}

// Turns `keep` into a part of the bias, so that more can follow it.
static bool absorb_keep(Graph *g, Scores *scores) {
    if (!scores->keep) return true;
    if (scores->fill > ABSORBING_SCORE) return false;
    add_bias(g, scores, where(g, scores->keep, real(g, TYPE_F32, 0), real(g, TYPE_F32, scores->fill)));
    scores->keep = NULL;
    scores->fill = 0;
    return true;
}

// What x is where *condition holds, and where it does not, if arithmetic with numbers on that is all that x is.
static bool as_two_numbers(Graph *g, Value *x, Value **condition, Value **numbers) {
    const Value *base = value_base(x);
    Value *operands[2][3], *inner[2];
    int free = -1;
    for (int i = 0; base->op == OP_POINTWISE && i < base->input_count && free > -2; i++) {
        Number number;
        if (known_number(base->inputs[i], &number))
            operands[0][i] = operands[1][i] = literal(g, base->inputs[i]->type, number);
        else
            free = free < 0 ? i : -2;
    }
    if (free >= 0 && as_two_numbers(g, viewed_operand(g, x, free), condition, inner)) {
        for (int side = 0; side < 2; side++) {
            operands[side][free] = inner[side];
            numbers[side] = pointwise(g, base->attributes.scalar, base->type, operands[side]);
        }
        return true;
    }
    *condition = x;
    for (int side = 0; side < 2; side++) numbers[side] = integer(g, TYPE_BOOL, !side);
    return x->type == TYPE_BOOL;
}

// Models turn a mask into numbers and back. This is the first condition, so that its parts can be told apart.
static Value *plain_condition(Graph *g, Value *x) {
    Value *condition, *numbers[2];
    as_two_numbers(g, x, &condition, numbers);
    return known_real(numbers[0], 1) && known_real(numbers[1], 0) ? condition : x;
}

// x as `keep ? the value returned : fill`, or NULL.
static Value *unmasked(Graph *g, Value *x, Value **keep, double *fill) {
    for (int side = 2; side >= 1 && computes(x, SCALAR_WHERE); side--) {
        if (!real_literal(value_base(x)->inputs[side], fill) || !(*fill < 0)) continue;
        *keep = plain_condition(g, side == 2 ? viewed_operand(g, x, 0) : logical_not(g, viewed_operand(g, x, 0)));
        return viewed_operand(g, x, 3 - side);
    }
    return NULL;
}

// Splits x into a fixed term and the rest, which is returned.
static Value *unshifted(Graph *g, Value *x, Value **shift) {
    x = uncast(g, x);
    int free = computes(x, SCALAR_ADD) ? free_operand(value_base(x)) : -1;
    // An addition before a slice, such as a product's bias, stays where it is.
    if (x->op == OP_VIEW && value_count(g, x) != value_count(g, x->inputs[0])) free = -1;
    *shift = free < 0 ? real(g, TYPE_F32, 0) : widened(g, viewed_operand(g, x, !free));
    return free < 0 ? x : uncast(g, viewed_operand(g, x, free));
}

// A position term, (q + u).k + (q + v).p, is (q + u).(k + p) with a bias of (v - u).p. Any other two are one longer
// one.
static void join_products(Graph *g, Scores *first, const Scores *second) {
    int last = first->q->shape.rank - 1;
    Value *u, *v, *p = second->k;
    if (unshifted(g, first->q, &u) == unshifted(g, second->q, &v) &&
        !((varying_axes(u) | varying_axes(v)) >> (last - 1) & 1)) {
        Value *offset = binary(g, SCALAR_MUL, binary(g, SCALAR_SUB, v, u), real(g, TYPE_F32, first->scale));
        Value *terms = binary(g, SCALAR_MUL, compact(g, offset, varying_axes(offset)), widened(g, p));
        Value *bias = reduce(g, SCALAR_ADD, compact(g, terms, varying_axes(terms) | 1U << last), 1U << last);
        add_bias(g, first, move_axis(g, bias, last, last - 1));
        first->k = binary(g, SCALAR_ADD, first->k, p);
    } else {
        first->q = concat(g, (Value *[]){first->q, second->q}, 2, last);
        first->k = concat(g, (Value *[]){first->k, p}, 2, last);
    }
}

static bool is_quantized(const Scores *scores) { return scores->has_steps || scores->roundings.products[0].scale != 0; }

static bool read_scores(Graph *g, Value *x, Scores *scores, int depth);

static bool read_sum(Graph *g, Value *x, Scores *scores, int depth) {
    Scores other = {.reads_steps = scores->reads_steps};
    int side = !read_scores(g, viewed_operand(g, x, 0), scores, depth);
    bool second = read_scores(g, viewed_operand(g, x, 1), side ? scores : &other, depth);
    if ((side && !second) || !absorb_keep(g, scores)) return false;
    if (!side && second && !is_quantized(scores) && !is_quantized(&other) && !other.bias && !other.keep && !other.cap &&
        !scores->cap && other.scale == scores->scale && other.q->type == scores->q->type)
        join_products(g, scores, &other);
    else
        add_bias(g, scores, viewed_operand(g, x, !side));
    return true;
}

// A constant for each head, as cosine attention has, goes into the queries. Its peak goes into the scale, so that no
// query grows.
static bool read_head_factor(Graph *g, Value *x, Scores *scores, int depth) {
    int free = free_operand(value_base(x)), rows = x->shape.rank - 2;
    Value *factor = free < 0 ? NULL : viewed_operand(g, x, !free);
    double low, high;
    if (!factor || varying_axes(factor) >> rows || !fixed_range(g, factor, &low, &high) || !(low > 0) || isinf(high) ||
        !read_scores(g, viewed_operand(g, x, free), scores, depth) || scores->bias || scores->keep || scores->cap ||
        is_quantized(scores))
        return false;
    factor = binary(g, SCALAR_DIV, widened(g, compact(g, factor, varying_axes(factor))), real(g, TYPE_F32, high));
    scores->q = cast(g, binary(g, SCALAR_MUL, widened(g, scores->q), factor), scores->q->type);
    scores->scale *= high;
    return true;
}

static bool read_scores(Graph *g, Value *x, Scores *scores, int depth) {
    if (++depth > DEEPEST || x->constant) return false;
    x = uncast(g, x);
    ToSteps rounding;
    double step;
    Value *exact = scores->reads_steps ? unrounded(g, x, &rounding, &step) : NULL;
    if (exact)
        return read_scores(g, exact, scores, depth) && !scores->bias && !scores->keep && !scores->cap &&
               add_rounding(scores->roundings.products, rounding, step, &scores->scale);
    if (value_base(x)->op == OP_MATMUL) return read_product(g, x, scores);
    if (computes(x, SCALAR_ADD)) return read_sum(g, x, scores, depth);
    if (computes(x, SCALAR_TANH)) {
        bool is_plain =
            read_scores(g, viewed_operand(g, x, 0), scores, depth) && !scores->bias && !scores->keep && !scores->cap;
        scores->cap = 1;
        return is_plain;
    }
    double factor = 1, fill;
    Value *keep, *inner = unscaled(g, x, &factor);
    if (inner != x) {
        if (!read_scores(g, inner, scores, depth)) return false;
        scores->scale *= factor;
        scores->fill *= factor;
        scores->cap *= factor;
        if (scores->bias) scores->bias = binary(g, SCALAR_MUL, widened(g, scores->bias), real(g, TYPE_F32, factor));
        return true;
    }
    if (computes(x, SCALAR_MUL)) return read_head_factor(g, x, scores, depth);
    inner = unmasked(g, x, &keep, &fill);
    if (!inner || !read_scores(g, inner, scores, depth) || !absorb_keep(g, scores)) return false;
    scores->keep = keep;
    scores->fill = fill;
    return true;
}

// Rounding the masked scores clips them, and then no key is dropped. Only a score that does not exist is -inf.
static bool read_rounded_scores(Graph *g, Value *x, Scores *scores) {
    ToSteps rounding;
    double step;
    Value *exact = scores->reads_steps ? unrounded(g, uncast(g, x), &rounding, &step) : NULL;
    if (!exact || fabs(rounding.scale * step - 1) > 2 * FLT_EPSILON || !read_scores(g, exact, scores, 0) ||
        !absorb_keep(g, scores))
        return false;
    if (scores->bias) scores->bias = binary(g, SCALAR_MAX, widened(g, scores->bias), real(g, TYPE_F32, -FLT_MAX));
    scores->roundings.scores = rounding;
    return true;
}

// Dropping keys is cheaper as `keep`. Gives the bias without a term that does, or itself; NULL if nothing is left.
static Value *without_drops(Graph *g, Value *bias, Scores *scores) {
    for (int side = 0; side < 2 && computes(bias, SCALAR_ADD) && bias->type == TYPE_F32; side++) {
        Value *rest = without_drops(g, viewed_operand(g, bias, side), scores), *other = viewed_operand(g, bias, !side);
        if (scores->keep) return rest ? binary(g, SCALAR_ADD, widened(g, rest), other) : other;
    }
    Value *keep;
    double fill;
    Value *rest = unmasked(g, uncast(g, bias), &keep, &fill);
    if (!rest) return bias;
    bool is_rounded = false;
    for (Value *x = bias; is_float_cast(value_base(x)); x = viewed_operand(g, x, 0)) {
        real_literal(real(g, x->type, fill), &fill);
        is_rounded |= x->type != TYPE_F32;
    }
    if (fill > ABSORBING_SCORE || (is_rounded && !known_real(rest, 0))) return bias;
    scores->keep = keep;
    scores->fill = fill;
    return known_real(rest, 0) ? NULL : rest;
}

static bool is_row_reduction(Graph *g, Value *x, Scalar op, Value *of) {
    return of->shape.rank && value_base(x)->op == OP_REDUCE &&
           x == broadcast(g, reduce(g, op, of, 1U << (of->shape.rank - 1)), of->shape);
}

// The scores, when x is their softmax along its last axis; else NULL.
static Value *softmax_input(Graph *g, Value *x) {
    Value *softmax = value_base(x);
    if (!value_is(softmax, SCALAR_DIV) || !value_is(softmax->inputs[0], SCALAR_EXP) || !softmax->shape.rank)
        return NULL;
    Value *powers = softmax->inputs[0], *shifted = powers->inputs[0];
    if (!value_is(shifted, SCALAR_SUB) || !is_row_reduction(g, softmax->inputs[1], SCALAR_ADD, powers) ||
        !is_row_reduction(g, shifted->inputs[1], SCALAR_MAX, shifted->inputs[0]))
        return NULL;
    int last = x->shape.rank - 1, inner_last = softmax->shape.rank - 1;
    Dim index[MAX_RANK];
    index_into_base(x, index);
    for (int axis = 0; axis < inner_last; axis++)
        if (index[axis]->axes >> last & 1) return NULL;
    Dim keys = softmax->shape.dims[inner_last];
    if (x->shape.dims[last] != keys || index[inner_last] != dim_axis(last, keys)) return NULL;
    return x == softmax ? shifted->inputs[0] : view_like(g, shifted->inputs[0], x);
}

static bool tests_for_nan(Graph *g, Value *condition, const Value *x) {
    if (!known_real(value_base(condition)->inputs[1], 0)) return false;
    Value *test = viewed_operand(g, condition, 0);
    return computes(test, SCALAR_EQUAL) && viewed_operand(g, test, 0) == viewed_operand(g, test, 1) &&
           uncast(g, viewed_operand(g, test, 0)) == x;
}

static bool tests_for_empty_rows(Graph *g, Value *condition, Value *weights) {
    Value *scores = softmax_input(g, weights), *most = viewed_operand(g, condition, 0);
    return scores && known_real(value_base(condition)->inputs[1], -INFINITY) &&
           is_row_reduction(g, most, SCALAR_MAX, is_float_cast(scores) ? scores->inputs[0] : scores);
}

// A softmax without the guard that gives zeros for rows that are all -inf.
static Value *unguarded(Graph *g, Value *x) {
    if (!computes(x, SCALAR_WHERE) || !known_real(value_base(x)->inputs[1], 0)) return x;
    Value *condition = viewed_operand(g, x, 0), *weights = uncast(g, viewed_operand(g, x, 2));
    if (!computes(condition, SCALAR_EQUAL)) return x;
    return tests_for_nan(g, condition, weights) || tests_for_empty_rows(g, condition, weights) ? weights : x;
}

// The number that an index divides axis 0 by, which shows where sequences and heads were merged; else 1.
static int64_t merged_heads(Dim index) {
    if (index->kind == DIM_DIV && index->operands[0]->kind == DIM_AXIS && index->axes == 1 &&
        dim_is_constant(index->operands[1]))
        return index->operands[1]->value;
    int64_t heads = 1;
    for (int i = 0; i < index->count && heads == 1 && index->axes & 1; i++) heads = merged_heads(index->operands[i]);
    return heads;
}

static Dim head_count(Graph *g, Value *q) {
    if (q->shape.rank != 3) return q->shape.rank > 3 ? q->shape.dims[q->shape.rank - 3] : dim(g, 1);
    int64_t heads = q->op == OP_VIEW ? merged_heads(shape_offset(g->dims, &q->inputs[0]->shape, q->index)) : 1;
    return dim(g, heads > 0 && dim_known_multiple(q->shape.dims[0], heads) ? heads : 1);
}

// Heads [b, h, m, d] from the columns of a value [b, m, columns].
static Value *heads_at(Graph *g, Value *whole, Dim start, const Shape *heads) {
    const Dim *sizes = heads->dims;
    Value *columns = slice(g, whole, 2, start, dim_mul(sizes[1], sizes[3]), dim(g, 1));
    return move_axis(g, reshape(g, columns, SHAPE(sizes[0], sizes[2], sizes[1], sizes[3])), 2, 1);
}

// When Q, K and V are the thirds of one value, constants added to them are added to it, by the kernel that makes it.
static void shift_before_splitting(Graph *g, Value **operands) {
    Value *parts[3], *shifts[3];
    for (int i = 0; i < 3; i++) parts[i] = unshifted(g, operands[i], &shifts[i]);
    const Dim *sizes = operands[0]->shape.dims;
    Value *whole = value_base(parts[0]);
    Dim width = dim_mul(sizes[1], sizes[3]);
    Shape shape = SHAPE(sizes[0], sizes[2], dim_muli(width, 3));
    if (!shape_equal(&whole->shape, &shape) || (known_real(shifts[0], 0) && known_real(shifts[1], 0))) return;
    for (int i = 0; i < 3; i++) {
        if (parts[i] != heads_at(g, whole, dim_muli(width, i), &operands[0]->shape) || varying_axes(shifts[i]) & 1)
            return;
        Value *one = compact(g, broadcast(g, shifts[i], operands[0]->shape), ~1U);
        shifts[i] = reshape(g, move_axis(g, one, 1, 2), SHAPE(dim(g, 1), sizes[2], width));
    }
    whole = cast(g, binary(g, SCALAR_ADD, widened(g, whole), concat(g, shifts, 3, 2)), operands[0]->type);
    for (int i = 0; i < 3; i++) operands[i] = heads_at(g, whole, dim_muli(width, i), &operands[i]->shape);
}

// The scores' batch axes become sequences and heads.
static Value *attend(Graph *g, const Scores *scores, Value *v, DType type, const Shape *result, bool zero_empty_rows) {
    int rows = result->rank - 2;
    Shape leading = *result;
    leading.rank = rows > 1 ? rows - 1 : rows;
    Dim heads = head_count(g, scores->q), batch = shape_count(g->dims, &leading);
    if (rows == 1) batch = dim_div(batch, heads);
    Value *inputs[] = {scores->q, scores->k, v, scores->bias, scores->keep};
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        if (!inputs[i]) continue;
        Shape shape = *result;
        shape.dims[rows + 1] = v->shape.dims[rows];
        Value *x = i < 3 ? (scores->has_steps ? cast_base : cast)(g, inputs[i], type) : broadcast(g, inputs[i], shape);
        inputs[i] = reshape(g, x, SHAPE(batch, heads, x->shape.dims[rows], x->shape.dims[rows + 1]));
    }
    if (!scores->has_steps) shift_before_splitting(g, inputs);
    Attention how = {(float)scores->scale, (float)scores->fill, zero_empty_rows, .cap = (float)scores->cap,
                     .roundings = scores->roundings};
    how.is_quantized = is_quantized(scores) || rounds_scores(&how) || rounds_weights(&how);
    return reshape(g, move_axis(g, attention(g, inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], how), 1, 2),
                   *result);
}

// A softmax, and what is done to it on the way to the values.
typedef struct Weights {
    Value *softmax;
    bool is_guarded;
    double unit; // of the last rounding's result
    ToSteps roundings[MOST_ROUNDINGS];
} Weights;

static bool read_weights(Graph *g, Value *x, bool reads_steps, Weights *weights) {
    ToSteps rounding;
    double step;
    x = uncast(g, x);
    weights->softmax = unguarded(g, x);
    weights->is_guarded |= weights->softmax != x;
    Value *exact = reads_steps ? unrounded(g, weights->softmax, &rounding, &step) : NULL;
    if (!exact) return true;
    rounding.low = 0; // which is also what the NaN of an empty row becomes
    return read_weights(g, exact, true, weights) && add_rounding(weights->roundings, rounding, step, &weights->unit);
}

// The product of x, if those are an attention's weights, and of values [batch.., d, n].
static Value *weigh_values(Graph *g, Value *x, Value *values, bool reads_steps) {
    Weights weights = {.unit = 1};
    Value *input = read_weights(g, x, reads_steps, &weights) ? softmax_input(g, weights.softmax) : NULL;
    Scores scores = {.reads_steps = reads_steps};
    if (!input || input->type != TYPE_F32 ||
        !(read_scores(g, input, &scores, 0) || read_rounded_scores(g, input, &scores)))
        return NULL;
    if (scores.bias && !scores.keep) scores.bias = without_drops(g, scores.bias, &scores);
    memcpy(scores.roundings.weights, weights.roundings, sizeof weights.roundings);
    double step = 1;
    Value *steps = weights.roundings[0].scale != 0 ? as_steps(g, values, &step) : NULL;
    // Steps multiply exactly in FP16.
    DType type = steps && scores.has_steps ? TYPE_F16 : scores.q->type == values->type ? values->type : TYPE_F32;
    int last = values->shape.rank - 1;
    Shape result = x->shape;
    result.dims[last] = values->shape.dims[last - 1];
    Value *sums = attend(g, &scores, move_axis(g, steps ?: values, last, last - 1), type, &result, weights.is_guarded);
    if (weights.roundings[0].scale == 0) return sums;
    return binary(g, SCALAR_MUL, sums, real(g, TYPE_F32, weights.unit * (steps ? step : 1)));
}

// Networks that keep their channels first have the values on the left, and get the result transposed.
static Value *read_attention(Graph *g, Value *x, bool reads_steps) {
    if (x->op != OP_MATMUL || x->type != TYPE_F32 || x->shape.rank + 1 > MAX_RANK) return NULL;
    Value *result = weigh_values(g, x->inputs[0], x->inputs[1], reads_steps);
    if (result) return result;
    result = weigh_values(g, x->inputs[1], x->inputs[0], reads_steps);
    return result ? move_axis(g, result, x->shape.rank - 1, x->shape.rank - 2) : NULL;
}

Value *as_attention(Graph *g, Value *x) { return read_attention(g, x, false); }

// Attention among channels has heads as long as a map. Its scores are few, and two products keep the tensor cores.
static bool has_long_heads(const Value *x) {
    return x->op == OP_ATTENTION && MAX(dim_typical(x->inputs[ATTENTION_K]->shape.dims[3]),
                                        dim_typical(x->inputs[ATTENTION_V]->shape.dims[3])) > MAX_HEAD_SIZE;
}

static Value *fuse_attention(Pass *pass, Value *x) {
    Value *fused = as_attention(pass->g, x);
    return fused && pass->compiler->options->sm && has_long_heads(value_base(fused)) ? NULL : fused;
}

static Value *fuse_quantized_attention(Pass *pass, Value *x) {
    Value *fused = read_attention(pass->g, x, true), *whole = fused ? value_base(fused) : NULL;
    if (whole && value_is(whole, SCALAR_MUL)) whole = value_base(whole->inputs[0]);
    return whole && whole->attributes.attention.is_quantized && !has_long_heads(whole) ? fused : NULL;
}

// Before its two products become 8-bit ones, as they do on the CPU.
void find_quantized_attention(Compiler *compiler) {
    if (compiler->options->sm) rewrite(compiler, (const Rule[]){fuse_quantized_attention}, 1, NULL);
}

void find_attention(Compiler *compiler) { rewrite(compiler, (const Rule[]){fuse_attention}, 1, NULL); }

// A product over sequences and heads on one axis has no strides for operands that keep them apart, and would copy them.
static Value *over_sequences_and_heads(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (x->op != OP_MATMUL || x->shape.rank != 3) return NULL;
    Dim heads = head_count(g, x->inputs[0]);
    heads = dim_is(heads, 1) ? head_count(g, x->inputs[1]) : heads;
    if (dim_is(heads, 1)) return NULL;
    Value *operands[2];
    for (int i = 0; i < 2; i++) {
        const Dim *sizes = x->inputs[i]->shape.dims;
        operands[i] = reshape(g, x->inputs[i], SHAPE(dim_div(sizes[0], heads), heads, sizes[1], sizes[2]));
    }
    return reshape(g, matmul(g, operands[0], operands[1]), x->shape);
}

void split_batches(Compiler *compiler) { rewrite(compiler, (const Rule[]){over_sequences_and_heads}, 1, NULL); }
