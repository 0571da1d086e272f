// The layout pass's rule for norms over whole feature maps.
#pragma once
#include "compile/pass.h"

// The sums of each mean and variance in the graph, by id, for the pass's state.
Map *find_moments(Graph *g);
Value *moments_in_stages(Pass *pass, Value *x);
