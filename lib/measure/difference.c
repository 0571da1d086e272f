// Sums the differences of tensors by the size of the float values, and finds a fill among those.
#include "measure/difference.h"

#include "base/minifloat.h"

#include <math.h>

enum { MOST_LOOSE_BINS = 8, FEWEST_LIVE_VALUES = 8, FEWEST_FOR_DEVIATION = 256 };
// A fill is at least this large, and this many times any other value. Probabilities near 1 are no fill.
static const double smallest_fill = 4, fill_gap = 3;
static const double tight_spread = 0.01; // below a bin's peak; values that vary freely in it average 0.04

// The first bin ends where nothing in it could be too near a fill. A float's top bits count its octaves' eighths.
static int bin_of(double magnitude) {
    unsigned bits = float_to_bits((float)fmin(magnitude * (fill_gap / smallest_fill), 0x1p100));
    int eighths = (int)(bits >> 20) - (int)(float_to_bits(1) >> 20);
    return MAX(1, MIN(1 + eighths, MAGNITUDE_BINS - 1));
}

static inline void tally_add(Tally *tally, double expected, double gap) {
    tally->count++;
    tally->sum += expected;
    tally->squares += expected * expected;
    tally->errors += gap * gap;
    tally->peak = MAX(tally->peak, fabs(expected));
}

static Tally joined(Tally a, Tally b) {
    return (Tally){a.count + b.count, a.sum + b.sum, a.squares + b.squares, a.errors + b.errors, MAX(a.peak, b.peak)};
}

static Tally tally_below(const Tally *bins, int end) {
    Tally tally = {0};
    for (int bin = 0; bin < end; bin++) tally = joined(tally, bins[bin]);
    return tally;
}

static double deviations(Tally tally) { return fmax(0, tally.squares - tally.sum * tally.sum / fmax(tally.count, 1)); }

// A constant is judged by its size.
static double variance(Tally tally) {
    double count = fmax(tally.count, 1), power = tally.squares / count, variance = deviations(tally) / count;
    return variance > 1e-8 * power ? variance : power > 0 ? power : 1;
}

// Whether the bins from `first` on hold only a few values, perhaps with a little added to them.
static bool are_constants(const Tally *bins, int first) {
    int loose = 0;
    for (int bin = first; bin < MAGNITUDE_BINS; bin++)
        loose += bins[bin].count > 0 && sqrt(bins[bin].squares / bins[bin].count) < (1 - tight_spread) * bins[bin].peak;
    return loose <= MOST_LOOSE_BINS;
}

// The first bin of the fill, or the end.
static int fill_start(const Tally *bins) {
    Tally live = bins[0];
    for (int bin = 1; bin < MAGNITUDE_BINS; live = joined(live, bins[bin++])) {
        bool stands_apart = bins[bin].peak >= fmax(smallest_fill, fill_gap * live.peak);
        if (stands_apart && live.count >= FEWEST_LIVE_VALUES && deviations(live) > 0 && are_constants(bins, bin))
            return bin;
    }
    return MAGNITUDE_BINS;
}

static void add_inference(Difference *difference, const Tally *added) {
    Tally before[MAGNITUDE_BINS];
    for (int bin = 0; bin < MAGNITUDE_BINS; bin++) {
        before[bin] = difference->bins[bin];
        difference->bins[bin] = joined(before[bin], added[bin]);
    }
    int end = fill_start(difference->bins);
    Tally own = tally_below(added, end);
    double more = deviations(tally_below(difference->bins, end)) - deviations(tally_below(before, end));
    if (own.count) ratio_add(&difference->by_sample, own.errors, fmax(more, 0));
}

void difference_add_some(Difference *difference, const Tensor *expected, const Tensor *got, const bool *flags,
                         bool wanted) {
    if (!flags && !wanted) return;
    Tally bins[MAGNITUDE_BINS] = {0}, small = {0}; // the last stays in registers
    double largest = difference->largest;
    int64_t count = tensor_count(expected);
    if (tensor_count(got) != count) {
        small.errors = largest = INFINITY;
        count = 0;
    }
    for (int64_t i = 0; i < count; i++) {
        double value = tensor_element(expected, i), other = tensor_element(got, i);
        if (!isfinite(value) || (flags && flags[i] != wanted)) continue;
        double gap = isnan(other) ? INFINITY : fabs(other - value);
        largest = MAX(largest, gap);
        if (fabs(value) < smallest_fill / fill_gap)
            tally_add(&small, value, gap);
        else
            tally_add(&bins[bin_of(fabs(value))], value, gap);
    }
    bins[0] = small;
    difference->largest = largest;
    add_inference(difference, bins);
}

void difference_add(Difference *difference, const Tensor *expected, const Tensor *got) {
    difference_add_some(difference, expected, got, NULL, true);
}

static double error_below(const Difference *difference, const Difference *whole, int end) {
    Tally own = tally_below(difference->bins, end);
    return sqrt(own.errors / fmax(own.count, 1) / variance(tally_below(whole->bins, end)));
}

double difference_error_within(const Difference *difference, const Difference *whole) {
    return fmax(error_below(difference, whole, MAGNITUDE_BINS),
                error_below(difference, whole, fill_start(whole->bins)));
}

double difference_error(const Difference *difference) { return difference_error_within(difference, difference); }

Estimate difference_estimate(const Difference *difference, const Difference *usual) {
    bool is_scant = usual && tally_below(difference->bins, MAGNITUDE_BINS).count < FEWEST_FOR_DEVIATION;
    double error = difference_error_within(difference, is_scant ? usual : difference);
    return (Estimate){error, error * ratio_uncertainty(&difference->by_sample) / 2,
                      error * sqrt(ratio_margin(&difference->by_sample))};
}
