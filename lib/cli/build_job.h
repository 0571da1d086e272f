// plan-build's step: from a record's model to its plan.
#pragma once
#include "builder/build.h"
#include "builder/ports.h"
#include "cli/tool.h"

typedef struct BuildSettings {
    BuildOptions options;
    PortRequest ports; // without its ranges
    const char *targets, *min_shapes, *opt_shapes, *max_shapes, *shapes, *graph_path;
    const char *refit; // a plan, or NULL
    int64_t max_state;
    bool no_tune, int8, fp16, bf16;
} BuildSettings;

bool build_settings_check(BuildSettings *settings, Error *err); // also settles what follows from them
bool build_job(Job *job, const BuildSettings *settings, Error *err);
