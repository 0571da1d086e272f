// Benchmarks a job's plan, and reports it in the manifest, the summary and exported files.
#pragma once
#include "cli/loaded.h"
#include "measure/timing.h"

enum { MAX_PERCENTILES = 16 };

typedef struct BenchSettings {
    RunSettings run;
    TimingSettings timing;
    Strings shapes; // each is timed in turn, and gets a record of its own
    double percentiles[MAX_PERCENTILES];
    int percentile_count;
    bool show_profile, show_kernels;
    const char *times_path, *profile_path, *kernels_path;
} BenchSettings;

bool bench_parse_percentiles(const char *text, BenchSettings *settings, Error *err); // such as "50,99.9"
bool bench_plan(Job *job, const BenchSettings *settings, Error *err);
