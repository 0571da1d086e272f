// What a constant holds, for a constant of any size.
#pragma once
#include "graph/build.h"

// A constant, or a view of one that may have a run-time shape.
static inline bool is_fixed(Value *x) { return value_base(x)->constant; }

typedef struct ConstantSummary {
    double low, high; // NaN is left out. With no other element, `low` is above `high`.
    double peak, rms; // of the finite elements
    bool has_nan;
} ConstantSummary;

// x is fixed. A view that is no smaller than what it reads stands for all of that.
const ConstantSummary *fixed_summary(Graph *g, Value *x);
// The least and greatest element. False when x is not fixed, is empty, or holds NaN.
bool fixed_range(Graph *g, Value *x, double *low, double *high);
bool fixed_is_positive(Graph *g, Value *x); // and finite
bool fixed_is_near(Graph *g, Value *x, double centre, double distance);
