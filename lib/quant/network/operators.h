// What the quantizer knows about ONNX operators.
#pragma once
#include "onnx/model.h"

typedef enum Trait {
    TRAIT_HALF = 1 << 0,       // may run in FP16, with all its float inputs in FP16
    TRAIT_FIRST_ONLY = 1 << 1, // only its first input is data; the others are settings and keep their types
    TRAIT_POINTWISE = 1 << 2,  // fuses into the kernel that makes its input
    TRAIT_VIEW = 1 << 3,       // only rearranges
    TRAIT_BOUNDED = 1 << 4,    // no output is larger than the largest input
    TRAIT_UNIT = 1 << 5,       // no output is larger than 1
    TRAIT_JOIN = 1 << 6,       // joins a skip connection to a branch
    TRAIT_POOL = 1 << 7,       // reads a stored feature map
    TRAIT_CARRIER = 1 << 8,    // can pass 8-bit values on unchanged
    TRAIT_PRODUCT = 1 << 9,    // multiplies and adds
    TRAIT_SIZES = 1 << 10,     // reads its input's shape only
    TRAIT_PICK = 1 << 11,      // picks positions, so a small error can change its result altogether
    TRAIT_QUANTIZED = 1 << 12, // belongs to a model that is quantized already
    TRAIT_EMBEDS = 1 << 13,    // looks tokens up in tables of its own
    TRAIT_RECURRENT = 1 << 14, // its outputs are all of one type, and its inputs from the sixth on start its state
} Trait;

unsigned operator_traits(const OnnxNode *node);
