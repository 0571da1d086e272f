// Picks a range by maximum, percentile, relative entropy or squared error.
#include "quant/scales/clip.h"

#include "base/arena.h"
#include "base/minifloat.h"
#include "graph/primitive.h"

#include <math.h>

enum {
    SIGN_BIN = HISTOGRAM_BINS / 2,
    INFINITE_BIN = 0x7f80,
    OCTAVE = 128,          // bins
    SEARCHED = 5 * OCTAVE, // a range is at least 1/32 of the maximum
    ENTROPY_BINS = 2048,
};
static const double kept_fraction = 0.99999;
// Rounding errors cancel in a sum. Clipping errors all have one sign, and fall on the strongest features.
static const double clipping_harm = 4;

typedef struct Magnitudes {
    const int64_t *histogram;
    int top;      // the last bin that is not empty
    double total; // of values other than zero, which every range keeps exactly
} Magnitudes;

static double count_in(const Magnitudes *all, int bin) {
    return (double)all->histogram[bin] + (double)all->histogram[SIGN_BIN + bin];
}
static double lower_edge(int bin) { return float_from_bits((unsigned)bin << 16); }
static float upper_edge(int bin) { return float_from_bits(((unsigned)bin << 16) + 0xffff); }

static int by_percentile(const Magnitudes *all) {
    double allowed = (1 - kept_fraction) * all->total;
    int bin = all->top;
    while (bin > 1 && count_in(all, bin) <= allowed) allowed -= count_in(all, bin--);
    return bin;
}

static int by_squared_error(const Magnitudes *all, double harm) {
    double count = 0, sum = 0, squares = 0, least = INFINITY; // of the values that are clipped
    int best = all->top;
    for (int bin = all->top; bin > MAX(0, all->top - SEARCHED); bin--) {
        double range = upper_edge(bin), step = range / INT8_LEVELS;
        double error =
            (all->total - count) * step * step / 12 + harm * (squares - 2 * range * sum + range * range * count);
        if (error < least) {
            least = error;
            best = bin;
        }
        double middle = (lower_edge(bin) + range) / 2, here = count_in(all, bin);
        count += here;
        sum += here * middle;
        squares += here * middle * middle;
    }
    return best;
}

// Spreads the bins evenly over bins of one width, from 0 to the maximum.
static void spread_evenly(const Magnitudes *all, double *even) {
    double width = (double)upper_edge(all->top) / ENTROPY_BINS;
    for (int bin = 1; bin <= all->top; bin++) {
        double from = lower_edge(bin) / width, to = upper_edge(bin) / width, count = count_in(all, bin);
        for (int i = (int)from; count > 0 && i < to && i < ENTROPY_BINS; i++)
            even[i] += count * (fmin(to, i + 1) - fmax(from, i)) / (to - from);
    }
}

// The relative entropy of the first `kept` bins, with the rest piled on the last, from their form in INT8.
static double divergence(const double *even, int kept, double total) {
    double inside = 0, result = 0;
    for (int i = 0; i < kept; i++) inside += even[i];
    for (int level = 0; level < INT8_LEVELS; level++) {
        int from = level * kept / INT8_LEVELS, to = (level + 1) * kept / INT8_LEVELS;
        double mass = 0, used = 0;
        for (int i = from; i < to; i++) {
            mass += even[i];
            used += even[i] > 0;
        }
        double rounded = mass > 0 ? mass / used / inside : 1e-3 / total;
        for (int i = from; i < to; i++) {
            double share = (even[i] + (i == kept - 1 ? total - inside : 0)) / total;
            if (share > 0) result += share * log(share / rounded);
        }
    }
    return result;
}

static float by_entropy(const Magnitudes *all) {
    double even[ENTROPY_BINS] = {0}, least = INFINITY;
    spread_evenly(all, even);
    int best = ENTROPY_BINS;
    for (int kept = ENTROPY_BINS; kept >= 2 * INT8_LEVELS; kept -= 8) {
        double candidate = divergence(even, kept, all->total);
        if (candidate < least) {
            least = candidate;
            best = kept;
        }
    }
    return upper_edge(all->top) * ((float)best / ENTROPY_BINS);
}

float clip_range(const int64_t *histogram, Method method) {
    Magnitudes all = {.histogram = histogram};
    for (int bin = 1; bin < INFINITE_BIN; bin++) {
        all.total += count_in(&all, bin);
        if (count_in(&all, bin) > 0) all.top = bin;
    }
    if (!all.top) return 0;
    switch (method) {
    case METHOD_MAX: return upper_edge(all.top);
    case METHOD_PERCENTILE: return upper_edge(by_percentile(&all));
    case METHOD_ENTROPY: return by_entropy(&all);
    default: return upper_edge(by_squared_error(&all, method == METHOD_MSE ? 1 : clipping_harm));
    }
}
