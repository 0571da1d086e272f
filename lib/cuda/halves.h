// The fast forms of GELU and SiLU begin by halving their input. A product's scale and bias can do that for free.
#pragma once
#include "graph/graph.h"
#include "program/program.h"

// Rewrites such an input x as h + h, where h is x with halved terms. The emitter then takes h as it is.
void halve_activation_inputs(Graph *g, Program *program);
