// Leaves a kernel out at the sizes where nothing reads its results, such as a map of masks that one tactic alone uses.
#pragma once
#include "cuda/tactics/tactic.h"

// Gives such kernels a first variant with no launches. Call it once every kernel has its code.
void skip_unread_kernels(Program *program, const UseSpan *lifetimes);
