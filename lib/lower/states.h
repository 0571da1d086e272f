// Gives a graph its states, and finds what its runs do to each.
#pragma once
#include "base/shapes.h"
#include "graph/graph.h"
#include "onnx/pairs.h"

enum { USUAL_STATE_CAPACITY = 4096 }; // where nothing else bounds a length

// Once the graph has its inputs. Operators that can work in place on a state then do.
void name_states(Graph *g, const StatePairs *pairs);
// Finds the free sizes of states that the graph's checks allow one value, such as GenAI's size of a head. `pins` has an
// input's sizes by its name, with 0 for the others. Gives whether any is new.
bool pin_state_sizes(Graph *g, const StatePairs *pairs, Map *pins);
// Once it has its outputs too. A `capacity` of 0 is each length's own bound, if it has one.
void describe_states(Graph *g, const StatePairs *pairs, int64_t capacity, const Shapes *opt);
