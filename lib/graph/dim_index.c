// Division, substitution and strides: the algebra of index expressions.
#include "graph/dim_private.h"

enum { LANE_AXIS = 31 };

static bool is_one_term(Dim a) { return dim_is_constant(a) || (dim_term_count(a) == 2 && !dim_term(a, 1).coefficient); }

// The term over the divisor, or NULL where that leaves a remainder.
static Dim divide_term(DimPool *pool, Term term, Term divisor) {
    if (term.coefficient == INT64_MIN || term.coefficient % divisor.coefficient) return NULL;
    const Dim *factors, *wanted;
    int count = term_factors(&term, &factors), wanted_count = term_factors(&divisor, &wanted), found = 0, kept = 0;
    Dim others[count + 1];
    for (int i = 0; i < count; i++) {
        if (found < wanted_count && factors[i] == wanted[found])
            found++;
        else
            others[kept++] = factors[i];
    }
    return found == wanted_count ? dim_product(pool, term.coefficient / divisor.coefficient, others, kept) : NULL;
}

static Term leading_term(Dim a) {
    Term best = dim_term(a, 0);
    for (int i = 1; i < dim_term_count(a) - 1; i++) {
        Term term = dim_term(a, i);
        const Dim *factors;
        if (term_factors(&term, &factors) >= term_factors(&best, &factors)) best = term;
    }
    return best;
}

// Long division: returns a quotient and leaves the remainder in *a.
static Dim divide_out(Dim *a, Dim divisor) {
    Dim quotient = dim_int(divisor->pool, 0);
    Term leading = leading_term(divisor);
    for (int round = 0; round < 4; round++) {
        Dim part = dim_int(divisor->pool, 0);
        for (int i = 0; i < dim_term_count(*a); i++) {
            Dim divided = divide_term(divisor->pool, dim_term(*a, i), leading);
            if (divided) part = dim_add(part, divided);
        }
        if (dim_is(part, 0)) break;
        quotient = dim_add(quotient, part);
        *a = dim_sub(*a, dim_mul(part, divisor));
    }
    return quotient;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}

static Dim common_factor(DimPool *pool, Term a, Term b) {
    const Dim *left, *right;
    int left_count = term_factors(&a, &left), right_count = term_factors(&b, &right), count = 0;
    Dim common[left_count + 1];
    for (int i = 0, j = 0; i < left_count && j < right_count;) {
        int order = left[i]->id - right[j]->id;
        if (order == 0) common[count++] = left[i];
        i += order <= 0;
        j += order >= 0;
    }
    return dim_product(pool, common_divisor(a.coefficient % b.coefficient, b.coefficient), common, count);
}

// (f * x + r) / (f * c) is (x + r / f) / c. That is simpler when r is from 0 to below f, or x holds the rest of r % f.
static Dim cancel_factor(Dim a, Dim divisor) {
    for (int i = 0; i < dim_term_count(a) - 1; i++) {
        Dim factor = common_factor(a->pool, dim_term(a, i), dim_term(divisor, 0)), rest = a, smaller = divisor;
        if (dim_is(factor, 1) || factor == divisor || factor->low < 0) continue;
        Dim x = divide_out(&rest, factor);
        int64_t carried = dim_is_constant(factor) ? rounded_down(rest->low, factor->value) : 0;
        if (rest->low > INT64_MIN / 2 && dim_known_within(dim_sub(rest, dim_muli(factor, carried)), factor))
            return dim_div(dim_addi(x, carried), divide_out(&smaller, factor));
        Dim joined = dim_is_constant(factor) && rest->axes ? dim_add(x, dim_div(rest, factor)) : x;
        if (dim_term_count(joined) < dim_term_count(x)) return dim_div(joined, divide_out(&smaller, factor));
    }
    return NULL;
}

// (x / c + k) / d is (x + k * c) / (c * d).
static Dim join_quotients(Dim a, Dim divisor) {
    Term inner = dim_term(a, 0);
    if (dim_term_count(a) != 2 || inner.coefficient != 1 || inner.product->kind != DIM_DIV) return NULL;
    Dim x = inner.product->operands[0], c = inner.product->operands[1];
    int64_t k = dim_term(a, 1).coefficient;
    if (c->low < 0 || !is_one_term(c) || c->high > INT32_MAX || divisor->high > INT32_MAX) return NULL;
    if (k < INT32_MIN || k > INT32_MAX) return NULL;
    return dim_div(dim_add(x, dim_muli(c, k)), dim_mul(c, divisor));
}

// A transposition, m * (j % n) + j / n, has the term (1 - m * n) * (j / n). Returns the quotient of the part of such
// terms that the divisor divides, and leaves the rest in *a.
static Dim divide_transposed(Dim *a, int64_t divisor) {
    Dim quotient = dim_int((*a)->pool, 0);
    for (int i = 0; divisor > 1 && i < dim_term_count(*a) - 1; i++) {
        Term term = dim_term(*a, i);
        if (term.product->kind == DIM_DIV && term.product->axes && term.coefficient < -divisor &&
            term.coefficient % divisor == 1 - divisor)
            quotient = dim_add(quotient, dim_muli(term.product, rounded_down(term.coefficient, divisor)));
    }
    *a = dim_sub(*a, dim_muli(quotient, divisor));
    return quotient;
}

Dim dim_div(Dim a, Dim b) {
    DimPool *pool = a->pool;
    if (dim_is_constant(a) && dim_is_constant(b)) return dim_int(pool, rounded_down(a->value, b->value));
    if (dim_is(a, 0) || dim_is(b, 1)) return a;
    if (dim_is(b, 0)) return b;
    if (b->high < 0 && b->low > INT64_MIN && a->low > INT64_MIN) return dim_div(dim_muli(a, -1), dim_muli(b, -1));
    if (b->low < 0 && is_one_term(b)) return dim_pair(DIM_DIV, a, b);
    if (b->low >= 0 && dim_known_within(a, b)) return dim_int(pool, 0);

    Dim rest = a, quotient = divide_out(&rest, b);
    if (dim_is_constant(b)) {
        quotient = dim_add(quotient, divide_transposed(&rest, b->value));
        int64_t carried = rounded_down(dim_term(rest, dim_term_count(rest) - 1).coefficient, b->value);
        quotient = dim_addi(quotient, carried);
        rest = dim_sub(rest, dim_muli(b, carried));
    }
    if (dim_is(rest, 0) || dim_known_within(rest, b)) return quotient;
    if (!is_one_term(b)) return dim_pair(DIM_DIV, a, b);
    Dim simpler = cancel_factor(rest, b);
    if (!simpler) simpler = join_quotients(rest, b);
    return dim_add(quotient, simpler ? simpler : dim_pair(DIM_DIV, rest, b));
}

Dim dim_mod(Dim a, Dim b) { return dim_sub(a, dim_mul(b, dim_div(a, b))); }

Dim dim_ceil_div(Dim a, Dim b) {
    if (b->low > 0 && a->high < INT64_MAX / 2 && b->high < INT64_MAX / 2)
        return dim_div(dim_add(a, dim_addi(b, -1)), b);
    return dim_muli(dim_div(dim_muli(a, -1), b), -1);
}

Dim dim_fold(Dim model, int number, Dim so_far, Dim operand) {
    switch (model->kind) {
    case DIM_SUM: return dim_add(so_far, dim_muli(operand, model->coefficients[number]));
    case DIM_PRODUCT: return dim_mul(so_far, operand);
    case DIM_DIV: return dim_div(so_far, operand);
    case DIM_MIN: return dim_min(so_far, operand);
    default: return dim_max(so_far, operand);
    }
}

static Dim substitute(Dim a, const Dim *axes, unsigned replaced) {
    if (!(a->axes & replaced)) return a;
    if (a->kind == DIM_AXIS) return axes[a->value];
    DimRecord *record = dim_record(a);
    if (record->substitution == a->pool->substitutions) return record->image;
    Dim image = a->kind == DIM_SUM ? dim_int(a->pool, a->value) : NULL;
    for (int i = 0; i < a->count; i++) {
        Dim operand = substitute(a->operands[i], axes, replaced);
        image = image ? dim_fold(a, i, image, operand) : operand;
    }
    record->substitution = a->pool->substitutions;
    return record->image = image;
}

Dim dim_substitute(Dim a, const Dim *axes) {
    unsigned replaced = 0;
    for (unsigned left = a->axes; left; left &= left - 1)
        if (axes[__builtin_ctz(left)]) replaced |= left & -left;
    a->pool->substitutions++;
    return substitute(a, axes, replaced);
}

Dim dim_stride(Dim a, int axis) {
    Dim stride = dim_int(a->pool, 0);
    for (int i = 0; i < dim_term_count(a); i++) {
        Term term = dim_term(a, i);
        if (!term.product || !(term.product->axes >> axis & 1)) continue;
        const Dim *factors;
        int count = term_factors(&term, &factors), kept = 0;
        Dim others[count];
        for (int f = 0; f < count; f++) {
            if (!factors[f]->axes)
                others[kept++] = factors[f];
            else if (factors[f]->kind != DIM_AXIS)
                return NULL;
        }
        if (kept != count - 1) return NULL;
        stride = dim_add(stride, dim_product(a->pool, term.coefficient, others, kept));
    }
    return stride;
}

Dim dim_run_stride(Dim a, int axis, Dim extent, int width, Dim *start) {
    Dim axes[LANE_AXIS + 1] = {0}, first = dim_muli(dim_axis(axis, dim_ceil_divi(extent, width)), width);
    axes[axis] = first;
    if (start) *start = dim_substitute(a, axes);
    axes[axis] = dim_add(first, dim_axis(LANE_AXIS, dim_int(a->pool, width)));
    return dim_stride(dim_substitute(a, axes), LANE_AXIS);
}
