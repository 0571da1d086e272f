// The rule for padded average pools, which needs their operands as the pass on scales leaves them.
#pragma once
#include "compile/pass.h"

Value *window_sum_as_convolution(Pass *pass, Value *x);
