// Interval arithmetic on the primitives.
#pragma once
#include "compile/analyses/ranges.h"

Bounds type_bounds(DType type); // infinite for a float
Bounds bounds_union(Bounds a, Bounds b);
// The bounds of x, from those that `ranges` has for the values before it. Rounding is ignored.
Bounds prove_bounds(const ValueRanges *ranges, const Value *x);
// Whether x is the distance from a coordinate to a whole number near it, which is small however large that is.
bool is_fraction(const ValueRanges *ranges, const Value *x, Bounds *bounds);
