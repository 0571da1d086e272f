// Which of the sizes that a model gives one name must be equal. Exporters reuse a name for sizes that differ, such as
// a decoder's length and its encoder's, and ONNX Runtime lets them.
#pragma once
#include "base/shapes.h"
#include "graph/graph.h"

// Gives each axis that repeats a name a symbol of its own, and then the one that `ties` maps that to, if it is not
// NULL. Returns whether any name repeats.
bool rename_sizes(Arena *arena, InputSpecs *inputs, const Map *ties);
// From a graph whose inputs were renamed with no ties: the symbols that it needs to be equal.
Map find_ties(Arena *arena, Graph *trial);
