// Which of the sizes that a model gives one name must be equal. Exporters reuse a name for sizes that differ, such as
// a decoder's length and its encoder's, and ONNX Runtime lets them.
#pragma once
#include "base/shapes.h"
#include "graph/graph.h"

// Gives each axis that repeats a name a symbol of its own, or else the one that `ties` leads to from that.
// Returns whether any name repeats.
bool rename_sizes(Arena *arena, InputSpecs *inputs, const Map *ties);
// Adds the symbols that a graph, whose inputs were so renamed, needs to be equal. Returns whether there are any.
bool find_ties(Graph *trial, Map *found);
