// A product's weights in the order of runtime/cpu/panels.h, from [matrices, columns, taps, depth].
#pragma once
#include "graph/build.h"

Value *panels_of(Graph *g, Value *x);     // a view: [matrices, panels, taps, steps, lanes, per step]
Value *stored_panels(Graph *g, Value *x); // the same as a flat copy, which a lookup and the product can both read
