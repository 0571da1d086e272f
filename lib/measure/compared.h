// One output of one inference, from the float model and from the one that is judged.
#pragma once
#include "measure/difference.h"

typedef struct Compared {
    const Tensor *expected, *got;
    const bool *real; // by element: it belongs to no padding token. NULL when that is true of all.
    int list_axis;    // or -1
    bool is_label;
} Compared;

// The product of a tensor's sizes, from axis `first` to below `end`.
static inline int64_t tensor_span(const Tensor *tensor, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++) count *= tensor->dims[axis];
    return count;
}
