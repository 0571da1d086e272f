// Which values of a graph may be held in a 16-bit float. This is the one placement that onnx-qdq and plan-build share:
// each then narrows those of them that it would store.
#pragma once
#include "compile/analyses/ranges.h"

// What a value's readers need of it. A product with long sums may still round its own copy of such a value.
typedef enum HalfNeed {
    NEED_NOTHING,
    NEED_RANGE,  // a square, an exponential, a quotient, a divisor or a norm's mean
    NEED_DIGITS, // an angle, a coordinate, a box or one side of a comparison, whose small differences matter however
                 // large it is
} HalfNeed;

typedef struct HalfPlacement HalfPlacement;

HalfPlacement *place_half(Graph *g, DType type, Peaks peaks); // F16 or BF16
// Why the value must never be rounded to the type, as words that follow its name; else NULL.
const char *half_misfit(const HalfPlacement *placement, Value *x);
HalfNeed half_need(const HalfPlacement *placement, Value *x);
bool half_is_bounded(const HalfPlacement *placement, Value *x); // proved to lie well inside the type's range
