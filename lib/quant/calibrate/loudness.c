// Takes the samples' sizes to be log-normal, and raises the loudest to the largest size to expect.
#include "quant/calibrate/loudness.h"

#include "measure/difference.h"

#include <math.h>
#include <stdlib.h>

enum { FEWEST_TO_TELL = 2, PEAKS_AT_CEILING = 3 };
enum { FEWEST_COPIES = 8, COPIED_ELEMENTS = 2048 }; // small samples are copied until they hold so many
enum { ENOUGH_SAMPLES = 4000 };                     // so many need no copies, and Hill's estimate is of their largest
// Errors are squared, which moves the samples that matter most out by twice the levels' deviation, where that is more.
static const double covered_deviations = 3.1, past_those_that_matter = 2.5;
static const double least_gain = 1.2;   // over the middle sample; ranges cover that anyway
static const double most_gain = 2.5;    // over that one, unless the tail is heavy
static const double peaks_leeway = 1.5; // by which chance may set the reach of the sizes past that of the peaks
static const double same_level = 1e-3;
static const double loudest_roots = 1.5; // of the count: how many give the tail, up to a quarter
static const double most_overshoot = 30; // over the loudest, where it is

typedef struct Loudness {
    const KeptSample *sample;
    double level; // a logarithm
} Loudness;

typedef LIST(Loudness) Levels;

static int by_falling_level(const void *first, const void *second) {
    const Loudness *a = first, *b = second;
    return a->level != b->level ? (a->level < b->level) - (a->level > b->level)
                                : (a->sample > b->sample) - (a->sample < b->sample);
}

static double size_of(const Tensor *tensor, bool by_peak) {
    double peak = 0, squares = 0;
    int64_t count = tensor_count(tensor);
    for (int64_t i = 0; i < count; i++) {
        double value = tensor_element(tensor, i);
        peak = MAX(peak, fabs(value));
        squares += value * value;
    }
    return by_peak ? peak : sqrt(squares / (double)MAX(count, 1));
}

static Levels levels_of(Arena *arena, const KeptSamples *samples, int input, bool by_peak) {
    Levels levels = {0};
    LIST_EACH (sample, *samples) {
        double size = size_of(&sample->tensors[input], by_peak);
        if (size > 0 && isfinite(size)) LIST_PUSH(arena, levels, (Loudness){sample, log(size)});
    }
    if (levels.count) qsort(levels.items, (size_t)levels.count, sizeof(Loudness), by_falling_level);
    return levels;
}

static double median_of(const Levels *levels) {
    return (levels->items[(levels->count - 1) / 2].level + levels->items[levels->count / 2].level) / 2;
}

// How far above the middle sample to go. Only the louder half says that: there may be a long tail of quiet ones.
static double reach_of(const Levels *levels) {
    if (levels->count < FEWEST_TO_TELL) return 0;
    int louder = levels->count / 2;
    double squares = 0, widening = 1 + 2.5 / levels->count; // as Student's t has over the normal, this far out
    for (int i = 0; i < louder; i++) squares += pow(levels->items[i].level - median_of(levels), 2);
    double deviation = widening * sqrt(squares / louder);
    return fmax(covered_deviations, 2 * deviation + past_those_that_matter) * deviation;
}

// However few of the samples reach it, as only some pictures have a white pixel.
static bool has_ceiling(const Levels *peaks) {
    return peaks->count >= PEAKS_AT_CEILING &&
           peaks->items[0].level - peaks->items[PEAKS_AT_CEILING - 1].level < same_level;
}

// How far past the loudest sample to go. Both the log-normal and the spacing of the loudest few have to call for
// it, as the second does not where sizes are spread widely but have a ceiling.
static double overshoot_of(const Levels *levels) {
    int loudest = (int)fmax(2, fmin(levels->count / 4.0, loudest_roots * sqrt(levels->count)));
    if (levels->count <= loudest) return 0;
    double threshold = levels->items[loudest].level, spacing = 0;
    for (int i = 0; i < loudest; i++) spacing += (levels->items[i].level - threshold) / loudest;
    spacing *= 1 + 1 / sqrt(loudest); // by its standard error
    double by_tail = threshold + spacing * log((double)ENOUGH_SAMPLES * loudest / levels->count); // Hill's estimate
    return fmin(fmin(by_tail, median_of(levels) + reach_of(levels)) - levels->items[0].level, log(most_overshoot));
}

static Tensor amplified(Arena *arena, Tensor tensor, double gain) {
    void *data = arena_alloc(arena, tensor_bytes(&tensor));
    double highest = dtype_info(tensor.type)->highest;
    for (int64_t i = 0, count = tensor_count(&tensor); i < count; i++)
        number_store(tensor.type, data, i,
                     (Number){.real = fmax(-highest, fmin(gain * tensor_element(&tensor, i), highest))});
    tensor.data = data;
    return tensor;
}

// Each kind of sample is raised from its own middle: joined ones have no padding, so their sizes are not the others'.
static void add_copies(Arena *arena, const Network *network, const Levels *levels, int input, double reach,
                       KeptSamples *louder) {
    double level = levels->count ? median_of(levels) + reach : 0;
    for (int64_t i = 0, elements = 0; i < levels->count && (i < FEWEST_COPIES || elements < COPIED_ELEMENTS); i++) {
        const Loudness *own = &levels->items[i];
        elements += tensor_count(&own->sample->tensors[input]);
        if (own->level >= level) continue;
        Tensor *tensors = arena_copy(arena, own->sample->tensors, sizeof(Tensor) * (size_t)network->inputs.count);
        tensors[input] = amplified(arena, tensors[input], exp(level - own->level));
        LIST_PUSH(arena, *louder, (KeptSample){.counted = true, .tensors = tensors});
    }
}

KeptSamples louder_samples(Arena *arena, const Network *network, const KeptSamples *samples, const KeptSamples *joined,
                           int64_t counted) {
    KeptSamples louder = {0};
    for (int input = 0; counted < ENOUGH_SAMPLES && input < network->inputs.count; input++) {
        const Wire *wire = map_get(&network->wires_by_name, network->inputs.items[input].name);
        if (!wire_is_float(wire) || !wire->is_signal) continue;
        Levels levels = levels_of(arena, samples, input, false), peaks = levels_of(arena, samples, input, true);
        double by_levels = reach_of(&levels), by_peaks = reach_of(&peaks);
        if (has_ceiling(&peaks) || fmin(by_levels, by_peaks) < log(least_gain)) continue;
        double reach = fmin(fmin(by_levels, peaks_leeway * by_peaks), log(most_gain));
        Levels long_ones = levels_of(arena, joined, input, false);
        double overshoot = fmin(overshoot_of(&levels), overshoot_of(&peaks));
        if (peaks.items[0].level <= FULL_SCALE)
            overshoot = fmin(overshoot, fmax(log(most_gain), FULL_SCALE - peaks.items[0].level));
        double tail = overshoot > 0 ? levels.items[0].level + overshoot - median_of(&levels) : 0;
        add_copies(arena, network, &levels, input, fmax(reach, tail), &louder);
        add_copies(arena, network, &long_ones, input, reach, &louder);
    }
    return louder;
}
