// Recognises gated units, such as SwiGLU and GeGLU: a function of one projection times a function of another.
#pragma once
#include "compile/pass.h"

enum { GATE_BLOCK = 32 }; // columns of gates, then as many of their values: four lanes' runs of eight

// Sets each source to a projection, or a view of one, in x's shape.
bool as_gate(Graph *g, Value *x, Value **sources);
