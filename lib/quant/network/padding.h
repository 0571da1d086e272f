// Padding: the tokens that a mask or a list of lengths among a model's inputs marks as filler.
#pragma once
#include "quant/network/network.h"

#define PADDING_NAMES "skip|keep"
#define PADDING_OPTION_HELP                                                                                            \
    "whether tokens that a mask or lengths mark as padding count as data (default: the manifest's, or skip)"

// The first is a stage of network_open before the nodes are linked, and the second after.
void find_padding_input(Network *network, const Wires *inputs);
void find_padded_wires(Network *network);
// With "keep", padding counts as data from here on. NULL stands for "skip".
bool padding_choose(Network *network, const char *choice, Error *err);

// These fail the graph.
Value *wire_real_tokens(const Network *network, const Wire *wire); // bool, of the shape of the wire, which is padded
Value *wire_unpadded(const Network *network, const Wire *wire, float fill); // F32, with `fill` in place of padding
