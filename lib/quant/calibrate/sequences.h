// Finds the inputs that are sequences: those with a free size along which the model's values may change their ranges.
#pragma once
#include "quant/network/network.h"

// Sets each input's axis of length, or a negative number. Returns whether there are any.
bool find_length_axes(Network *network, int *axes);
// Whether a lookup grows with the square of the length, as one of relative positions does.
bool looks_up_pairs(const Values *values, Dim length);
