// Recognises rotary embeddings in any spelling: each element along the last axis is a factor times its source, plus
// another factor times the source's partner, and a Concat brings the partners together.
#pragma once
#include "compile/pass.h"

typedef struct Rotation {
    Value *own, *partner;               // views of one value, in the rotated value's shape
    Value *own_factor, *partner_factor; // F32 or narrower; they broadcast
    double scale;                       // of the sum. Apart from the factors, as all layers share those.
} Rotation;

bool as_rotation(Graph *g, Value *x, Rotation *rotation);
