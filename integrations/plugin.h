// What the libraries that other programs load have in common.
#pragma once
#include "base/error.h"
#include "runtime/quench.h"

#define EXPORTED __attribute__((visibility("default")))

// Sets `err` from a failure of the public runtime, and returns false.
static inline bool runtime_failure(const QuenchError *error, Error *err) {
    error_set(err, "%s", error->message);
    return error_hint(err, "%s", error->hint);
}

// Whether quench_output_shape could tell all of a shape.
static inline bool is_settled(const QuenchTensor *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0) return false;
    return true;
}
