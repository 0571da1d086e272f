// Picks ranges that hold for new samples too. Channel by channel, the samples' extremes are a poor guide: a feature
// that was idle in calibration fires on the next picture. So ranges are stretched, and the narrow ones widened, by
// amounts that are cross-validated: each class is ranged on all samples but its most extreme, and tried on that one.
#include "quant/scales/classes.h"

#include <math.h>

enum { ENOUGH_SAMPLES = 24, ENOUGH_TOKENS = 1000 };
// Stretches, over the root of the count of values. The tokens of one sample vary together, so they say less.
static const double pooled_doubt = 5, token_doubt = 10;
static const double unseen_reach = 12; // of the next sample after one, over the classes' RMS reach
// Among many tokens, a policy's plain noise may be so many times the least, and so much of the signal more.
static const double dearest_caution = 1.1, free_caution = 5e-5;

typedef struct Policy {
    float stretch; // 0 clips as far as the method says
    float floor;   // of a class's rounding noise, over the mean of all classes'
} Policy;

float largest_of(const float *values, int count) {
    float largest = 0;
    for (int k = 0; k < count; k++) largest = fmaxf(largest, values[k]);
    return largest;
}

int least_of(const double *values, int count) {
    int least = 0;
    for (int i = 1; i < count; i++)
        if (values[i] < values[least]) least = i;
    return least;
}

// What is never negative, and is read by padded convolutions alone, is compiled to unsigned codes with zeros around.
static bool shifts_for_free(const Quantizer *q, const Activation *activation) {
    LIST_EACH (reader, activation->wire->readers)
        if (!(*reader)->product || !(*reader)->product->can_pad_first) return false;
    for (int64_t c = 0; c < activation->channels; c++)
        if (q->profiles[activation->id].extremes[c].low[0] < 0) return false;
    return q->families[activation->id]->members.count == 1 && !activation->wire->pinned;
}

// A stem and the max pool after it are one kernel, which takes no term for borders.
static bool is_pooled_stem(const Layer *layer) {
    const Wire *wire = layer->product->result;
    while (wire->readers.count == 1 && wire->readers.items[0]->traits & TRAIT_POINTWISE)
        wire = wire->readers.items[0]->outputs.items[0];
    return wire->depth == 1 && wire->readers.count == 1 && onnx_is(wire->readers.items[0]->node, "MaxPool");
}

bool activation_can_shift(const Quantizer *q, const Activation *activation, Shifts padded) {
    if (padded != SHIFTS_NONE && shifts_for_free(q, activation)) return true;
    LIST_EACH (reader, activation->readers) {
        const WeightedProduct *product = (*reader)->product;
        if (!product || !product->reads_padding) continue;
        if (padded != SHIFTS_ALL || !product->can_pad_first || is_pooled_stem(*reader)) return false;
    }
    return true;
}

// How many times over a value that goes past its range counts. Its neighbours go with it, and their errors add up where
// rounding errors would cancel. In a large feature map, though, such a value is one local detail among many.
static double clipped_together(const Quantizer *q, const Activation *activation) {
    double positions = q->profiles[activation->id].count / (double)MAX(1, q->statistics->samples),
           side = sqrt(positions);
    // Fitted on the models of `make accuracy`. A map's count peaks at a side of 7, and is level from 25.
    const double for_each_side = 5, of_a_detail = 10, over_a_maps_side = 250;
    double together = for_each_side * side;
    return activation->wire->is_map ? fmin(together, fmax(of_a_detail, over_a_maps_side / side)) : together;
}

// Of a free length. In a fixed set of tokens, the few that clip may be those that decide, as a class token does.
static bool is_sequence(const Wire *wire) {
    const Shape *shape = &wire->value->shape;
    return !wire->is_map && shape->rank >= 3 && !dim_is_constant(shape->dims[shape->rank - 2]);
}

static void cover_member(const Quantizer *q, Classes *classes, const Member *member) {
    const Profile *profile = &q->profiles[member->activation->id];
    double together = profile->detailed ? clipped_together(q, member->activation) : 0;
    for (int64_t c = 0; c < member->activation->channels; c++) {
        int k = member->classes[c];
        const Extremes *seen = &profile->extremes[c];
        Extremes *all = &classes->extremes[k];
        for (int i = 0; i < 2; i++) {
            all->low[i] = fminf(all->low[i], seen->low[i]);
            all->high[i] = fmaxf(all->high[i], seen->high[i]);
        }
        classes->whole = (Span){fminf(classes->whole.low, seen->low[0]), fmaxf(classes->whole.high, seen->high[0])};
        float bulk = fabsf(profile->mean[c]) + 3 * sqrtf(profile->variance[c]),
              peak = fmaxf(-seen->low[0], seen->high[0]);
        classes->clips[k] = fmaxf(classes->clips[k], bulk < peak ? fmaxf(profile->clip, bulk / peak) : 1);
        classes->rarity[k] = fmaxf(classes->rarity[k], (float)(together / profile->count));
        classes->centres[k] = profile->mean[c];
        classes->is_nonnegative &= seen->low[0] >= 0;
    }
    // With one value a sample, as after a global pool, channels fire together and validation has too little to go on.
    // The same goes for a few short sequences.
    bool has_few_tokens = !member->activation->wire->is_map && profile->count < ENOUGH_TOKENS;
    if (profile->detailed && is_sequence(member->activation->wire) && !has_few_tokens) classes->tokens = profile->count;
    double doubt = profile->count <= (double)q->statistics->samples ? pooled_doubt : has_few_tokens ? token_doubt : 0;
    if (doubt > 0) classes->doubt = fmaxf(classes->doubt, (float)fmin(2, 1 + doubt / sqrt(profile->count)));
}

// The range of a class from its most extreme sample (0) or the next (1). Clipping takes only from the far side.
static Span stretched(const Classes *classes, int k, int sample, float stretch) {
    float low = classes->extremes[k].low[sample], high = classes->extremes[k].high[sample],
          centre = classes->centres[k];
    if (stretch >= 1)
        return (Span){centre + stretch * fminf(0, low - centre), centre + stretch * fmaxf(0, high - centre)};
    float limit = fmaxf(stretch, classes->clips[k]) * fmaxf(-low, high);
    return (Span){fminf(fmaxf(low, -limit), centre), fmaxf(fminf(high, limit), centre)};
}

static float step_for(const Classes *classes, Span span) {
    if (classes->zero_point == -128) return span.high / 255;
    if (!classes->shifts)
        return fmaxf(span.high / (float)(127 - classes->zero_point), -span.low / (float)(127 + classes->zero_point));
    // A shift of many thousands of steps would use up FP16's precision.
    return fmaxf((span.high - span.low) / 254, fmaxf(-span.low, span.high) / 2048);
}

// The code of zero. Where it shifts, spare steps go to each side as the other classes went further on it. A class's own
// range is no guide: an idle GELU stays below zero, and goes far above it when it fires.
static float zero_code(const Classes *classes, Span span, float step) {
    if (!classes->shifts || classes->zero_point) return (float)classes->zero_point;
    float below = fmaxf(0, span.low - classes->whole.low), above = fmaxf(0, classes->whole.high - span.high);
    float spare = 254 * step - (span.high - span.low), share_below = below + above > 0 ? below / (below + above) : 0.5F;
    return rintf(-127 - (span.low - share_below * spare) / step);
}

float class_zero_code(const Classes *classes, int k, float step) {
    return zero_code(classes, stretched(classes, k, 0, classes->stretch), step);
}

// What floors are set by.
typedef struct Crowd {
    double mean_noise;
    float widest;
} Crowd;

// Sets each class's own step, from its most extreme sample (0) or its next (1).
static Crowd set_own_steps(Classes *classes, const NoiseModel *model, float stretch, int sample) {
    double mean_noise = 0;
    for (int k = 0; k < classes->count; k++) {
        float step = classes->least[k] = step_for(classes, stretched(classes, k, sample, stretch));
        mean_noise += model->importance[k] * step * step / classes->count;
    }
    return (Crowd){mean_noise, largest_of(classes->least, classes->count)};
}

// Sets the least steps under a policy. To leave one of many samples out changes few of the other classes, so their
// most extreme samples set the floors. One of very few is the most extreme for much of the crowd.
static void set_steps(Classes *classes, const NoiseModel *model, Policy policy, int sample) {
    Crowd crowd = set_own_steps(classes, model, policy.stretch, 0);
    Crowd rest = sample ? set_own_steps(classes, model, policy.stretch, sample) : crowd;
    double mean_noise = crowd.mean_noise + classes->scarcity * (rest.mean_noise - crowd.mean_noise);
    float widest = crowd.widest + classes->scarcity * (rest.widest - crowd.widest);
    if (widest < SMALLEST_STEP) widest = 1.0F / 127;
    for (int k = 0; k < classes->count; k++) {
        bool matters = model->importance[k] > 0 && mean_noise > 0;
        float floor = matters ? fminf((float)sqrt(policy.floor * mean_noise / model->importance[k]), widest) : widest;
        classes->least[k] = fmaxf(fmaxf(classes->least[k], floor), fmaxf(1e-6F * widest, SMALLEST_STEP));
    }
}

typedef struct Noises {
    double cautious; // with clipped values counted as going together
    double plain;    // with each counted once; 0 but for many tokens
} Noises;

static Noises validated_noise(Classes *classes, const NoiseModel *model, Policy policy) {
    double together = 0, alone = 0, rounding = 0;
    set_steps(classes, model, policy, 1);
    for (int k = 0; k < classes->count; k++) {
        float step = classes->least[k], zero = zero_code(classes, stretched(classes, k, 1, policy.stretch), step);
        double above = fmaxf(0, classes->extremes[k].high[0] - (127 - zero) * step);
        double below = fmaxf(0, (-128 - zero) * step - classes->extremes[k].low[0]);
        together += model->importance[k] * classes->rarity[k] * (above * above + below * below);
        alone += model->importance[k] * (above * above + below * below);
    }
    set_steps(classes, model, policy, 0);
    for (int k = 0; k < classes->count; k++)
        rounding += model->importance[k] * classes->least[k] * classes->least[k] / 12;
    return (Noises){rounding + together, classes->tokens > 0 ? rounding + alone / classes->tokens : 0};
}

// Where every channel has a heavy tail, as after a gate, caution alone would stretch ranges until most values round to
// 0.
static Policy validate_policy(Arena *arena, const Classes *classes, const NoiseModel *model) {
    static const float stretches[] = {1, 1.1F, 1.25F, 1.5F, 2, 3}, floors[] = {0.05F, 0.25F, 1, 3, 10, 1e6F};
    enum { POLICIES = COUNT_OF(stretches) * COUNT_OF(floors) };
    Policy policies[POLICIES];
    double noise[POLICIES], plain[POLICIES];
    float *steps = NEW_ARRAY(arena, float, (size_t)POLICIES * classes->count);
#pragma omp parallel for if (classes->count >= 256)
    for (int i = 0; i < POLICIES; i++) {
        Classes trial = *classes;
        trial.least = steps + (size_t)i * classes->count;
        policies[i] = (Policy){fmaxf(stretches[i / COUNT_OF(floors)], classes->doubt), floors[i % COUNT_OF(floors)]};
        Noises noises = validated_noise(&trial, model, policies[i]);
        noise[i] = noises.cautious;
        plain[i] = noises.plain;
    }
    double most = dearest_caution * plain[least_of(plain, POLICIES)] + free_caution;
    for (int i = 0; i < POLICIES; i++)
        if (plain[i] > most) noise[i] = INFINITY;
    return policies[least_of(noise, POLICIES)];
}

static void pick_zero_point(Classes *classes, const NoiseModel *model) {
    double least = INFINITY;
    int best = 0;
    for (classes->zero_point = -124; classes->zero_point <= 124; classes->zero_point += 4) {
        set_steps(classes, model, (Policy){0, 0}, 0);
        double noise = classes->smooths ? 0 : largest_of(classes->least, classes->count);
        for (int k = 0; classes->smooths && k < classes->count; k++)
            noise += model->importance[k] * classes->least[k] * classes->least[k];
        if (!(noise < least)) continue;
        least = noise;
        best = classes->zero_point;
    }
    classes->zero_point = best;
}

// Padding is coded as any other value is.
static void include_zero(Classes *classes) {
    for (Extremes *all = classes->extremes; all < classes->extremes + classes->count; all++)
        for (int i = 0; i < 2; i++) {
            all->low[i] = fminf(all->low[i], 0);
            all->high[i] = fmaxf(all->high[i], 0);
        }
}

static Classes new_classes(Quantizer *q, const Family *family) {
    Arena *arena = &q->scratch;
    int count = family->class_count;
    Classes classes = {count,
                       NEW_ARRAY(arena, Extremes, count),
                       NEW_ARRAY(arena, float, count),
                       NEW_ARRAY(arena, float, count),
                       NEW_ARRAY(arena, float, count),
                       NEW_ARRAY(arena, float, count),
                       .scarcity = fmaxf(0, 1 - (float)q->statistics->samples / ENOUGH_SAMPLES),
                       .is_nonnegative = true,
                       .shifts = q->settings->symmetry == SYMMETRIC,
                       .smooths = q->settings->smoothing == SWITCH_ON};
    for (int k = 0; k < count; k++) classes.extremes[k] = (Extremes){{INFINITY, INFINITY}, {-INFINITY, -INFINITY}};
    LIST_EACH (member, family->members) {
        classes.smooths &= q->profiles[member->activation->id].detailed;
        classes.shifts &= activation_can_shift(q, member->activation, q->settings->padded_shifts);
        cover_member(q, &classes, member);
    }
    classes.shifts &= classes.smooths;
    if (classes.shifts && family_can_pad_first(family)) include_zero(&classes);
    for (int k = 0; k < count && (!classes.shifts || classes.is_nonnegative); k++) classes.centres[k] = 0;
    return classes;
}

// Few samples say little of one class, however many values they hold: it may be idle, or level, all through each.
// So it is taken to reach as far as the classes do on the whole, by a measure that falls quickly with more samples.
static void widen_for_few_samples(Classes *classes, const NoiseModel *model, double samples) {
    double depth = 0, height = 0; // mean squares, as the readers weigh them
    for (int k = 0; k < classes->count; k++) {
        float low = fminf(0, classes->extremes[k].low[0]), high = fmaxf(0, classes->extremes[k].high[0]);
        depth += model->importance[k] * low * low / classes->count;
        height += model->importance[k] * high * high / classes->count;
    }
    double times = unseen_reach / (samples * samples);
    for (int k = 0; k < classes->count; k++) {
        if (!(model->importance[k] > 0)) continue;
        float low = fmaxf(classes->whole.low, (float)(-times * sqrt(depth / model->importance[k])));
        float high = fminf(classes->whole.high, (float)(times * sqrt(height / model->importance[k])));
        for (int i = 0; i < 2; i++) {
            if (low < 0) classes->extremes[k].low[i] = fminf(classes->extremes[k].low[i], low);
            if (high > 0) classes->extremes[k].high[i] = fmaxf(classes->extremes[k].high[i], high);
        }
    }
}

Classes cover_family(Quantizer *q, const Family *family, const NoiseModel *model) {
    Classes classes = new_classes(q, family);
    if (classes.smooths) widen_for_few_samples(&classes, model, (double)q->statistics->samples);
    bool has_zero_point = q->settings->symmetry == WITH_ZERO_POINTS;
    if (classes.is_nonnegative && (has_zero_point || classes.shifts))
        classes.zero_point = -128;
    else if (has_zero_point)
        pick_zero_point(&classes, model);
    Policy policy = {0, 0.05F}; // what the method clips to, and room in the quiet classes that costs next to nothing
    if (classes.smooths && q->settings->method == METHOD_AUTO) policy = validate_policy(&q->scratch, &classes, model);
    classes.stretch = policy.stretch;
    set_steps(&classes, model, policy, 0);
    return classes;
}
