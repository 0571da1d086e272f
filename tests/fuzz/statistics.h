// Uses statistics that have been read, as merging and picking scales do.
#pragma once
#include "fuzz.h"
#include "quant/calibrate/tensorrt.h"

static inline void use_statistics(Arena *arena, const Statistics *statistics) {
    Error err;
    Statistics *merged = statistics_new(arena);
    Output *output = output_open(arena, "/dev/null", &err);
    if (statistics_merge(merged, statistics, &err) && statistics_merge(merged, statistics, &err))
        tensorrt_cache_write(merged, METHOD_PERCENTILE, output, &err);
    output_discard(output);
}
