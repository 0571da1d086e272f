// Measures the harm that each layer does alone, on one build of the model with a gate on each layer's quantization.
//
// A squared error on a few samples is often that of a few unsteady values, such as one query of a detector, which any
// layer may happen to move. Even the errors' mean size is, where one sample ranks. The mean of their roots says more of
// other samples, so it has a say in the harm.
#include "quant/budget/search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Limits on that say. A layer that clips a few values has uneven errors on every sample, and must not go unnoticed.
static const double least_weight = 1.0 / 32, most_weight = 4;

typedef struct Ranking {
    Search *search;
    Harm *harms;   // [climber][piece], of the rung last measured
    double *usual; // by piece: the middle evenness of the default rungs' errors
} Ranking;

static Harm *harms_of(const Ranking *ranking, const Climber *climber) {
    return ranking->harms + (climber - ranking->search->climbers.items) * ranking->search->pieces;
}

// The largest share that a layer at its default has in the harm to any piece.
static double harm_share(const Search *search, const Climber *climber) {
    double share = 0;
    for (int i = 0; i < search->pieces; i++)
        if (search->harm[i] > 0) share = fmax(share, climber->harm[RUNG_DEFAULT][i] / search->harm[i]);
    return share;
}

// Long samples are dear, so they rank the layers only where they are over the budget. Else the user's stand for them.
static bool is_worse_when_joined(const Search *search) {
    int pieces = search->q->trials->pieces.count;
    for (int i = pieces; i < search->pieces; i++)
        if (search->errors[i] > fmax(search->limit, search->errors[i - pieces])) return true;
    return false;
}

Precision *float_precisions(Quantizer *q) {
    Precision *precisions = NEW_ARRAY(q->arena, Precision, q->network->layers.count);
    for (int id = 0; id < q->network->layers.count; id++) precisions[id] = PRECISION_FP32;
    return precisions;
}

void load_gated(Search *search, const Precision *precisions) {
    emit_gated_model(search->q, precisions);
    for (int i = 0; i < search->climbers.count; i++) search->emitted[i] = RUNG_COUNT;
    trials_load(search->q);
}

const Tensor *gates_for(Quantizer *q, const Suspect *first, int count) {
    int layers = q->network->layers.count;
    bool *gates = NEW_ARRAY(&q->scratch, bool, layers);
    for (int i = 0; i < count; i++) gates[first[i].layer] = true;
    return arena_copy(&q->scratch, &(Tensor){TYPE_BOOL, 1, {layers}, gates}, sizeof(Tensor));
}

static void measure_together(Quantizer *q, int group, const Suspect *first, int count, Harm *harms) {
    trials_measure_harm(q, &q->trials->groups[group], gates_for(q, first, count), harms);
    progress_advance(q->options.progress, 1);
}

static void measure_joined(void *q, const Suspect *first, int count, Harm *harms) {
    measure_together(q, JOINED, first, count, harms);
}

static void measure_suspects(const Search *search, Suspects suspects) {
    Quantizer *q = search->q;
    Inquiry inquiry = {suspects, q->trials->pieces.count, q->trials->groups[JOINED].most_runs, measure_joined, q};
    bool is_worse = is_worse_when_joined(search);
    progress_begin(q->options.progress, "ranking layers",
                   suspects.count + (is_worse ? MIN(suspects.count, inquiry.most_runs) : 0));
    LIST_EACH (suspect, suspects) {
        measure_together(q, GIVEN, suspect, 1, suspect->given);
        memcpy(suspect->joined, suspect->given, sizeof(Harm) * (size_t)(search->pieces - inquiry.pieces));
    }
    if (is_worse) find_joined_harms(q->arena, &inquiry);
    progress_end(q->options.progress);
}

// The middle rung is tried only for layers that do more than their share of harm.
static void measure_rung(const Ranking *ranking, Rung rung) {
    Search *search = ranking->search;
    Quantizer *q = search->q;
    Suspects suspects = {0};
    Precision *precisions = float_precisions(q);
    LIST_EACH (climber, search->climbers) {
        if (!precision_is_quantized(climber->precisions[rung])) continue;
        if (rung == RUNG_MIDDLE && harm_share(search, climber) * search->climbers.count < 1) continue;
        precisions[climber->layer->id] = climber->precisions[rung];
        climber->harm[rung] = NEW_ARRAY(q->arena, double, search->pieces);
        Harm *harms = harms_of(ranking, climber);
        LIST_PUSH(q->arena, suspects, (Suspect){climber->layer->id, harms, harms + q->trials->pieces.count});
    }
    if (!suspects.count) return;
    load_gated(search, precisions);
    measure_suspects(search, suspects);
    trials_unload(q);
}

static int by_size(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

static double middle_evenness(const Ranking *ranking, int piece) {
    LIST(double) values = {0};
    LIST_EACH (climber, ranking->search->climbers) {
        double evenness = harms_of(ranking, climber)[piece].evenness;
        if (evenness > 0) LIST_PUSH(ranking->search->q->arena, values, evenness);
    }
    if (!values.count) return 1;
    qsort(values.items, (size_t)values.count, sizeof(double), by_size);
    return values.items[values.count / 2];
}

static void weigh_rung(const Ranking *ranking, Rung rung) {
    Search *search = ranking->search;
    LIST_EACH (climber, search->climbers) {
        const Harm *harms = harms_of(ranking, climber);
        for (int i = 0; climber->harm[rung] && i < search->pieces; i++) {
            double weight = fmax(least_weight, fmin(harms[i].evenness / ranking->usual[i], most_weight));
            climber->harm[rung][i] = fmin(weight * harms[i].squared, WORST_HARM);
            if (rung == RUNG_DEFAULT) climber->alone = fmax(climber->alone, sqrt(harms[i].squared));
        }
    }
    pool_harms(search, rung, search->q->trials->pieces.count);
}

void rank_climbers(Search *search) {
    Arena *arena = search->q->arena;
    Ranking ranking = {search, NEW_ARRAY(arena, Harm, (size_t)search->climbers.count * search->pieces),
                       NEW_ARRAY(arena, double, search->pieces)};
    trials_rank_on_worst(search->q, search->errors);
    measure_rung(&ranking, RUNG_DEFAULT);
    for (int i = 0; i < search->pieces; i++) ranking.usual[i] = middle_evenness(&ranking, i);
    weigh_rung(&ranking, RUNG_DEFAULT);
    measure_rung(&ranking, RUNG_MIDDLE);
    weigh_rung(&ranking, RUNG_MIDDLE);
}
