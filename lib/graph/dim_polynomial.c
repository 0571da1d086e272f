// Sums and products of symbolic integers, kept in one normal form: terms and factors sorted by id.
#include "graph/dim_private.h"

#include <stdlib.h>
#include <string.h>

// A polynomial past these is wrapped up as an atom, so that no chain of operations grows without limit.
enum { MOST_TERMS = 64, MOST_FACTORS = 12 };

int dim_term_count(Dim a) { return a->kind == DIM_CONSTANT ? 1 : a->kind == DIM_SUM ? a->count + 1 : 2; }

Term dim_term(Dim a, int number) {
    bool has_constant = a->kind == DIM_SUM || a->kind == DIM_CONSTANT;
    if (number == dim_term_count(a) - 1) return (Term){has_constant ? a->value : 0, NULL};
    return a->kind == DIM_SUM ? (Term){a->coefficients[number], a->operands[number]} : (Term){1, a};
}

int term_factors(const Term *term, const Dim **factors) {
    bool several = term->product && term->product->kind == DIM_PRODUCT;
    *factors = several ? term->product->operands : &term->product;
    return several ? term->product->count : term->product != NULL;
}

static int by_id(const void *a, const void *b) { return (*(const Dim *)a)->id - (*(const Dim *)b)->id; }

static int by_product(const void *a, const void *b) {
    Dim p = ((const Term *)a)->product, q = ((const Term *)b)->product;
    return (p ? p->id : -1) - (q ? q->id : -1);
}

static Dim atom_of(Dim a) { return a->kind == DIM_SUM || a->kind == DIM_PRODUCT ? dim_pair(DIM_MAX, a, a) : a; }

// Reorders `terms`.
static Dim sum_of(DimPool *pool, Term *terms, int count) {
    qsort(terms, count, sizeof *terms, by_product);
    Dim operands[count];
    int64_t coefficients[count];
    struct DimNode sum = {.kind = DIM_SUM, .operands = operands, .coefficients = coefficients};
    for (int first = 0, end = 0; first < count; first = end) {
        int64_t total = 0;
        for (; end < count && terms[end].product == terms[first].product; end++)
            pool->wrapped |= __builtin_add_overflow(total, terms[end].coefficient, &total);
        if (!terms[first].product)
            sum.value = total;
        else if (total) {
            operands[sum.count] = terms[first].product;
            coefficients[sum.count++] = total;
        }
    }
    if (sum.count == 0) return dim_int(pool, sum.value);
    if (sum.count == 1 && coefficients[0] == 1 && sum.value == 0) return operands[0];
    return sum.count > MOST_TERMS ? atom_of(dim_intern(pool, &sum)) : dim_intern(pool, &sum);
}

static Dim product_of(DimPool *pool, Dim *factors, int count) {
    if (count < 2) return count ? factors[0] : NULL;
    qsort(factors, count, sizeof(Dim), by_id);
    Dim product = dim_intern(pool, &(struct DimNode){.kind = DIM_PRODUCT, .count = count, .operands = factors});
    if (count <= MOST_FACTORS) return product;
    return dim_intern(pool, &(struct DimNode){.kind = DIM_MAX, .count = 2, .operands = (Dim[]){product, product}});
}

Dim dim_product(DimPool *pool, int64_t coefficient, const Dim *factors, int count) {
    Dim sorted[count + 1];
    memcpy(sorted, factors, count * sizeof(Dim));
    return sum_of(pool, &(Term){coefficient, product_of(pool, sorted, count)}, 1);
}

static Term multiply_terms(DimPool *pool, Term a, Term b) {
    const Dim *left, *right;
    int left_count = term_factors(&a, &left), right_count = term_factors(&b, &right);
    Dim factors[left_count + right_count + 1];
    memcpy(factors, left, left_count * sizeof(Dim));
    memcpy(factors + left_count, right, right_count * sizeof(Dim));
    Term product = {0};
    pool->wrapped |= __builtin_mul_overflow(a.coefficient, b.coefficient, &product.coefficient);
    if (product.coefficient) product.product = product_of(pool, factors, left_count + right_count);
    return product;
}

static Dim add_multiple(Dim a, Dim b, int64_t factor) {
    if (dim_is(b, 0)) return a;
    int left = dim_term_count(a), right = dim_term_count(b);
    Term terms[left + right];
    for (int i = 0; i < left; i++) terms[i] = dim_term(a, i);
    for (int i = 0; i < right; i++) {
        Term *term = &terms[left + i];
        *term = dim_term(b, i);
        a->pool->wrapped |= __builtin_mul_overflow(term->coefficient, factor, &term->coefficient);
    }
    return sum_of(a->pool, terms, left + right);
}

Dim dim_add(Dim a, Dim b) { return dim_is(a, 0) ? b : add_multiple(a, b, 1); }
Dim dim_sub(Dim a, Dim b) { return add_multiple(a, b, -1); }

Dim dim_mul(Dim a, Dim b) {
    if (dim_is(a, 1) || dim_is(b, 0)) return b;
    if (dim_is(b, 1) || dim_is(a, 0)) return a;
    if ((dim_term_count(a) - 1) * (dim_term_count(b) - 1) > MOST_TERMS) {
        a = atom_of(a);
        b = atom_of(b);
    }
    int left = dim_term_count(a), right = dim_term_count(b);
    Term terms[left * right];
    for (int i = 0; i < left * right; i++)
        terms[i] = multiply_terms(a->pool, dim_term(a, i / right), dim_term(b, i % right));
    return sum_of(a->pool, terms, left * right);
}

bool dim_split(Dim a, Dim atom, Dim *cofactor, Dim *rest) {
    int count = dim_term_count(a);
    Term with[count], without[count];
    for (int i = 0; i < count; i++) {
        Term term = dim_term(a, i);
        const Dim *factors;
        int factor_count = term_factors(&term, &factors), kept = 0;
        Dim others[factor_count + 1];
        for (int f = 0; f < factor_count; f++)
            if (factors[f] != atom) others[kept++] = factors[f];
        if (kept < factor_count - 1) return false;
        bool found = kept < factor_count;
        with[i] = found ? (Term){term.coefficient, product_of(a->pool, others, kept)} : (Term){0};
        without[i] = found ? (Term){0} : term;
    }
    *cofactor = sum_of(a->pool, with, count);
    *rest = sum_of(a->pool, without, count);
    return true;
}

bool dim_known_multiple(Dim a, int64_t factor) {
    if (a->kind == DIM_MIN || a->kind == DIM_MAX)
        return factor == 1 ||
               (dim_known_multiple(a->operands[0], factor) && dim_known_multiple(a->operands[1], factor));
    for (int i = 0; i < dim_term_count(a); i++)
        if (dim_term(a, i).coefficient % factor) return false;
    return true;
}

Dim shape_count(DimPool *pool, const Shape *shape) {
    Dim count = dim_int(pool, 1);
    for (int axis = 0; axis < shape->rank; axis++) count = dim_mul(count, shape->dims[axis]);
    return count;
}

bool shape_equal(const Shape *a, const Shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, a->rank * sizeof(Dim));
}

bool shape_is_static(const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (!dim_is_constant(shape->dims[axis])) return false;
    return true;
}

void shape_axes(const Shape *shape, Dim *axes) {
    for (int axis = 0; axis < shape->rank; axis++) axes[axis] = dim_axis(axis, shape->dims[axis]);
}

void shape_strides(const Shape *shape, Dim *strides) {
    for (int axis = shape->rank - 1; axis >= 0; axis--)
        strides[axis] = axis == shape->rank - 1 ? dim_int(shape->dims[axis]->pool, 1)
                                                : dim_mul(strides[axis + 1], shape->dims[axis + 1]);
}

Dim shape_offset(DimPool *pool, const Shape *shape, const Dim *index) {
    Dim offset = dim_int(pool, 0);
    for (int axis = 0; axis < shape->rank; axis++) offset = dim_add(dim_mul(offset, shape->dims[axis]), index[axis]);
    return offset;
}
