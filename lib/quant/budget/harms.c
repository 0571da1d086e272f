// Measures the harm that each layer does alone, on one build of the model with a gate on each layer's quantization.
//
// A squared error on a few samples is often that of a few unsteady values, such as one query of a detector, which any
// layer may happen to move. The mean size of the errors says more of other samples, so it has a say in the harm.
#include "quant/budget/search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Limits on that say. A layer that clips a few values has uneven errors on every sample, and must not go unnoticed.
static const double least_weight = 0.125, most_weight = 2;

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
static void measure_groups(const Search *search, const Tensor *gates, Harm *harms) {
    int pieces = search->q->trials->pieces.count;
    for (int group = 0, first = 0; group < search->q->trials->group_count; group++, first += pieces) {
        bool is_over = group == GIVEN;
        for (int i = 0; i < pieces; i++) is_over |= search->errors[first + i] > fmax(search->limit, search->errors[i]);
        if (is_over)
            trials_measure_harm(search->q, group, gates, harms + first);
        else
            memcpy(harms + first, harms, sizeof(Harm) * (size_t)pieces);
    }
}

// The middle rung is tried only for layers that do more than their share of harm.
static void measure_rung(const Ranking *ranking, Rung rung) {
    Search *search = ranking->search;
    Quantizer *q = search->q;
    int layers = q->network->layers.count, tried = 0;
    Precision *precisions = NEW_ARRAY(q->arena, Precision, layers);
    for (int id = 0; id < layers; id++) precisions[id] = PRECISION_FP32;
    LIST_EACH (climber, search->climbers) {
        if (!precision_is_quantized(climber->precisions[rung])) continue;
        if (rung == RUNG_MIDDLE && harm_share(search, climber) * search->climbers.count < 1) continue;
        precisions[climber->layer->id] = climber->precisions[rung];
        climber->harm[rung] = NEW_ARRAY(q->arena, double, search->pieces);
        tried++;
    }
    if (!tried) return;
    emit_gated_model(q, precisions);
    for (int i = 0; i < search->climbers.count; i++) search->emitted[i] = RUNG_COUNT;
    trials_load(q);
    bool *gates = NEW_ARRAY(q->arena, bool, layers);
    progress_begin(q->options.progress, "ranking layers", tried);
    LIST_EACH (climber, search->climbers) {
        if (!climber->harm[rung]) continue;
        gates[climber->layer->id] = true;
        measure_groups(search, &(Tensor){TYPE_BOOL, 1, {layers}, gates}, harms_of(ranking, climber));
        gates[climber->layer->id] = false;
        progress_advance(q->options.progress, 1);
    }
    progress_end(q->options.progress);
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
    sum_harm(search);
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
