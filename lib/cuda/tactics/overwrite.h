// Lets a kernel store its result over a tensor that it is the last to read, such as a residual block's skip.
#pragma once
#include "cuda/tactics/tactic.h"

// Renames buffers in the launches' arguments. Call it once every kernel has its code.
void overwrite_dead_inputs(Arena *arena, Program *program, const UseSpan *lifetimes);
