// Adds an instruction to a kernel's body, or takes one out, and renumbers the operands of those after it.
#pragma once
#include "program/program.h"

void kernel_insert(Arena *arena, Kernel *kernel, int place, Instruction added); // just before number `place`
void kernel_remove(Kernel *kernel, int place);                                  // one that nothing reads
