// What a quantized model is judged by, as onnx-qdq and plan-diff are told.
#pragma once
#include <stdbool.h>

typedef struct Criteria {
    const char *outputs; // a regular expression for those that are judged, or NULL for all
    const char *metric;  // a metric's name, a command, or NULL
    double max_loss;     // by that metric; negative when none was given
    bool keeps_padding;  // padding tokens count as data
} Criteria;
