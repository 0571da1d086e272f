// Padding as the quantizer treats it. compile/analyses/places.h proves which tokens it is.
#pragma once
#include "quant/network/network.h"

#define PADDING_NAMES "skip|keep"
#define PADDING_OPTION_HELP                                                                                            \
    "whether tokens that the inputs hide from attention count as data (default: the manifest's, or skip)"

void find_padded_wires(Network *network);                        // a stage of network_open
bool padding_parse(const char *choice, bool *keeps, Error *err); // NULL stands for "skip"
void padding_keep(Network *network);                             // padding counts as data from here on

// Each gives F32, with `fill` in place of padding, and fails the graph. The first keeps padding that other values read.
Value *wire_unpadded(const Network *network, const Wire *wire, float fill);
Value *without_padding(const Network *network, Value *x, float fill);
