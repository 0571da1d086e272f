// Turns statistics into profiles, and reruns kept samples for what statistics cannot tell: how values spread once
// each channel is scaled, and how a product's inputs vary together.
#include "quant/moments.h"
#include "quant/observe.h"
#include "quant/padding.h"

#include <math.h>
#include <stdlib.h>

enum { FEWEST_SAMPLES = 4, INT8_LEVELS = 127 };
// Operations to spend, by effort.
static const double rerun_work[] = {[EFFORT_THOROUGH] = 3e12, [EFFORT_QUICK] = 2e11};
static const double moments_work[] = {[EFFORT_THOROUGH] = 3e12, [EFFORT_QUICK] = 6e10};
static const double moments_bytes = 1e9;

typedef struct Survey {
    Quantizer *q;
    int samples;
    int *histogram_at, *values_at; // by site: places among the outputs, or -1
    int64_t **histograms;
    LIST(Moments *) moments;
} Survey;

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

static void profile_site(Quantizer *q, const Site *site, Profile *profile) {
    const Observation *seen = statistics_find(q->statistics, site->wire->name);
    *profile = (Profile){.usable = seen && isfinite(seen->peak),
                         .extremes = NEW_ARRAY(q->arena, Extremes, site->channels),
                         .mean = NEW_ARRAY(q->arena, float, site->channels),
                         .variance = NEW_ARRAY(q->arena, float, site->channels),
                         .clip = 1};
    profile->detailed = profile->usable && seen->count > 0;
    profile->count = profile->detailed ? (double)seen->count : INFINITY;
    float peak = profile->usable ? seen->peak : 0;
    for (int64_t c = 0; c < site->channels; c++) {
        profile->extremes[c] = (Extremes){{-peak, -peak}, {peak, peak}};
        profile->variance[c] = 1;
        if (profile->detailed) profile_channel(profile, seen, c);
    }
    widen_for_scarcity(profile, site->channels);
}

void profile_sites(Quantizer *q) {
    q->profiles = NEW_ARRAY(q->arena, Profile, q->network->sites.count);
    LIST_EACH (site, q->network->sites) profile_site(q, *site, &q->profiles[(*site)->id]);
}

// Without a rerun, or without smoothing, the statistics' own histogram gives one limit for all channels.
static void clip_whole(Quantizer *q, const Site *site) {
    Profile *profile = &q->profiles[site->id];
    const Observation *seen = statistics_find(q->statistics, site->wire->name);
    float limit = clip_range(seen->histogram, q->settings->method, INT8_LEVELS);
    for (Extremes *extremes = profile->extremes; extremes < profile->extremes + site->channels; extremes++)
        for (int i = 0; i < 2; i++) {
            extremes->low[i] = clamp(extremes->low[i], -limit, limit);
            extremes->high[i] = clamp(extremes->high[i], -limit, limit);
        }
}

// Left to choose, it clips only feature maps that are not smoothed. Once each channel has its own range there is
// nothing to gain, and among tokens the outliers are what carries the most.
static bool is_clipped(const Quantizer *q, const Site *site) {
    if (!q->profiles[site->id].detailed || !q->options.allowed[PRECISION_INT8]) return false;
    if (q->settings->method == METHOD_AUTO) return site->wire->is_map && q->settings->smoothing == SWITCH_OFF;
    return q->settings->method != METHOD_MAX;
}

static Value *normalized(Quantizer *q, const Site *site, Value *channels_last) {
    const Profile *profile = &q->profiles[site->id];
    float *factors = NEW_ARRAY(q->arena, float, site->channels);
    for (int64_t c = 0; c < site->channels; c++) {
        float largest = fmaxf(-profile->extremes[c].low[0], profile->extremes[c].high[0]);
        factors[c] = largest > 1e-30F ? 1 / largest : 0;
    }
    return binary(q->g, SCALAR_MUL, channels_last, constant(q->g, &(Tensor){TYPE_F32, 1, {site->channels}, factors}));
}

static void want_survey(Graph *g, void *context) {
    Survey *survey = context;
    LIST_EACH (each, survey->q->network->sites) {
        const Site *site = *each;
        Value *x = wire_unpadded(survey->q->network, site->wire, NAN);
        x = move_axis(g, x, site->axis, x->shape.rank - 1);
        if (survey->values_at[site->id] >= 0) survey->values_at[site->id] = runner_want(g, x);
        if (survey->histograms[site->id])
            survey->histogram_at[site->id] = runner_want(g, histogram_probe(g, normalized(survey->q, site, x)));
    }
}

typedef struct Candidate {
    const Layer *layer;
    double work;
} Candidate;

static int by_work(const void *first, const void *second) {
    const Candidate *a = first, *b = second;
    return a->work != b->work ? (a->work > b->work) - (a->work < b->work) : a->layer->id - b->layer->id;
}

// Products that read a site alike share their moments.
static Moments *twin_moments(const Quantizer *q, const Layer *layer) {
    LIST_EACH (reader, layer->sites.items[0]->readers) {
        const Product *other = (*reader)->product, *product = layer->product;
        if (q->moments[(*reader)->id] && product->taps == 1 && other->taps == 1 && other->groups == product->groups)
            return q->moments[(*reader)->id];
    }
    return NULL;
}

// The cheapest layers come first: small ones gain as much from compensated rounding as large ones do.
static void pick_moments(Survey *survey) {
    Quantizer *q = survey->q;
    LIST(Candidate) candidates = {0};
    blas_use_one_thread();
    LIST_EACH (layer, q->network->layers) {
        if ((*layer)->role != ROLE_PRODUCT || !q->profiles[(*layer)->sites.items[0]->id].detailed) continue;
        LIST_PUSH(q->arena, candidates, (Candidate){*layer, moments_work_for(*layer, survey->samples)});
    }
    if (candidates.count) qsort(candidates.items, (size_t)candidates.count, sizeof(Candidate), by_work);
    double work = moments_work[q->settings->effort], bytes = moments_bytes;
    LIST_EACH (candidate, candidates) {
        const Layer *layer = candidate->layer;
        const Site *site = layer->sites.items[0];
        Moments *moments = twin_moments(q, layer);
        work -= candidate->work;
        bytes -= moments ? 0 : moments_bytes_for(layer) + sizeof(float) * wire_elements(site->wire);
        if (work < 0 || bytes < 0) return;
        if (!moments) {
            moments = moments_new(q->arena, layer, q->profiles[site->id].mean, survey->samples);
            LIST_PUSH(q->arena, survey->moments, moments);
        }
        q->moments[layer->id] = moments;
        survey->values_at[site->id] = 0;
    }
}

static void rerun(Survey *survey) {
    Quantizer *q = survey->q;
    must(q, runner_open(&q->runner, q->g, want_survey, survey, q->options.device, q->g->err));
    progress_begin(q->options.progress, "rerunning samples", survey->samples);
    for (int i = 0; i < survey->samples; i++) {
        must(q, runner_run(&q->runner, q->counted.items[i].tensors, q->g->err));
        for (int id = 0; id < q->network->sites.count; id++)
            if (survey->histograms[id])
                histogram_add(survey->histograms[id], &q->runner.outputs[survey->histogram_at[id]]);
#pragma omp parallel for schedule(dynamic)
        for (int k = survey->moments.count - 1; k >= 0; k--) {
            Moments *moments = survey->moments.items[k];
            moments_add(moments, &q->runner.outputs[survey->values_at[moments_site(moments)->id]]);
            if (i == survey->samples - 1) moments_flush(moments);
        }
        progress_advance(q->options.progress, 1);
    }
    progress_end(q->options.progress);
    runner_close(&q->runner);
}

void survey(Quantizer *q) {
    Sites sites = q->network->sites;
    int affordable = (int)fmin(q->counted.count, rerun_work[q->settings->effort] / network_work(q->network));
    Survey survey = {.q = q,
                     .samples = affordable < FEWEST_SAMPLES ? 0 : affordable,
                     .histogram_at = NEW_ARRAY(q->arena, int, sites.count),
                     .values_at = NEW_ARRAY(q->arena, int, sites.count),
                     .histograms = NEW_ARRAY(q->arena, int64_t *, sites.count)};
    bool smooths = q->settings->smoothing == SWITCH_ON, needs_rerun = false;
    for (int id = 0; id < sites.count; id++) {
        survey.values_at[id] = -1;
        if (!is_clipped(q, sites.items[id])) continue;
        if (smooths && survey.samples)
            survey.histograms[id] = NEW_ARRAY(&q->scratch, int64_t, HISTOGRAM_BINS);
        else
            clip_whole(q, sites.items[id]);
        needs_rerun |= survey.histograms[id] != NULL;
    }
    if (survey.samples && q->settings->rounding == ROUNDING_COMPENSATED) pick_moments(&survey);
    if (needs_rerun || survey.moments.count) rerun(&survey);
    for (int id = 0; id < sites.count; id++) {
        float clip = survey.histograms[id] ? clip_range(survey.histograms[id], q->settings->method, INT8_LEVELS) : 0;
        // Where the samples that were rerun lose nothing, the others may reach further.
        if (clip > 0 && clip < clip_range(survey.histograms[id], METHOD_MAX, INT8_LEVELS))
            q->profiles[id].clip = fminf(clip, 1);
    }
    arena_free(&q->scratch);
}
