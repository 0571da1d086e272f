// Statistics in memory: exact sums, and merging.
#include "quant/calibrate/statistics.h"

#include <math.h>

// Sums have 56 binary places, and room for a million terms of the largest size.
static const double sum_unit = 0x1p56, largest_term = 0x1p50;

void sum_add(Sum *sum, float term) {
    double scaled = fmax(-largest_term, fmin(term, largest_term)) * sum_unit;
    double upper = trunc(scaled * 0x1p-62); // two conversions to 64 bits are far cheaper than one to 128
    Sum exact = (Sum)(int64_t)upper * ((Sum)1 << 62) + (int64_t)(scaled - upper * 0x1p62);
    *sum = (Sum)((unsigned __int128)*sum + (unsigned __int128)exact);
}

double sum_value(Sum sum) { return (double)sum / sum_unit; }

// Adding zero makes -0 into 0, so that it does not matter which came first.
void extremes_add(Extremes *extremes, float low, float high) {
    extremes->low[1] = MIN(extremes->low[1], MAX(extremes->low[0], low)) + 0.0F;
    extremes->low[0] = MIN(extremes->low[0], low) + 0.0F;
    extremes->high[1] = MAX(extremes->high[1], MIN(extremes->high[0], high)) + 0.0F;
    extremes->high[0] = MAX(extremes->high[0], high) + 0.0F;
}

void extremes_widen(Extremes *extremes, float low, float high) {
    if (low < extremes->low[0] && isfinite(low)) {
        extremes->low[1] += low - extremes->low[0];
        extremes->low[0] = low;
    }
    if (high > extremes->high[0] && isfinite(high)) {
        extremes->high[1] += high - extremes->high[0];
        extremes->high[0] = high;
    }
}

Statistics *statistics_new(Arena *arena) {
    Statistics *statistics = NEW(arena, Statistics);
    *statistics = (Statistics){.arena = arena, .by_name = {.arena = arena}};
    return statistics;
}

static const Extremes no_extremes = {{INFINITY, INFINITY}, {-INFINITY, -INFINITY}};

Observation *statistics_observe(Statistics *statistics, const char *name, int64_t channels) {
    Observation *seen = map_get(&statistics->by_name, name);
    if (seen) return seen;
    Arena *arena = statistics->arena;
    seen = NEW(arena, Observation);
    *seen = (Observation){.name = arena_printf(arena, "%s", name), .channels = channels};
    if (channels) {
        seen->extremes = NEW_ARRAY(arena, Extremes, channels);
        seen->sums = NEW_ARRAY(arena, Sum, channels);
        seen->squares = NEW_ARRAY(arena, Sum, channels);
        seen->histogram = NEW_ARRAY(arena, int64_t, HISTOGRAM_BINS);
    }
    for (int64_t c = 0; c < channels; c++) seen->extremes[c] = no_extremes;
    map_put(&statistics->by_name, name, seen);
    LIST_PUSH(arena, statistics->observations, seen);
    return seen;
}

const Observation *statistics_find(const Statistics *statistics, const char *name) {
    return statistics ? map_get(&statistics->by_name, name) : NULL;
}

void statistics_clear(Statistics *statistics) {
    statistics->samples = 0;
    LIST_EACH (each, statistics->observations) {
        Observation *seen = *each;
        seen->peak = 0;
        seen->count = 0;
        for (int64_t c = 0; c < seen->channels; c++) {
            seen->extremes[c] = no_extremes;
            seen->sums[c] = seen->squares[c] = 0;
        }
        for (int bin = 0; seen->channels && bin < HISTOGRAM_BINS; bin++)
            if (seen->histogram[bin]) seen->histogram[bin] = 0; // leaves the pages of empty bins untouched
    }
}

static bool merge_observation(Observation *into, const Observation *from) {
    bool overflows = __builtin_add_overflow(into->count, from->count, &into->count);
    into->peak = fmaxf(into->peak, from->peak);
    for (int64_t c = 0; c < from->channels; c++) {
        for (int i = 0; i < 2; i++)
            extremes_add(&into->extremes[c], from->extremes[c].low[i], from->extremes[c].high[i]);
        overflows |= __builtin_add_overflow(into->sums[c], from->sums[c], &into->sums[c]);
        overflows |= __builtin_add_overflow(into->squares[c], from->squares[c], &into->squares[c]);
    }
    for (int bin = 0; from->channels && bin < HISTOGRAM_BINS; bin++)
        if (from->histogram[bin])
            overflows |= __builtin_add_overflow(into->histogram[bin], from->histogram[bin], &into->histogram[bin]);
    return !overflows;
}

bool statistics_merge(Statistics *into, const Statistics *from, Error *err) {
    LIST_EACH (each, from->observations) {
        Observation *seen = statistics_observe(into, (*each)->name, (*each)->channels);
        if (seen->channels != (*each)->channels)
            return error_set(err, "tensor \"%s\" has %lld channels here and %lld in the other statistics", seen->name,
                             (long long)(*each)->channels, (long long)seen->channels);
        if (!merge_observation(seen, *each)) return error_set(err, "the sums of tensor \"%s\" overflow", seen->name);
    }
    return !__builtin_add_overflow(into->samples, from->samples, &into->samples) ||
           error_set(err, "the count of samples overflows");
}

double observed_mean(const Observation *seen, int64_t channel) {
    return sum_value(seen->sums[channel]) / (double)seen->count;
}

double observed_variance(const Observation *seen, int64_t channel) {
    double mean = observed_mean(seen, channel);
    return fmax(0, sum_value(seen->squares[channel]) / (double)seen->count - mean * mean);
}
