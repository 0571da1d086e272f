// What the files that implement symbolic integers share.
#pragma once
#include "graph/dim.h"

// A node, and what has been worked out about it.
typedef struct DimRecord {
    struct DimNode node;
    int lowest_symbol, highest_symbol;
    int substitution; // the one that `image` belongs to
    Dim image;
    enum { SIGN_UNTRIED, SIGN_NONNEGATIVE, SIGN_UNPROVED } sign;
} DimRecord;

static inline DimRecord *dim_record(Dim a) { return (DimRecord *)a; }

// A coefficient times a product of atoms: symbols, axes, quotients, minima and maxima.
typedef struct Term {
    int64_t coefficient;
    Dim product; // NULL for the constant term
} Term;

// The terms of a polynomial, the constant one last, even when it is 0.
int dim_term_count(Dim a);
Term dim_term(Dim a, int number);
int term_factors(const Term *term, const Dim **factors);
Dim dim_product(DimPool *pool, int64_t coefficient, const Dim *factors, int count);

// Writes `a` as rest + cofactor * atom, and returns false when the atom appears squared.
bool dim_split(Dim a, Dim atom, Dim *cofactor, Dim *rest);
// Simplifying constructors end here: the node, or the constant that its bounds pin it to.
Dim dim_pair(DimKind kind, Dim a, Dim b);
// One step of building an expression of the model's kind again, with `operand` in the place of the model's own.
Dim dim_fold(Dim model, int number, Dim so_far, Dim operand);
