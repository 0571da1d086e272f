// Picks each activation's coding: a step for each class of channels, which becomes a scale and smoothing factors, and a
// position for zero, which becomes a zero point or shifts.
#include "quant/scales/classes.h"
#include "quant/scales/excerpt.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MAX_CANDIDATES = 16 };
static const double worthwhile = 0.9; // smoothing has to leave at most this much of the noise

typedef struct StepChoices {
    float *steps[MAX_CANDIDATES]; // the first is the same for every class
    int count;
} StepChoices;

static float *add_candidate(Quantizer *q, StepChoices *candidates, int class_count) {
    return candidates->steps[candidates->count++] = NEW_ARRAY(&q->scratch, float, class_count);
}

static float *quietest(const StepChoices *candidates, const NoiseModel *model, bool must_smooth) {
    double noise[MAX_CANDIDATES];
#pragma omp parallel for schedule(dynamic) if (model->class_count >= 256)
    for (int i = 0; i < candidates->count; i++)
        noise[i] = noise_for(model, candidates->steps[i]) * (i ? 1 : worthwhile);
    for (int i = 0; must_smooth && i < candidates->count; i++)
        if (!memcmp(candidates->steps[i], candidates->steps[0], model->class_count * sizeof(float))) noise[i] = DBL_MAX;
    return candidates->steps[least_of(noise, candidates->count)];
}

// Were ranges no limit, the noise of inputs and weights together would be least with steps in this proportion.
static double balanced_step(const NoiseModel *model, int k) {
    return model->importance[k] > 0 ? pow(model->signal[k] / model->importance[k], 0.25) : 0;
}

// Candidates run from one step for all, through balanced steps, to each class's least.
static float *pick_int8_steps(Quantizer *q, const Classes *classes, const NoiseModel *model, Smoothing smoothing) {
    static const float floors[] = {1, 0.5F, 0.25F, 0.125F, 0}, balances[] = {0.7F, 1, 1.4F, 2, 3, 5};
    StepChoices candidates = {0};
    float widest = largest_of(classes->least, classes->count);
    for (int i = 0; i < COUNT_OF(floors); i++) {
        float *steps = add_candidate(q, &candidates, classes->count);
        for (int k = 0; k < classes->count; k++) steps[k] = fmaxf(classes->least[k], floors[i] * widest);
    }
    if (!classes->smooths || smoothing == SMOOTHING_NEVER) return candidates.steps[0];
    double overlap = 0, norm = 1e-300;
    for (int k = 0; k < classes->count; k++) {
        overlap += model->importance[k] * balanced_step(model, k) * classes->least[k];
        norm += model->importance[k] * balanced_step(model, k) * balanced_step(model, k);
    }
    for (int i = 0; i < COUNT_OF(balances); i++) {
        float *steps = add_candidate(q, &candidates, classes->count);
        for (int k = 0; k < classes->count; k++)
            steps[k] =
                fmaxf(classes->least[k], (float)fmin(balances[i] * overlap / norm * balanced_step(model, k), widest));
    }
    float *steps = quietest(&candidates, model, smoothing == SMOOTHING_ALWAYS);
    const float a_little_more = 1 + 0x1p-8F; // where all want one step, a wider one for the first keeps the form
    if (smoothing == SMOOTHING_ALWAYS && steps == candidates.steps[0] && classes->count > 1) steps[0] *= a_little_more;
    return steps;
}

static float *member_factors(Quantizer *q, const Member *member, const float *steps, float scale) {
    float *factors = NEW_ARRAY(q->arena, float, member->activation->channels);
    bool are_ones = true;
    for (int64_t c = 0; c < member->activation->channels; c++) {
        factors[c] = scale / steps[member->classes[c]];
        are_ones &= factors[c] == 1;
    }
    return are_ones ? NULL : factors;
}

static void code_int8(Quantizer *q, const Family *family) {
    const NoiseModel *model = noise_model(q, family, PRECISION_INT8);
    Classes classes = cover_family(q, family, model);
    bool has_zero_point = q->settings->symmetry == WITH_ZERO_POINTS;
    const float *steps = pick_int8_steps(q, &classes, model, family->smoothing);
    bool is_unsigned = has_zero_point && classes.is_nonnegative;
    Coding shared = {.type = is_unsigned ? TYPE_U8 : TYPE_I8,
                     .scale = largest_of(steps, classes.count),
                     .zero_point = has_zero_point && !is_unsigned ? classes.zero_point : 0};
    LIST_EACH (member, family->members) {
        Coding *coding = q->codings[PRECISION_INT8][member->activation->id] =
            arena_copy(q->arena, &shared, sizeof shared);
        coding->factors = member_factors(q, member, steps, shared.scale);
        coding->shifts = classes.shifts ? NEW_ARRAY(q->arena, float, member->activation->channels) : NULL;
        for (int64_t c = 0; classes.shifts && c < member->activation->channels; c++)
            coding->shifts[c] = shared.scale * class_zero_code(&classes, member->classes[c], steps[member->classes[c]]);
        const Profile *profile = &q->profiles[member->activation->id];
        if (profile->excerpt)
            coding->drifts = profile_drifts(q->arena, profile, coding, member->activation->wire->depth);
    }
}

// FP8's error is relative, so factors gain nothing and spare range is free. Taking off a large mean does gain.
static void code_fp8(Quantizer *q, const Activation *activation, Coding *coding) {
    const Profile *profile = &q->profiles[activation->id];
    double means = 0, variances = 0;
    for (int64_t c = 0; c < activation->channels; c++) {
        means += (double)profile->mean[c] * profile->mean[c];
        variances += profile->variance[c];
    }
    if (q->settings->smoothing == SWITCH_ON && activation_can_shift(q, activation, SHIFTS_NONE) &&
        means > variances / 2)
        coding->shifts = NEW_ARRAY(q->arena, float, activation->channels);
    float reach = 0;
    for (int64_t c = 0; c < activation->channels; c++) {
        float shift = coding->shifts ? coding->shifts[c] = -profile->mean[c] : 0;
        reach = fmaxf(reach, fmaxf(-profile->extremes[c].low[0] - shift, profile->extremes[c].high[0] + shift));
    }
    coding->type = TYPE_F8E4M3;
    coding->scale =
        reach / (float)dtype_info(TYPE_F8E4M3)->highest * (q->settings->method == METHOD_AUTO ? 2.0F : 1.0F);
    if (coding->scale < SMALLEST_STEP) coding->scale = 1;
}

// Activation-aware weights: those that meet strong channels are scaled up, so that they round more finely.
static void code_int4(Quantizer *q, const Activation *activation, Coding *coding) {
    if (q->settings->smoothing == SWITCH_OFF || !q->profiles[activation->id].detailed) return;
    const Family *family = family_of_one(&q->scratch, activation);
    const NoiseModel *model = noise_model(q, family, PRECISION_INT4);
    int count = family->class_count;
    double signal = 1e-30, importance = 1e-30;
    for (int k = 0; k < count; k++) {
        signal += model->signal[k] / count;
        importance += model->importance[k] / count;
    }
    StepChoices candidates = {0};
    for (int i = 0; i < 12; i++) {
        float *steps = add_candidate(q, &candidates, count);
        int signal_power = i % 4, weight_power = i / 4; // in tenths and fifths
        for (int k = 0; k < count; k++)
            steps[k] = (float)(pow(model->signal[k] / signal + 1e-2, 0.1 * signal_power) /
                               pow(model->importance[k] / importance + 1e-2, 0.2 * weight_power));
    }
    coding->factors = member_factors(q, family->members.items, quietest(&candidates, model, false), 1);
}

const Coding *activation_coding(Quantizer *q, const Activation *activation, Precision precision) {
    Coding **coding = &q->codings[precision][activation->id];
    if (*coding) return *coding;
    if (precision == PRECISION_INT8)
        code_int8(q, q->families[activation->id]);
    else
        (precision == PRECISION_FP8 ? code_fp8 : code_int4)(q, activation, *coding = NEW(q->arena, Coding));
    arena_free(&q->scratch);
    return *coding;
}
