// What calibration saw. Every field is a minimum, a maximum or an exact sum, so the order of the samples does not
// matter and shards merge exactly.
#pragma once
#include "base/file.h"
#include "base/map.h"
#include "graph/primitive.h"

enum { STATISTICS_VERSION = 1 };

// A fixed-point number. Terms are rounded to its last place, and then add exactly.
typedef __int128 Sum;

void sum_add(Sum *sum, float term);
double sum_value(Sum sum);

// Of one channel. The second of each pair is from another sample, and so tells how far a new one may go past the first.
typedef struct Extremes {
    float low[2], high[2];
} Extremes;

void extremes_add(Extremes *extremes, float low, float high); // of one more sample
// For a sample that was made from the others, and so says nothing of new ones: each pair moves, and keeps its gap.
void extremes_widen(Extremes *extremes, float low, float high);

// One tensor. The fields after `channels` leave padding tokens out, and are there only for an activation.
typedef struct Observation {
    const char *name;
    float peak; // the largest magnitude; infinite after a NaN
    int64_t channels;
    int64_t count; // values in each channel; 0 when only `peak` is known
    Extremes *extremes;
    Sum *sums, *squares;
    int64_t *histogram; // HISTOGRAM_BINS counts, by the top 16 bits of the float
} Observation;

typedef struct Statistics {
    Arena *arena;
    const char *model_hash, *model_name;
    const char *kept_file; // in the folder of the statistics' own; NULL when there is none
    uint64_t kept_hash;
    int64_t samples; // counted in the observations
    LIST(Observation *) observations;
    Map by_name;
} Statistics;

Statistics *statistics_new(Arena *arena);
// Finds the observation, or adds an empty one.
Observation *statistics_observe(Statistics *statistics, const char *name, int64_t channels);
const Observation *statistics_find(const Statistics *statistics, const char *name); // NULL when absent
void statistics_clear(Statistics *statistics);                                      // as if no sample had been counted
bool statistics_merge(Statistics *into, const Statistics *from, Error *err);

double observed_mean(const Observation *seen, int64_t channel);
double observed_variance(const Observation *seen, int64_t channel);

bool statistics_write(const Statistics *statistics, Output *output, Error *err);
// Reads statistics, or a TensorRT calibration cache, which gives only peaks and names no model.
Statistics *statistics_read(Arena *arena, const char *path, Error *err);
