// A 16-bit result that is also an output in FP32 gets stored twice, though perhaps only a pooler reads it again.
#pragma once
#include "program/program.h"

// Has kernels that take a small part of such a result read the output, and drops the 16-bit copy.
void drop_narrow_copies(Arena *arena, Program *program);
