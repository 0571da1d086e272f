// Lays a CPU program's constant weights out as its micro-kernels read them, so that no run has to.
#pragma once
#include "graph/graph.h"
#include "program/program.h"

void pack_weights(Graph *g, void *context); // for graph_try: `context` is the Program
