// Computes constant values, on the CPU back end.
#pragma once
#include "graph/graph.h"
#include "program/program.h"
#include "runtime/cpu/parallel.h"

// The value's dense data, kept in the graph's arena: for small values. Fails the graph.
const void *fold(Graph *g, Value *constant);
// Writes the value's dense data to `out` and keeps nothing, so weights of any total size go through one at a time.
bool fold_into(Graph *g, Value *constant, void *out, Error *err);
bool fold_with_team(Team *team, Graph *g, Value *constant, void *out, Error *err); // which outlasts the call
