// What other passes need to know of pads.
#pragma once
#include "compile/pass.h"

// The rule for padded average pools, which needs their operands as the pass on scales leaves them.
Value *window_sum_as_convolution(Pass *pass, Value *x);

// A tensor that is `inside` from `before` on along an axis, and `fill` elsewhere.
typedef struct Padded {
    Value *inside, *fill;
    Dim before;
} Padded;

bool as_padded(Graph *g, Value *x, int axis, Padded *padded);
