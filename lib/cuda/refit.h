// Finds in an earlier plan the code that a program's launches need, so that nothing has to be compiled.
#pragma once
#include "program/launch.h"

bool refuse_refit(const Kernel *kernel, Error *err); // says that the plan has no code for it
// Gives an image to each module that the program's launches use, by its key. The error names the first node that lacks
// one. The images stay the former program's.
bool take_former_code(const Program *former, Program *program, Error *err);
