// Reruns kept samples for what statistics cannot tell: how values spread once each channel is scaled, which way they
// round, and how a product's inputs vary together.
#include "quant/calibrate/observe.h"
#include "quant/network/padding.h"
#include "quant/scales/excerpt.h"
#include "quant/weights/moments.h"
#include "quant/weights/symmetric.h"

#include <math.h>
#include <stdlib.h>

enum { FEWEST_SAMPLES = 4, EXCERPT_ROWS = 2048, EXCERPTS_VALUES = 1 << 25 };
// Operations to spend, by effort.
static const double rerun_work[] = {[EFFORT_THOROUGH] = 3e12, [EFFORT_QUICK] = 2e11};
static const double moments_work[] = {[EFFORT_THOROUGH] = 3e12, [EFFORT_QUICK] = 6e10};
static const double moments_bytes = 1e9, excerpted_bytes = 1e9;

typedef struct Survey {
    Quantizer *q;
    int samples;
    int *histogram_at, *values_at; // by activation: places among the outputs, or -1
    int64_t **histograms;
    LIST(Moments *) moments;
} Survey;

// Left to choose, it clips only feature maps that are not smoothed. Once each channel has its own range there is
// nothing to gain, and among tokens the outliers are what carries the most.
static bool is_clipped(const Quantizer *q, const Activation *activation) {
    if (!q->profiles[activation->id].detailed || !q->options.allowed[PRECISION_INT8]) return false;
    if (q->settings->method == METHOD_AUTO) return activation->wire->is_map && q->settings->smoothing == SWITCH_OFF;
    return q->settings->method != METHOD_MAX;
}

static Value *normalized(Quantizer *q, const Activation *activation, Value *channels_last) {
    const Profile *profile = &q->profiles[activation->id];
    float *factors = NEW_ARRAY(q->arena, float, activation->channels);
    for (int64_t c = 0; c < activation->channels; c++) {
        float largest = fmaxf(-profile->extremes[c].low[0], profile->extremes[c].high[0]);
        factors[c] = largest > 1e-30F ? 1 / largest : 0;
    }
    return binary(q->g, SCALAR_MUL, channels_last,
                  constant(q->g, &(Tensor){TYPE_F32, 1, {activation->channels}, factors}));
}

static void want_survey(Graph *g, void *context) {
    Survey *survey = context;
    LIST_EACH (each, survey->q->network->activations) {
        const Activation *activation = *each;
        Value *x = wire_unpadded(survey->q->network, activation->wire, NAN);
        x = move_axis(g, x, activation->axis, x->shape.rank - 1);
        if (survey->values_at[activation->id] >= 0) survey->values_at[activation->id] = runner_want(g, x);
        if (survey->histograms[activation->id])
            survey->histogram_at[activation->id] =
                runner_want(g, histogram_probe(g, normalized(survey->q, activation, x)));
    }
}

typedef struct CostlyLayer {
    const Layer *layer;
    double work;
} CostlyLayer;

static int by_work(const void *first, const void *second) {
    const CostlyLayer *a = first, *b = second;
    return a->work != b->work ? (a->work > b->work) - (a->work < b->work) : a->layer->id - b->layer->id;
}

// Products that read an activation alike share their moments.
static Moments *twin_moments(const Quantizer *q, const Layer *layer) {
    LIST_EACH (reader, layer->activations.items[0]->readers) {
        const WeightedProduct *other = (*reader)->product, *product = layer->product;
        if (q->moments[(*reader)->id] && product->taps == 1 && other->taps == 1 && other->groups == product->groups)
            return q->moments[(*reader)->id];
    }
    return NULL;
}

// The cheapest layers come first: small ones gain as much from compensated rounding as large ones do.
static void pick_moments(Survey *survey) {
    Quantizer *q = survey->q;
    LIST(CostlyLayer) candidates = {0};
    blas_use_one_thread();
    LIST_EACH (layer, q->network->layers) {
        if ((*layer)->role != ROLE_PRODUCT || !q->profiles[(*layer)->activations.items[0]->id].detailed) continue;
        LIST_PUSH(q->arena, candidates, (CostlyLayer){*layer, moments_work_for(*layer, survey->samples)});
    }
    if (candidates.count) qsort(candidates.items, (size_t)candidates.count, sizeof(CostlyLayer), by_work);
    double work = moments_work[q->settings->effort], bytes = moments_bytes;
    LIST_EACH (candidate, candidates) {
        const Layer *layer = candidate->layer;
        const Activation *activation = layer->activations.items[0];
        Moments *moments = twin_moments(q, layer);
        work -= candidate->work;
        bytes -= moments ? 0 : moments_bytes_for(layer) + sizeof(float) * wire_elements(activation->wire);
        if (work < 0 || bytes < 0) return;
        if (!moments) {
            moments = moments_new(q->arena, layer, q->profiles[activation->id].mean, survey->samples);
            LIST_PUSH(q->arena, survey->moments, moments);
        }
        q->moments[layer->id] = moments;
        survey->values_at[activation->id] = 0;
    }
}

// Returns whether it took any.
static bool pick_excerpts(Survey *survey) {
    Quantizer *q = survey->q;
    double channels = 1, bytes = 0;
    LIST_EACH (activation, q->network->activations) channels += (double)(*activation)->channels;
    int rows = (int)fmin(EXCERPT_ROWS, EXCERPTS_VALUES / channels);
    bool has_any = false;
    LIST_EACH (each, q->network->activations) {
        const Activation *activation = *each;
        Profile *profile = &q->profiles[activation->id];
        bytes += sizeof(float) * wire_elements(activation->wire);
        if (!profile->detailed || bytes > excerpted_bytes) continue;
        profile->excerpt = excerpt_new(q->arena, activation->channels, rows, survey->samples);
        survey->values_at[activation->id] = 0;
        has_any = true;
    }
    return has_any;
}

static void rerun(Survey *survey) {
    Quantizer *q = survey->q;
    must(q, runner_open(&q->runner, q->g, want_survey, survey, q->options.device, q->g->err));
    int count = survey->samples + q->long_counted.count;
    progress_begin(q->options.progress, "rerunning samples", count);
    for (int i = 0; i < count; i++) {
        const KeptSample *sample =
            i < survey->samples ? &q->counted.items[i] : &q->long_counted.items[i - survey->samples];
        must(q, runner_run(&q->runner, sample->tensors, q->g->err));
        for (int id = 0; id < q->network->activations.count; id++) {
            if (survey->histograms[id])
                histogram_add(survey->histograms[id], &q->runner.outputs[survey->histogram_at[id]]);
            if (q->profiles[id].excerpt)
                excerpt_add(q->profiles[id].excerpt, &q->runner.outputs[survey->values_at[id]]);
        }
#pragma omp parallel for schedule(dynamic)
        for (int k = survey->moments.count - 1; k >= 0; k--) {
            Moments *moments = survey->moments.items[k];
            moments_add(moments, &q->runner.outputs[survey->values_at[moments_activation(moments)->id]]);
            if (i == count - 1) moments_flush(moments);
        }
        progress_advance(q->options.progress, 1);
    }
    progress_end(q->options.progress);
    runner_close(&q->runner);
}

void survey(Quantizer *q) {
    Activations activations = q->network->activations;
    int affordable = (int)fmin(q->counted.count, rerun_work[q->settings->effort] / network_work(q->network));
    Survey survey = {.q = q,
                     .samples = affordable < FEWEST_SAMPLES ? 0 : affordable,
                     .histogram_at = NEW_ARRAY(q->arena, int, activations.count),
                     .values_at = NEW_ARRAY(q->arena, int, activations.count),
                     .histograms = NEW_ARRAY(q->arena, int64_t *, activations.count)};
    bool smooths = q->settings->smoothing == SWITCH_ON, needs_rerun = false;
    for (int id = 0; id < activations.count; id++) {
        survey.values_at[id] = -1;
        if (!is_clipped(q, activations.items[id])) continue;
        if (smooths && survey.samples)
            survey.histograms[id] = NEW_ARRAY(&q->scratch, int64_t, HISTOGRAM_BINS);
        else
            profile_clip(q, activations.items[id]);
        needs_rerun |= survey.histograms[id] != NULL;
    }
    if (survey.samples && q->settings->rounding == ROUNDING_COMPENSATED) pick_moments(&survey);
    if (survey.samples && q->settings->bias_correction == SWITCH_ON && q->options.allowed[PRECISION_INT8])
        needs_rerun |= pick_excerpts(&survey);
    if (needs_rerun || survey.moments.count) rerun(&survey);
    for (int id = 0; id < activations.count; id++) {
        float clip = survey.histograms[id] ? clip_range(survey.histograms[id], q->settings->method) : 0;
        // Where the samples that were rerun lose nothing, the others may reach further.
        if (clip > 0 && clip < clip_range(survey.histograms[id], METHOD_MAX)) q->profiles[id].clip = fminf(clip, 1);
    }
    arena_free(&q->scratch);
}
