// Interpolation: the input positions around a fractional coordinate, and their weights.
#pragma once
#include "lower/compose.h"

typedef enum Interpolation { NEAREST, LINEAR, CUBIC } Interpolation;

typedef struct Filter {
    Interpolation kind;
    double cubic_coefficient;
    Value *shrink; // a scalar of at most 1 that widens the filter against aliasing, or NULL
} Filter;

// Both have the coordinates' axes and then one for the taps.
typedef struct Taps {
    Value *position; // whole floats, which may be outside the input
    Value *weight;
} Taps;

Taps taps_around(Graph *g, Value *coordinate, const Filter *filter);
Taps zero_outside(Graph *g, Taps taps, Dim size);
Value *clamp_positions(Graph *g, Value *position, Dim size); // I64

// These take I64 positions along an axis of x. The taps' axes stand in that axis's place, the last one summed or not.
Value *weighted_taps(Graph *g, Value *x, int axis, Taps taps);
Value *sum_taps(Graph *g, Value *x, int axis, Taps taps);
