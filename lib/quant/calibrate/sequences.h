// Finds the inputs that are sequences: those with a free size along which the model's values may change their ranges.
#pragma once
#include "quant/network/network.h"

// Sets each input's axis of length, or a negative number. Returns whether there are any.
bool find_length_axes(Network *network, int *axes);
bool has_felt_picture(Network *network); // an input with several such sizes
// What can fail at a size is a check or a lookup. This has a runner run only those, of the graph's Values.
void want_refusals(Graph *g, void *values);
// Whether a lookup grows with the square of the length, as one of relative positions does.
bool looks_up_pairs(const Values *values, Dim length);
