// Turns each activation's statistics into its profile.
#include "quant/quantizer.h"

#include <math.h>

static float clamp(float x, float low, float high) { return fmaxf(low, fminf(x, high)); }

// A channel of which very few values were seen may yet take any value that the others took.
static void widen_for_scarcity(Profile *profile, int64_t channels) {
    float lowest = 0, highest = 0, doubt = (float)fmin(1, 9 / (profile->count * profile->count));
    for (int64_t c = 0; c < channels; c++) {
        lowest = fminf(lowest, profile->extremes[c].low[0]);
        highest = fmaxf(highest, profile->extremes[c].high[0]);
    }
    for (Extremes *extremes = profile->extremes; extremes < profile->extremes + channels; extremes++)
        for (int i = 0; i < 2; i++) {
            extremes->low[i] += doubt * (lowest - extremes->low[i]);
            extremes->high[i] += doubt * (highest - extremes->high[i]);
        }
}

// Everything is clamped into order, since the statistics come from a file. One sample has no second extremes.
static void profile_channel(Profile *profile, const Observation *seen, int64_t c) {
    const Extremes *given = &seen->extremes[c];
    float low = clamp(given->low[0], -seen->peak, seen->peak), high = clamp(given->high[0], low, seen->peak);
    float mean = profile->mean[c] = clamp((float)observed_mean(seen, c), low, high);
    float next_low = isfinite(given->low[1]) ? given->low[1] : low + (mean - low) / 8;
    float next_high = isfinite(given->high[1]) ? given->high[1] : high + (mean - high) / 8;
    profile->extremes[c] = (Extremes){{low, clamp(next_low, low, high)}, {high, clamp(next_high, low, high)}};
    profile->variance[c] = (float)observed_variance(seen, c);
}

static void profile_activation(Quantizer *q, const Activation *activation, Profile *profile) {
    const Observation *seen = statistics_find(q->statistics, activation->wire->name);
    *profile = (Profile){.usable = seen && isfinite(seen->peak) && (seen->count > 0 || !seen->channels),
                         .extremes = NEW_ARRAY(q->arena, Extremes, activation->channels),
                         .mean = NEW_ARRAY(q->arena, float, activation->channels),
                         .variance = NEW_ARRAY(q->arena, float, activation->channels),
                         .clip = 1};
    profile->detailed = profile->usable && seen->count > 0 && seen->channels == activation->channels;
    profile->count = profile->detailed ? (double)seen->count : INFINITY;
    float peak = profile->usable ? seen->peak : 0;
    for (int64_t c = 0; c < activation->channels; c++) {
        profile->extremes[c] = (Extremes){{-peak, -peak}, {peak, peak}};
        profile->variance[c] = 1;
        if (profile->detailed) profile_channel(profile, seen, c);
    }
    widen_for_scarcity(profile, activation->channels);
}

void profile_activations(Quantizer *q) {
    q->profiles = NEW_ARRAY(q->arena, Profile, q->network->activations.count);
    LIST_EACH (activation, q->network->activations) profile_activation(q, *activation, &q->profiles[(*activation)->id]);
}

void profile_clip(Quantizer *q, const Activation *activation) {
    Profile *profile = &q->profiles[activation->id];
    const Observation *seen = statistics_find(q->statistics, activation->wire->name);
    float limit = clip_range(seen->histogram, q->settings->method);
    for (Extremes *extremes = profile->extremes; extremes < profile->extremes + activation->channels; extremes++)
        for (int i = 0; i < 2; i++) {
            extremes->low[i] = clamp(extremes->low[i], -limit, limit);
            extremes->high[i] = clamp(extremes->high[i], -limit, limit);
        }
}
