// A program's inputs, described for the readers of samples and shapes.
#pragma once
#include "base/shapes.h"
#include "program/program.h"

// Each size of `shape` is a constant or a bare symbol, as for a port or a graph's input.
InputSpec input_spec(const char *name, DType type, const Shape *shape);
void program_note_index_limits(Arena *arena, Program *program); // in its ports, while it still has its bodies
InputSpecs program_input_specs(Arena *arena, const Program *program);
