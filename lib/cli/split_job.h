// The step of onnx-split.
#pragma once
#include "cli/samples.h"

enum { MAX_PARTS = 256 };

// At most one way of cutting is set. With none, the weights are split from the graph.
typedef struct SplitSettings {
    Strings from, to;
    int64_t parts, max_bytes, batch;
    const char *bisect, *data, *image;
} SplitSettings;

bool split_job(Job *job, const SplitSettings *settings, Error *err);
