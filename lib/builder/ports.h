// Lowers a model with its inputs and outputs as the user wants them: in other formats, or with another batch.
#pragma once
#include "lower/lower.h"

typedef struct PortRequest {
    ShapeRanges ranges; // in the model's order of axes. A first axis that differs from a fixed one changes the batch.
    int64_t batch;      // or this does, unless it is 0
    const char *inputs, *outputs; // lists of formats, or NULL
    const char *image;            // the preprocessing whose normalization a uint8 input takes over, or NULL
    Wishes wishes;
} PortRequest;

// As lower_model. Sets `settled` to a request that gives any model with the same inputs and outputs the same ports,
// with its texts in the arena; or to zeros if the ports are the model's own.
Graph *lower_as_requested(Arena *arena, const OnnxModel *model, const PortRequest *request, PortRequest *settled,
                          Error *err);
