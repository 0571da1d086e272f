// Gives the placement of FP16 what calibration saw.
#pragma once
#include "compile/analyses/ranges.h"
#include "quant/calibrate/statistics.h"

// The peak of each of the named floats that the statistics hold. They may be NULL.
static inline Peaks statistics_peaks(Arena *arena, const Statistics *statistics, const Map *named) {
    Peaks peaks = {0};
    for (int i = 0; statistics && i < statistics->observations.count; i++) {
        const Observation *seen = statistics->observations.items[i];
        Value *value = map_get(named, seen->name);
        if (value && dtype_is_float(value->type)) LIST_PUSH(arena, peaks, (Peak){value, seen->peak});
    }
    return peaks;
}
