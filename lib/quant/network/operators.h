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
    TRAIT_WIDE = 1 << 6,       // its result needs FP32, and so does the arithmetic that takes it
    TRAIT_JOIN = 1 << 7,       // joins a skip connection to a branch
    TRAIT_POOL = 1 << 8,       // reads a stored feature map
    TRAIT_CARRIER = 1 << 9,    // can pass 8-bit values on unchanged
    TRAIT_PRODUCT = 1 << 10,   // multiplies and adds
    TRAIT_SIZES = 1 << 11,     // reads its input's shape only
    TRAIT_PICK = 1 << 12,      // picks positions, so a small error can change its result altogether
    TRAIT_LIMITS = 1 << 13,    // a large constant input is a limit that the output need not reach
    TRAIT_QUANTIZED = 1 << 14, // belongs to a model that is quantized already
    TRAIT_EMBEDS = 1 << 15,    // looks tokens up in tables of its own
} Trait;

unsigned operator_traits(const OnnxNode *node);
