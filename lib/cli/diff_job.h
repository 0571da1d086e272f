// One plan's turn in plan-diff.
#pragma once
#include "cli/figures.h"
#include "cli/loaded.h"

typedef struct DiffSettings {
    RunSettings run;
    const char *against, *model, *padding;
    Criteria criteria;
    double max_error;
    int64_t layer_samples, shown;
} DiffSettings;

bool job_diff(Job *job, const DiffSettings *settings, Error *err);
