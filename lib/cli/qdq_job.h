// One model's turn in onnx-qdq.
#pragma once
#include "cli/calib_job.h"
#include "cli/figures.h"
#include "quant/quantize.h"

typedef struct QdqSettings {
    QuantOptions options;
    CalibrateSettings calibrate;
    const char *calib;
    Strings include, exclude, excluded_types;
    Strings only_nodes, only_types;
} QdqSettings;

// Also compiles the patterns into the options.
bool qdq_settings_check(Arena *arena, QdqSettings *settings, Error *err);
bool job_quantize(Job *job, const QdqSettings *settings, Error *err);
