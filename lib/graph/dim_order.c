// Proves that symbolic integers are not negative, and builds minima, maxima and comparisons on that.
//
// The prover removes one atom at a time, outermost first, putting in its place the bound that is worst for the claim.
#include "graph/dim_private.h"

enum { MOST_STEPS = 96 };

static bool prove(Dim a, int *steps);

static Dim outermost_atom(Dim a) {
    Dim best = NULL;
    for (int i = 0; i < dim_term_count(a); i++) {
        Term term = dim_term(a, i);
        const Dim *factors;
        for (int f = term_factors(&term, &factors) - 1; f >= 0; f--) {
            Dim atom = factors[f];
            bool alike = best && !atom->axes == !best->axes;
            if (!best || (alike ? atom->id > best->id : atom->axes != 0)) best = atom;
        }
    }
    return best;
}

// The claim rest + cofactor * atom >= 0.
typedef struct Inequality {
    Dim atom, cofactor, rest;
    bool rising, falling; // with the atom, where that is known
} Inequality;

static bool holds_at(const Inequality *claim, Dim value, int *steps) {
    return prove(dim_add(claim->rest, dim_mul(claim->cofactor, value)), steps);
}

// The claim is linear in the atom, so it holds between two values if it holds at both.
static bool holds_between(const Inequality *claim, Dim low, Dim high, int *steps) {
    return (claim->falling || (low && holds_at(claim, low, steps))) &&
           (claim->rising || (high && holds_at(claim, high, steps)));
}

// For q = x / c, c * q lies from x - c + 1 to x; and a whole number n is not negative if c * n + c - 1 is not.
static bool holds_for_quotient(const Inequality *claim, int *steps) {
    Dim x = claim->atom->operands[0], c = claim->atom->operands[1], below = dim_addi(c, -1);
    if (c->low < 0) return false;
    Inequality scaled = *claim;
    for (int sign = -1; sign <= 1; sign += 2)
        if (claim->cofactor == dim_muli(c, sign)) { // a remainder
            scaled.cofactor = dim_int(c->pool, sign);
            return holds_at(&scaled, sign > 0 ? dim_sub(x, below) : x, steps);
        }
    scaled.rest = dim_add(dim_mul(claim->rest, c), below);
    return holds_between(&scaled, dim_sub(x, below), x, steps);
}

static bool holds_for_extreme(const Inequality *claim, int *steps) {
    bool either = claim->atom->kind == DIM_MAX ? claim->rising : claim->falling;
    bool first = holds_at(claim, claim->atom->operands[0], steps);
    return first == either ? first : holds_at(claim, claim->atom->operands[1], steps);
}

static bool prove(Dim a, int *steps) {
    if (a->low >= 0) return true;
    if (a->high < 0 || --*steps < 0) return false;
    Inequality claim = {.atom = outermost_atom(a)};
    if (!dim_split(a, claim.atom, &claim.cofactor, &claim.rest)) return false;
    claim.rising = prove(claim.cofactor, steps);
    claim.falling = !claim.rising && prove(dim_muli(claim.cofactor, -1), steps);
    Dim atom = claim.atom;
    switch (atom->kind) {
    case DIM_AXIS: return holds_between(&claim, dim_int(a->pool, 0), dim_addi(atom->extent, -1), steps);
    case DIM_DIV: return holds_for_quotient(&claim, steps);
    case DIM_SYMBOL:
        return holds_between(&claim, atom->low > INT64_MIN ? dim_int(a->pool, atom->low) : NULL,
                             atom->high < INT64_MAX ? dim_int(a->pool, atom->high) : NULL, steps);
    default: return holds_for_extreme(&claim, steps);
    }
}

bool dim_known_nonnegative(Dim a) {
    if (a->low >= 0 || a->high < 0) return a->low >= 0;
    DimRecord *record = dim_record(a);
    if (record->sign == SIGN_UNTRIED) {
        int steps = MOST_STEPS;
        a->pool->wrapped = false;
        record->sign = prove(a, &steps) && !a->pool->wrapped ? SIGN_NONNEGATIVE : SIGN_UNPROVED;
    }
    return record->sign == SIGN_NONNEGATIVE;
}

// Whether a + gap <= b.
static bool known_below(Dim a, int gap, Dim b) {
    if ((__int128)a->high + gap <= b->low) return true;
    if ((__int128)a->low + gap > b->high) return false;
    a->pool->wrapped = false;
    Dim room = dim_addi(dim_sub(b, a), -gap);
    return !a->pool->wrapped && dim_known_nonnegative(room);
}

bool dim_known_less(Dim a, Dim b) { return known_below(a, 1, b); }

bool dim_known_within(Dim a, Dim end) { return dim_known_nonnegative(a) && dim_known_less(a, end); }

static Dim extreme(DimKind kind, Dim a, Dim b) {
    if (known_below(a, 0, b)) return kind == DIM_MIN ? a : b;
    if (known_below(b, 0, a)) return kind == DIM_MIN ? b : a;
    return a->id < b->id ? dim_pair(kind, a, b) : dim_pair(kind, b, a);
}

Dim dim_min(Dim a, Dim b) { return extreme(DIM_MIN, a, b); }
Dim dim_max(Dim a, Dim b) { return extreme(DIM_MAX, a, b); }
Dim dim_clamp(Dim a, Dim low, Dim high) { return dim_min(dim_max(a, low), high); }

// Clamping before subtracting keeps the limits of int64 from wrapping.
Dim dim_less(Dim a, Dim b) {
    if (dim_known_less(a, b)) return dim_int(a->pool, 1);
    if (known_below(b, 0, a)) return dim_int(a->pool, 0);
    if (dim_is_constant(b)) return dim_sub(b, dim_clamp(a, dim_addi(b, -1), b));
    if (dim_is_constant(a)) return dim_sub(dim_clamp(b, a, dim_addi(a, 1)), a);
    return dim_clamp(dim_sub(b, a), dim_int(a->pool, 0), dim_int(a->pool, 1));
}

Dim dim_equal(Dim a, Dim b) {
    Dim equal = dim_sub(dim_int(a->pool, 1), dim_add(dim_less(a, b), dim_less(b, a)));
    return equal->low < 0 ? dim_pair(DIM_MAX, equal, dim_int(a->pool, 0)) : equal;
}

// Interval arithmetic cannot see that a choice between sizes is a size, so a maximum that never bites says so.
Dim dim_select(Dim condition, Dim then, Dim otherwise) {
    if (then == otherwise || dim_is_constant(condition)) return dim_is(condition, 0) ? otherwise : then;
    Dim chosen = dim_add(otherwise, dim_mul(condition, dim_sub(then, otherwise)));
    int64_t low = MIN(then->low, otherwise->low);
    return chosen->low < 0 && low >= 0 ? dim_pair(DIM_MAX, chosen, dim_int(then->pool, low)) : chosen;
}
