// Follows sizes and growth forward through a graph.
#include "compile/analyses/ranges.h"

#include "compile/analyses/bounds.h"
#include "compile/analyses/constants.h"

#include <math.h>

enum { SHORTEST_LAYER = 16 }; // terms in a sum
// A layer's estimated result within this factor of 1 is taken as 1, or small errors would pile up with depth.
static const double ordinary = 32;
static const double rectified = 0.7; // of its input's RMS, what a ReLU or its kin leaves
static const double vast = 1e150;    // sizes are kept below this, so that their products stay finite

struct ValueRanges {
    Graph *g;
    int count;          // of the values that were there at the start
    ValueRange *ranges; // these are by id
    double *peaks;
    bool *is_known, *is_flag;
    bool has_peaks;
};

static ValueRange constant_range(Graph *g, Value *x) {
    const ConstantSummary *summary = fixed_summary(g, x);
    bool is_huge = dtype_is_float(x->type) && summary->peak > dtype_info(TYPE_F16)->highest;
    return (ValueRange){summary->low <= summary->high ? (Bounds){summary->low, summary->high} : (Bounds){0, 0},
                        summary->rms, .is_measured = true, .degree = is_huge, .reach = is_huge ? summary->peak : 0};
}

ValueRange value_range(const ValueRanges *ranges, Value *x) {
    if (is_fixed(x)) return constant_range(ranges->g, x);
    x = value_base(x);
    if (x->op == OP_INDEX)
        return (ValueRange){{(double)x->index[0]->low, (double)x->index[0]->high},
                            .size = fmax(1, fabs((double)dim_typical(x->index[0])))};
    if (x->id < ranges->count && ranges->is_known[x->id]) return ranges->ranges[x->id];
    return (ValueRange){type_bounds(x->type), .size = 1};
}

static double typical_count(const Shape *shape, unsigned axes) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1) count *= fmax(1, (double)dim_typical(shape->dims[axis]));
    return count;
}

static double sum_length(const Value *product) {
    const Shape *weights = &product->inputs[1]->shape;
    return typical_count(weights, product->op == OP_CONV ? ~1U : 1U << (weights->rank - 1));
}

bool is_outer_product(const Value *x) {
    if (x->op != OP_MATMUL) return false;
    return x->inputs[1]->shape.dims[x->shape.rank - 1]->high < SHORTEST_LAYER;
}

// Whether the operand's own values reach the result, as a condition's, a position's or a limit's do not.
static bool passes_on(const Value *x, int at) {
    if (!x->inputs[at]) return false;
    switch (x->op) {
    case OP_GATHER: return at == 0;
    case OP_SCATTER: return at != 1;
    case OP_ATTENTION: return at == ATTENTION_V;
    case OP_SORT:
    case OP_HISTOGRAM: return false;
    case OP_POINTWISE: break;
    default: return true;
    }
    Scalar op = x->attributes.scalar;
    if (op == SCALAR_MIN || op == SCALAR_MAX) return !is_fixed(x->inputs[at]);
    return op == SCALAR_WHERE ? at > 0 : x->type != TYPE_BOOL;
}

// The powers of its first two operands that x is the product of. False when it follows its largest operand.
static bool find_powers(const Value *x, double *powers) {
    Number exponent;
    powers[0] = 1;
    powers[1] = value_is(x, SCALAR_DIV) ? -1 : 1;
    if (op_is_product(x->op) || value_is(x, SCALAR_MUL) || value_is(x, SCALAR_DIV)) return true;
    powers[1] = 0;
    if (value_is(x, SCALAR_POW) && known_number(x->inputs[1], &exponent)) {
        powers[0] = exponent.real;
        return true;
    }
    powers[0] = 0.5;
    return value_is(x, SCALAR_SQRT);
}

// The size of x, when `size` is what its operands come to.
static double applied(const Value *x, double size) {
    if (op_is_product(x->op)) return size * sqrt(sum_length(x));
    if (x->op == OP_REDUCE && x->attributes.scalar == SCALAR_ADD)
        return size * typical_count(&x->inputs[0]->shape, x->attributes.axes);
    if (x->op != OP_POINTWISE) return size;
    switch (x->attributes.scalar) {
    case SCALAR_MAX: return known_real(x->inputs[1], 0) ? rectified * size : size;
    case SCALAR_SILU:
    case SCALAR_GELU: return rectified * size;
    case SCALAR_EXP:
    case SCALAR_COSH: return exp(size);
    case SCALAR_EXPM1:
    case SCALAR_SINH: return expm1(size);
    case SCALAR_LOG: return 1;
    case SCALAR_LOG1P:
    case SCALAR_ASINH: return log1p(size);
    case SCALAR_CEIL:
    case SCALAR_COS:
    case SCALAR_ACOS:
    case SCALAR_SIGMOID: return fmax(size, 1);
    default: return size;
    }
}

static void multiply_in(ValueRange *range, const ValueRange *factor, double power) {
    double floor = power < 0 ? 1 / vast : 0;
    range->size *= pow(fmax(factor->size, floor), power);
    range->reach *= pow(fmax(factor->degree > 0 && power > 0 ? factor->reach : factor->size, floor), power);
    range->degree += factor->degree * power;
}

static void join_in(ValueRange *range, const ValueRange *term) {
    range->size = fmax(range->size, term->size);
    range->degree = fmax(range->degree, term->degree);
    if (term->degree > 0) range->reach = fmax(range->reach, term->reach);
}

static ValueRange combine_operands(const ValueRanges *ranges, const Value *x) {
    double powers[2];
    bool multiplies = find_powers(x, powers);
    ValueRange range = {.size = multiplies, .reach = multiplies, .is_measured = true};
    int computed = 0;
    for (int i = 0; i < x->input_count; i++) {
        if (!passes_on(x, i)) continue;
        ValueRange operand = value_range(ranges, x->inputs[i]);
        // A constant divisor only scales, however large it is.
        if (multiplies && powers[i] < 0 && is_fixed(x->inputs[i])) operand.degree = 0;
        if (multiplies)
            multiply_in(&range, &operand, powers[i]);
        else
            join_in(&range, &operand);
        computed += !is_fixed(x->inputs[i]);
        range.is_measured &= operand.is_measured;
        range.counts |= operand.counts && operand.degree > 0;
        range.is_signal |= operand.is_signal;
        range.is_in_layers |= operand.is_in_layers;
        range.is_sum |= operand.is_sum && multiplies && x->op == OP_POINTWISE;
    }
    range.is_sum = x->op == OP_REDUCE ? x->attributes.scalar == SCALAR_ADD : range.is_sum && computed == 1;
    if (computed > 1) range.degree = fmax(range.degree, 0); // only a reciprocal keeps a power to cancel later
    range.size = applied(x, range.size);
    range.reach = applied(x, range.reach);
    return range;
}

static bool is_wide_integer(DType type) { return !dtype_is_float(type) && dtype_bytes(type) > 2; }

static void start_counting(ValueRange *range, double reach) {
    range->degree = fmax(range->degree, 0) + 1;
    range->reach = reach;
    range->counts = true;
    range->is_measured = false;
}

// A mean is as large as what it is the mean of, whatever the length is.
static bool is_mean(const ValueRanges *ranges, const Value *x) {
    if (!value_is(x, SCALAR_DIV)) return false;
    const Value *total = value_base(x->inputs[0]);
    ValueRange length = value_range(ranges, x->inputs[1]);
    return total->op == OP_REDUCE && total->attributes.scalar == SCALAR_ADD && length.counts && !length.is_signal;
}

static void start_or_end_growth(const ValueRanges *ranges, const Value *x, ValueRange *range) {
    double bound = bounds_peak(range->bounds);
    Bounds fraction;
    bool is_layer = op_takes_epilogue(x->op) && !is_outer_product(x);
    if (value_is(x, SCALAR_CAST) && dtype_is_float(x->type) && is_wide_integer(x->inputs[0]->type) && !range->is_signal)
        start_counting(range, bound);
    if (x->op == OP_SCAN && x->attributes.scalar == SCALAR_ADD && dtype_is_float(x->type))
        start_counting(range, fmax(range->size, range->reach) * (double)x->shape.dims[1]->high);
    // Samples vouch for a layer's result as they do for any other's.
    if (bound <= 1 || value_is(x, SCALAR_LOG) || value_is(x, SCALAR_LOG1P) || is_fraction(ranges, x, &fraction) ||
        (is_layer && ranges->has_peaks))
        range->degree = 0;
    range->is_in_layers |= is_layer;
}

static double settled(const Value *x, double size, const ValueRange *range) {
    bool is_ordinary = op_is_product(x->op) && !range->is_measured && size < ordinary && size > 1 / ordinary;
    if (is_ordinary) return 1;
    double least = fmax(0, fmax(range->bounds.low, -range->bounds.high));
    return fmin(fmax(size, least), fmin(bounds_peak(range->bounds), vast));
}

static ValueRange derive(const ValueRanges *ranges, const Value *x) {
    ValueRange range = combine_operands(ranges, x);
    if (is_mean(ranges, x)) {
        range = value_range(ranges, value_base(x->inputs[0])->inputs[0]);
        range.is_sum = true;
    }
    range.bounds = prove_bounds(ranges, x);
    if (x->op == OP_GATHER && is_fixed(x->inputs[0])) range.is_signal = !is_wide_integer(x->type);
    if (is_wide_integer(x->type) && dtype_is_float(x->inputs[0]->type)) range.is_signal = false;
    if (!dtype_is_float(x->type) && !range.is_signal) {
        range.size = fmax(range.size, 1);
        range.is_measured = false;
    }
    if (value_is(x, SCALAR_DIV) && range.bounds.low == 0 && range.bounds.high == 1) range.size = 1; // a softmax
    start_or_end_growth(ranges, x, &range);
    range.size = settled(x, range.size, &range);
    range.reach = settled(x, range.reach, &range);
    return range;
}

static ValueRange input_range(const ValueRanges *ranges, const Value *x) {
    bool is_sample = !dtype_is_float(x->type) && !is_wide_integer(x->type) && x->type != TYPE_BOOL;
    ValueRange range = {type_bounds(x->type), .size = 1, .is_signal = dtype_is_float(x->type) || is_sample};
    if (is_sample) range.size = range.bounds.high / 2;
    if (ranges->is_flag[x->id]) return (ValueRange){{0, 1}, .size = 1};
    return range;
}

static ValueRange either(ValueRange a, ValueRange b) {
    ValueRange range = {bounds_union(a.bounds, b.bounds), .is_measured = a.is_measured && b.is_measured,
                        .counts = a.counts || b.counts, .is_signal = a.is_signal || b.is_signal,
                        .is_in_layers = a.is_in_layers || b.is_in_layers};
    join_in(&range, &a);
    join_in(&range, &b);
    return range;
}

static ValueRange result_range(const ValueRanges *ranges, const Value *x) {
    Block *const *blocks = x->inputs[0]->control->blocks;
    int at = x->attributes.axis;
    ValueRange range = value_range(ranges, blocks[0]->results.items[at]);
    if (blocks[1]) return either(range, value_range(ranges, blocks[1]->results.items[at]));
    return at < blocks[0]->parameters.count ? either(range, value_range(ranges, x->inputs[0]->inputs[at])) : range;
}

// A peak of 0 says nothing: it is what a mask that was never used looks like.
static void record(ValueRanges *ranges, const Value *x, ValueRange range) {
    if (ranges->peaks[x->id] > 0) {
        range.size = fmin(ranges->peaks[x->id], vast);
        range.is_measured = true;
    }
    ranges->ranges[x->id] = range;
    ranges->is_known[x->id] = true;
}

// A carried value starts as its initial one, and later passes may take it anywhere.
static void start_carried(ValueRanges *ranges, const Value *loop) {
    const Values *parameters = &loop->control->blocks[0]->parameters;
    for (int i = 0; i < parameters->count; i++) {
        const Value *x = parameters->items[i];
        ValueRange range = either(value_range(ranges, loop->inputs[i]), (ValueRange){type_bounds(x->type), .size = 1});
        range.is_signal |= dtype_is_float(x->type);
        record(ranges, x, range);
    }
}

static void follow_block(ValueRanges *ranges, const Block *block) {
    Values values = block_values(block, &ranges->g->arena);
    LIST_EACH (each, values) {
        const Value *x = *each;
        if (x->op == OP_LOOP) start_carried(ranges, x);
        for (int i = 0; i < 2 && x->control && x->control->blocks[i]; i++) follow_block(ranges, x->control->blocks[i]);
        if (x->op == OP_INPUT && block == ranges->g->top) record(ranges, x, input_range(ranges, x));
        if (x->op == OP_RESULT) record(ranges, x, result_range(ranges, x));
        if (op_is_computed(x->op)) record(ranges, x, derive(ranges, x));
    }
}

// The value that x tests against 0 or takes from 1, as a mask is; else NULL.
static Value *flag_read_by(const Value *x) {
    if (value_is(x, SCALAR_CAST) && x->type == TYPE_BOOL) return x->inputs[0];
    if (value_is(x, SCALAR_EQUAL) && known_real(x->inputs[1], 0)) return x->inputs[0];
    bool complements = value_is(x, SCALAR_SUB) && known_real(x->inputs[0], 1);
    return complements || (value_is(x, SCALAR_LESS) && known_real(x->inputs[0], 0)) ? x->inputs[1] : NULL;
}

// The value that x holds copies of. A mask over pairs of tokens is a mask times itself.
static const Value *copied_value(const Value *x) {
    while (x->op == OP_VIEW || x->op == OP_GATHER || value_is(x, SCALAR_CAST) ||
           (value_is(x, SCALAR_MUL) && value_base(x->inputs[0]) == value_base(x->inputs[1])))
        x = x->inputs[0];
    return x;
}

static void find_flags(ValueRanges *ranges, const Block *block) {
    Values values = block_values(block, &ranges->g->arena);
    LIST_EACH (each, values) {
        const Control *control = (*each)->control;
        for (int i = 0; i < 2 && control && control->blocks[i]; i++) find_flags(ranges, control->blocks[i]);
        const Value *x = flag_read_by(*each);
        if (x) x = copied_value(x);
        if (x && x->op == OP_INPUT && is_wide_integer(x->type)) ranges->is_flag[x->id] = true;
    }
}

ValueRanges *find_ranges(Graph *g, Peaks peaks) {
    Arena *arena = &g->arena;
    int count = g->value_count;
    ValueRanges *ranges = NEW(arena, ValueRanges);
    *ranges = (ValueRanges){.g = g,
                            .count = count,
                            .ranges = NEW_ARRAY(arena, ValueRange, count),
                            .peaks = NEW_ARRAY(arena, double, count),
                            .is_known = NEW_ARRAY(arena, bool, count),
                            .is_flag = NEW_ARRAY(arena, bool, count),
                            .has_peaks = peaks.count > 0};
    LIST_EACH (peak, peaks) {
        const Value *base = value_base(peak->value);
        bool is_whole =
            base == peak->value || peak->value->inverse || value_count(g, base) == value_count(g, peak->value);
        if (is_whole) ranges->peaks[base->id] = fmax(ranges->peaks[base->id], peak->magnitude);
    }
    find_flags(ranges, g->top);
    follow_block(ranges, g->top);
    return ranges;
}
