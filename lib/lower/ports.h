// A model's inputs and outputs as those of a graph.
#pragma once
#include "base/shapes.h"
#include "lower/node.h"

Items add_inputs(Graph *g, const OnnxGraph *graph, const ShapeRanges *ranges);
void add_outputs(Graph *g, const OnnxGraph *graph, Items results);
