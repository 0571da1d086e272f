// Writes Dims as CUDA expressions, in 32 bits wherever their bounds allow.
#include "cuda/emit/source.h"

#include <math.h>

// Loops step a little past the end of what they cover, and that must not overflow.
static const double NARROW_LIMIT = INT32_MAX - (1 << 24);

static double magnitude(Dim a) { return fmax(fabs((double)a->low), fabs((double)a->high)); }
bool source_is_narrow(Dim value) { return magnitude(value) <= NARROW_LIMIT; }
const char *source_index_type(Dim value) { return source_is_narrow(value) ? "i32" : "i64"; }

static const char *symbolic(Source *source, Dim a, bool divisor) {
    Arena *arena = source->site->arena;
    if (dim_is_constant(a) && divisor) return arena_printf(arena, "FixedDivisor<%lld>()", (long long)a->value);
    if (dim_is_constant(a))
        return source_number(source, source_is_narrow(a) ? TYPE_I32 : TYPE_I64, (Number){.integer = a->value});
    return source_symbolic(source, a, divisor);
}

static const char *expression(IndexScope *scope, Dim a);

// An expression whose C type is i64 if `wide`, and else i32.
static const char *operand(IndexScope *scope, Dim a, bool wide) {
    const char *text = expression(scope, a);
    return wide && source_is_narrow(a) ? arena_printf(scope->source->site->arena, "(i64)%s", text) : text;
}

// The terms that depend on symbols alone are added up on the host.
static const char *sum(IndexScope *scope, Dim a, bool *wide) {
    Dim fixed = dim_int(a->pool, a->value);
    double reach = 0;
    for (int i = 0; i < a->count; i++)
        if (a->operands[i]->axes)
            reach += fabs((double)a->coefficients[i]) * fmax(magnitude(a->operands[i]), 1);
        else
            fixed = dim_add(fixed, dim_muli(a->operands[i], a->coefficients[i]));
    *wide = reach + magnitude(fixed) > NARROW_LIMIT;
    Text text = {.arena = scope->source->site->arena};
    for (int i = 0; i < a->count; i++) {
        if (!a->operands[i]->axes) continue;
        text_printf(&text, "%s%s", text.length ? " + " : "", operand(scope, a->operands[i], *wide));
        if (a->coefficients[i] != 1)
            text_printf(&text, " * %s", expression(scope, dim_int(a->pool, a->coefficients[i])));
    }
    if (!dim_is(fixed, 0)) text_printf(&text, " + %s", expression(scope, fixed));
    return text.chars;
}

static const char *product(IndexScope *scope, Dim a, bool *wide) {
    Dim fixed = dim_int(a->pool, 1);
    double reach = 1;
    for (int i = 0; i < a->count; i++) {
        reach *= fmax(magnitude(a->operands[i]), 1);
        if (!a->operands[i]->axes) fixed = dim_mul(fixed, a->operands[i]);
    }
    *wide = reach > NARROW_LIMIT;
    Text text = {.arena = scope->source->site->arena};
    for (int i = 0; i < a->count; i++)
        if (a->operands[i]->axes)
            text_printf(&text, "%s%s", text.length ? " * " : "", operand(scope, a->operands[i], *wide));
    if (!dim_is(fixed, 1)) text_printf(&text, " * %s", expression(scope, fixed));
    return text.chars;
}

static const char *pair(IndexScope *scope, Dim a, bool *wide) {
    Arena *arena = scope->source->site->arena;
    Dim left = a->operands[0], right = a->operands[1];
    if (a->kind == DIM_DIV && !right->axes && dim_known_nonnegative(left) && dim_known_nonnegative(right)) {
        *wide = !source_is_narrow(left);
        const char *numerator = expression(scope, left);
        return arena_printf(arena, "%s / %s", numerator, symbolic(scope->source, right, true));
    }
    *wide = !source_is_narrow(left) || !source_is_narrow(right);
    const char *first = operand(scope, left, *wide), *second = operand(scope, right, *wide);
    const char *function = a->kind == DIM_DIV ? "floor_divide" : a->kind == DIM_MIN ? "lesser" : "greater";
    return arena_printf(arena, "%s(%s, %s)", function, first, second);
}

// Its C type is source_index_type(a), and it needs no parentheses.
static const char *expression(IndexScope *scope, Dim a) {
    Arena *arena = scope->source->site->arena;
    if (!a->axes) return symbolic(scope->source, a, false);
    if (a->kind == DIM_AXIS)
        return arena_printf(arena, "(%s)(%s)", source_index_type(a),
                            a->value == AXIS_BLOCK  ? "blockIdx.x"
                            : a->value == AXIS_PASS ? "p.pass"
                                                    : scope->axes[a->value]);
    const char *text = map_find(&scope->known, &a->id, sizeof a->id);
    if (text) return text;
    bool wide;
    text = (a->kind == DIM_SUM ? sum : a->kind == DIM_PRODUCT ? product : pair)(scope, a, &wide);
    text = arena_printf(arena, "%s(%s)", wide == source_is_narrow(a) ? (wide ? "(i32)" : "(i64)") : "", text);
    if (scope->statements && a->kind != DIM_SUM && a->kind != DIM_PRODUCT) {
        text_printf(scope->statements, "const auto part%zu = %s; ", scope->known.count, text);
        text = arena_printf(arena, "part%zu", scope->known.count);
    }
    *map_slot(&scope->known, &a->id, sizeof a->id) = (void *)text;
    return text;
}

const char *source_index(IndexScope *scope, Dim value) {
    scope->known.arena = scope->source->site->arena;
    return expression(scope, value);
}

const char *source_dim(Source *source, Dim value, const char *const *axes) {
    return source_index(&(IndexScope){.source = source, .axes = axes}, value);
}
