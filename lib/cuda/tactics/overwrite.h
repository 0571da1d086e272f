// Lets a kernel store its result over a tensor that it is the last to read, such as a residual block's skip.
#pragma once
#include "cuda/tactics/tactic.h"

// Makes such results aliases. Call it once every kernel has its code.
void overwrite_dead_inputs(Program *program, const UseSpan *lifetimes);
