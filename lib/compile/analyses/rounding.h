// Reads quantizing and dequantizing by one scale as a rounding, for attention's kernel to do for itself.
#pragma once
#include "compile/pass.h"

// x as *step times the whole or E4M3 numbers returned, which FP16 holds exactly; else NULL. They are F32.
Value *as_steps(Graph *g, Value *x, double *step);
// x as *step times a rounding of the value returned; else NULL.
Value *unrounded(Graph *g, Value *x, ToSteps *rounding, double *step);
// Adds a rounding of *unit times the last one's result. *unit becomes `step`. False if there is no room.
bool add_rounding(ToSteps *list, ToSteps rounding, double step, double *unit);
// x as a positive number times the value returned. Multiplies *factor by that number.
Value *unscaled(Graph *g, Value *x, double *factor);
