// Holds each value's range against a 16-bit type's, and follows backward what its readers need of it.
#include "compile/analyses/half.h"

#include "compile/pass.h"

#include <math.h>

static const double margin = 4;          // data may reach this far past its expected size
static const double faintest = 0x1p-12;  // in FP16, a tensor whose peak is lower loses bits to underflow
static const double unmeasured = 0x1p-5; // of that, for an estimate: a float input may well be larger than 1
static const double small_angle = 64;    // a layer's result up to this is a signal like any other, even under a sine

// Why a value is read.
typedef enum Use {
    USE_ANY = 0,
    USE_AS_DIVISOR = 1 << 0,
    USE_IN_COMPARISON = 1 << 1,
    USE_AS_ANGLE = 1 << 2,
    USE_AS_COORDINATE = 1 << 3,
    USE_AMPLIFIED = 1 << 4, // some channels are multiplied by so much that they may be far fainter than the whole
} Use;

typedef struct Claim {
    Value *value;
    Use use;
} Claim;

typedef struct Mark {
    unsigned uses;
    bool is_wide;      // by how it is made
    bool is_factor;    // of an outer product whose digits matter
    Value *sources[2]; // of a carried value: the initial one, and the next
} Mark;

struct HalfPlacement {
    Graph *g;
    DType type;
    ValueRanges *ranges;
    int count;
    Mark *marks; // by id
    LIST(Claim) waiting;
};

static Mark mark_of(const HalfPlacement *placement, Value *x) {
    return value_base(x)->id < placement->count ? placement->marks[value_base(x)->id] : (Mark){0};
}

bool half_is_bounded(const HalfPlacement *placement, Value *x) {
    return bounds_peak(value_range(placement->ranges, x).bounds) <= dtype_info(TYPE_F16)->highest / margin;
}

static bool is_exponential(const Value *x) {
    return value_is(x, SCALAR_EXP) || value_is(x, SCALAR_EXPM1) || value_is(x, SCALAR_SINH) ||
           value_is(x, SCALAR_COSH) || (value_is(x, SCALAR_POW) && !is_fixed(x->inputs[1]));
}

static bool leaves_range(const HalfPlacement *placement, Value *x) {
    if (is_exponential(x) || value_is(x, SCALAR_POW)) return true;
    if (value_is(x, SCALAR_MUL)) return x->inputs[0] == x->inputs[1];
    return value_is(x, SCALAR_DIV) && value_range(placement->ranges, x->inputs[1]).is_signal &&
           !half_is_bounded(placement, x);
}

static void claim(HalfPlacement *placement, Value *x, Use use) {
    if (!use || !x || is_fixed(x) || !dtype_is_float(x->type)) return;
    x = value_base(x);
    ValueRange range = value_range(placement->ranges, x);
    if (use == USE_AS_ANGLE && range.is_in_layers && range.degree <= 0 && range.size <= small_angle) return;
    if (use == USE_AS_DIVISOR && !range.is_signal) return;
    if (placement->marks[x->id].uses & use) return;
    placement->marks[x->id].uses |= use;
    LIST_PUSH(&placement->g->arena, placement->waiting, (Claim){x, use});
}

static bool only_selects(const Value *x) {
    if (x->op == OP_REDUCE) return x->attributes.scalar == SCALAR_MAX || x->attributes.scalar == SCALAR_MIN;
    return x->op == OP_GATHER || value_is(x, SCALAR_WHERE);
}

// A divisor is often kept from zero by a constant that 16 bits would lose, so its claim goes back past that. A value
// that is compared with its own maximum has to be rounded on both sides or on neither.
static void pass_claim_on(HalfPlacement *placement, Claim on) {
    Value *x = on.value;
    if (on.use == USE_AS_DIVISOR) {
        bool is_guarded = (value_is(x, SCALAR_ADD) || value_is(x, SCALAR_MAX)) &&
                          value_range(placement->ranges, x).bounds.low >= faintest;
        if (free_operand(x) >= 0 && !is_guarded) claim(placement, x->inputs[free_operand(x)], on.use);
        return;
    }
    if (on.use == USE_AMPLIFIED && op_is_product(x->op)) {
        for (int i = 0; i < 2; i++)
            if (is_fixed(x->inputs[i])) placement->marks[value_base(x->inputs[i])->id].uses |= USE_AMPLIFIED;
        return;
    }
    if (on.use == USE_AMPLIFIED && value_is(x, SCALAR_DIV) && free_operand(x) < 0) return; // a norm
    if (on.use == USE_IN_COMPARISON && !only_selects(x)) return;
    if ((op_takes_epilogue(x->op) && !is_outer_product(x)) || value_is(x, SCALAR_SATURATE)) return;
    for (int i = 0; i < 2; i++) {
        const Block *block = x->op == OP_RESULT ? x->inputs[0]->control->blocks[i] : NULL;
        claim(placement, block ? block->results.items[x->attributes.axis] : placement->marks[x->id].sources[i], on.use);
    }
    for (int i = 0; i < x->input_count && x->op != OP_RESULT; i++) {
        if (x->op == OP_MATMUL && !is_fixed(x->inputs[i]))
            placement->marks[value_base(x->inputs[i])->id].is_factor = true;
        claim(placement, x->inputs[i], on.use);
    }
}

static void note_sources(HalfPlacement *placement, const Value *loop) {
    const Block *body = loop->control->blocks[0];
    for (int i = 0; i < body->parameters.count; i++) {
        Mark *mark = &placement->marks[body->parameters.items[i]->id];
        mark->sources[0] = loop->inputs[i];
        mark->sources[1] = body->results.items[i];
    }
}

static Use use_by(const Value *x, int at) {
    switch (x->attributes.scalar) {
    case SCALAR_DIV: return at == 1 ? USE_AS_DIVISOR : USE_ANY;
    case SCALAR_SQRT:
    case SCALAR_LOG: return USE_AS_DIVISOR;
    case SCALAR_EQUAL:
    case SCALAR_LESS:
    case SCALAR_AT_MOST: return free_operand(x) < 0 && x->inputs[0] != x->inputs[1] ? USE_IN_COMPARISON : USE_ANY;
    case SCALAR_SIN:
    case SCALAR_COS:
    case SCALAR_TAN: return USE_AS_ANGLE;
    case SCALAR_FLOOR:
    case SCALAR_CEIL:
    case SCALAR_REM: return USE_AS_COORDINATE;
    case SCALAR_CAST: return !dtype_is_float(x->type) && dtype_bytes(x->type) > 2 ? USE_AS_COORDINATE : USE_ANY;
    default: return USE_ANY;
    }
}

// A gain that is the same everywhere shows in the size of the whole tensor. One that varies does not.
static void claim_amplified(HalfPlacement *placement, const Value *x) {
    bool divides = value_is(x, SCALAR_DIV);
    if (placement->type != TYPE_F16 || !(op_is_product(x->op) || value_is(x, SCALAR_MUL) || divides)) return;
    for (int at = divides; at < 2; at++) {
        Value *gain = x->inputs[at];
        if (!is_fixed(gain) || !dtype_is_float(gain->type) || !varying_axes(gain)) continue;
        const ConstantSummary *summary = fixed_summary(placement->g, gain);
        bool is_large = divides ? summary->low > 0 && summary->low < faintest : summary->peak > 1 / faintest;
        if (is_large && value_range(placement->ranges, x->inputs[!at]).is_signal)
            claim(placement, x->inputs[!at], USE_AMPLIFIED);
    }
}

static void mark_value(Value *x, void *context) {
    HalfPlacement *placement = context;
    if (x->op == OP_LOOP) note_sources(placement, x);
    if (x->op == OP_SUPPRESS) claim(placement, x->inputs[1], USE_AS_COORDINATE);
    claim_amplified(placement, x);
    if (x->op != OP_POINTWISE) return;
    placement->marks[x->id].is_wide = leaves_range(placement, x);
    for (int i = 0; i < x->input_count; i++) {
        Value *input = x->inputs[i];
        claim(placement, input, use_by(x, i));
        bool is_spread = varying_axes(input) != varying_axes(x);
        if (is_spread && !is_fixed(input) && value_range(placement->ranges, input).is_sum)
            placement->marks[value_base(input)->id].is_wide = true;
    }
}

HalfPlacement *place_half(Graph *g, DType type, Peaks peaks) {
    HalfPlacement *placement = NEW(&g->arena, HalfPlacement);
    *placement = (HalfPlacement){.g = g, .type = type, .count = g->value_count};
    placement->marks = NEW_ARRAY(&g->arena, Mark, placement->count);
    placement->ranges = find_ranges(g, peaks);
    visit_values(g, g->top, mark_value, placement);
    while (placement->waiting.count) pass_claim_on(placement, placement->waiting.items[--placement->waiting.count]);
    return placement;
}

HalfNeed half_need(const HalfPlacement *placement, Value *x) {
    Mark mark = mark_of(placement, x);
    unsigned uses = mark.uses & ~USE_AMPLIFIED;
    return uses & ~USE_AS_DIVISOR ? NEED_DIGITS : uses || mark.is_wide ? NEED_RANGE : NEED_NOTHING;
}

static const char *size_misfit(const HalfPlacement *placement, Value *x, const ValueRange *range) {
    Arena *arena = &placement->g->arena;
    bool is_fp16 = placement->type == TYPE_F16, is_exact = is_fixed(x);
    const char *name = is_fp16 ? "FP16" : "BF16";
    double highest = dtype_info(placement->type)->highest;
    double size = is_exact ? fixed_summary(placement->g, x)->peak : range->size;
    if (size > highest / (is_exact ? 1 : margin) && bounds_peak(range->bounds) > highest)
        return arena_printf(arena, "%s %.3g, too near %s's limit", range->is_measured ? "reaches" : "may reach", size,
                            name);
    if (!is_fp16) return NULL;
    if (size > 0 && size < faintest * (range->is_measured ? 1 : unmeasured))
        return arena_printf(arena, "is %s %.3g, too small for FP16", range->is_measured ? "at most" : "about", size);
    bool is_unbounded = !is_exact && is_exponential(value_base(x)) && !range->is_measured;
    return is_unbounded && !half_is_bounded(placement, x) ? "is an exponential that nothing bounds" : NULL;
}

const char *half_misfit(const HalfPlacement *placement, Value *x) {
    ValueRange range = value_range(placement->ranges, x);
    double last_exact_integer = placement->type == TYPE_F16 ? 2048 : 256;
    if (range.degree > 0 && range.counts && range.reach > last_exact_integer)
        return "grows with an integer, such as a position, that nothing bounds";
    if (range.degree > 0 && !is_fixed(x) && range.reach > dtype_info(placement->type)->highest)
        return "takes in a constant beyond the range of 16 bits";
    if (mark_of(placement, x).is_factor) return "is a factor of angles or coordinates";
    const char *why = size_misfit(placement, x, &range);
    bool is_amplified = mark_of(placement, x).uses & USE_AMPLIFIED;
    return why || !is_amplified ? why : "may have channels too small for FP16, which a later gain makes large";
}
