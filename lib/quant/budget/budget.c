// The error budget. One build of the model, with a gate on each layer's quantization, gives the harm that each layer
// does alone. Squared errors add, so those harms predict any placement; the cheapest one that is predicted to fit is
// then measured, and the prediction corrected.
#include "quant/budget/judge.h"

#include <math.h>
#include <string.h>

enum { MOST_ROUNDS = 6, MOST_HARM_SAMPLES = 8 };
// What a GPU multiplies and adds in the time that it takes to write one more byte and read it again.
enum { MULTIPLY_ADDS_PER_BYTE = 600 };
static const double harm_work = 5e12;   // operations to spend on each pass over the layers
static const double aim = 0.9;          // of the squared budget
static const double close_enough = 0.7; // of the same: no cheaper placement is sought

// A layer climbs from its default, to another quantized precision if one is allowed, to float.
typedef enum Rung { RUNG_DEFAULT, RUNG_MIDDLE, RUNG_FLOAT, RUNG_COUNT } Rung;

typedef struct Climber {
    const Layer *layer;
    Choice start;
    Precision precisions[RUNG_COUNT];
    double *harm[RUNG_COUNT]; // by piece; NULL for a rung that it lacks
    double cost[RUNG_COUNT];  // time, over that of its default
    Rung rung;
} Climber;

typedef struct Search {
    Quantizer *q;
    Choice *choices;
    int pieces;
    double limit; // the squared budget
    LIST(Climber) climbers;
    double *errors;     // by piece: squared, as last measured
    double *correction; // by piece: measured over predicted
    double *harm;       // by piece: the sum over the climbers' rungs
} Search;

static int worst_piece(const Search *search, const double *errors) {
    int worst = 0;
    for (int i = 1; i < search->pieces; i++)
        if (errors[i] > errors[worst]) worst = i;
    return worst;
}

// Emits the choices, and returns the worst squared error.
static double measure(Search *search) {
    Quantizer *q = search->q;
    emit_model(q, placement_settle(q, search->choices));
    judge_load_trial(q);
    judge_measure(q, q->judge->samples.count, NULL, search->errors);
    judge_unload_trial(q);
    return search->errors[worst_piece(search, search->errors)];
}

static Precision middle_precision(const Quantizer *q, const Layer *layer, Precision start) {
    for (int precision = (int)start + 1; precision < QUANTIZED_PRECISIONS; precision++)
        if (q->options.allowed[precision] && !precision_obstacle(q, layer, precision)) return precision;
    return PRECISION_FP16;
}

static void find_climbers(Search *search) {
    Quantizer *q = search->q;
    const Precision *precisions = placement_settle(q, search->choices);
    LIST_EACH (each, q->network->layers) {
        const Layer *layer = *each;
        Precision start = precisions[layer->id];
        if (!precision_is_quantized(start) || layer->role == ROLE_CARRIER || search->choices[layer->id].fixed) continue;
        double cost = 1 + layer_multiply_adds(layer);
        LIST_EACH (activation, layer->activations) cost += MULTIPLY_ADDS_PER_BYTE * wire_elements((*activation)->wire);
        Climber climber = {layer,
                           search->choices[layer->id],
                           {start, middle_precision(q, layer, start), PRECISION_FP16},
                           .cost = {0, cost * (start == PRECISION_INT4 ? 0.35 : 0.1), cost}};
        climber.harm[RUNG_FLOAT] = NEW_ARRAY(q->arena, double, search->pieces);
        LIST_PUSH(q->arena, search->climbers, climber);
    }
}

static void sum_harm(Search *search) {
    memset(search->harm, 0, sizeof(double) * (size_t)search->pieces);
    LIST_EACH (climber, search->climbers) {
        for (int i = 0; i < search->pieces; i++) search->harm[i] += climber->harm[climber->rung][i];
    }
}

// The largest share that a layer at its default has in the harm to any piece.
static double harm_share(const Search *search, const Climber *climber, const double *totals) {
    double share = 0;
    for (int i = 0; i < search->pieces; i++)
        if (totals[i] > 0) share = fmax(share, climber->harm[RUNG_DEFAULT][i] / totals[i]);
    return share;
}

// The middle rung is tried only for layers that do more than their share of harm.
static void measure_harms(Search *search, Rung rung) {
    Quantizer *q = search->q;
    int layers = q->network->layers.count, tried = 0;
    Precision *precisions = NEW_ARRAY(q->arena, Precision, layers);
    for (int id = 0; id < layers; id++) precisions[id] = PRECISION_FP32;
    LIST_EACH (climber, search->climbers) {
        if (!precision_is_quantized(climber->precisions[rung])) continue;
        if (rung == RUNG_MIDDLE && harm_share(search, climber, search->harm) * search->climbers.count < 1) continue;
        precisions[climber->layer->id] = climber->precisions[rung];
        climber->harm[rung] = NEW_ARRAY(q->arena, double, search->pieces);
        tried++;
    }
    if (!tried) return;
    emit_gated_model(q, precisions);
    judge_load_trial(q);
    double affordable = harm_work / (2 * network_work(q->network) * search->climbers.count);
    int samples = (int)fmax(1, fmin(affordable, MIN(MOST_HARM_SAMPLES, q->judge->samples.count)));
    bool *gates = NEW_ARRAY(q->arena, bool, layers);
    progress_begin(q->options.progress, "ranking layers", tried);
    LIST_EACH (climber, search->climbers) {
        if (!climber->harm[rung]) continue;
        gates[climber->layer->id] = true;
        judge_measure(q, samples, &(Tensor){TYPE_BOOL, 1, {layers}, gates}, climber->harm[rung]);
        gates[climber->layer->id] = false;
        for (int i = 0; i < search->pieces; i++) climber->harm[rung][i] = fmin(climber->harm[rung][i], 1e6);
        progress_advance(q->options.progress, 1);
    }
    progress_end(q->options.progress);
    judge_unload_trial(q);
    sum_harm(search);
}

// The piece that is predicted to be furthest over the budget, or -1 when all fit.
static int piece_over(const Search *search) {
    int worst = -1;
    double most = aim * search->limit;
    for (int i = 0; i < search->pieces; i++) {
        if (search->correction[i] * search->harm[i] <= most) continue;
        most = search->correction[i] * search->harm[i];
        worst = i;
    }
    return worst;
}

static void move(Search *search, Climber *climber, Rung rung) {
    for (int i = 0; i < search->pieces; i++)
        search->harm[i] += climber->harm[rung][i] - climber->harm[climber->rung][i];
    climber->rung = rung;
}

// Makes the move that takes the most harm from a piece for the time that it costs.
static bool climb(Search *search, int piece) {
    Climber *best = NULL;
    Rung best_rung = RUNG_FLOAT;
    double most = 0;
    LIST_EACH (climber, search->climbers) {
        for (Rung rung = climber->rung + 1; rung < RUNG_COUNT; rung++) {
            if (!climber->harm[rung]) continue;
            double gain = (climber->harm[climber->rung][piece] - climber->harm[rung][piece]) /
                          (climber->cost[rung] - climber->cost[climber->rung]);
            if (gain <= most) continue;
            most = gain;
            best = climber;
            best_rung = rung;
        }
    }
    if (best) move(search, best, best_rung);
    return best != NULL;
}

// Climbs until the prediction fits, then lets down each layer that turned out not to be needed.
static void plan(Search *search) {
    LIST_EACH (climber, search->climbers) climber->rung = RUNG_DEFAULT;
    sum_harm(search);
    for (int piece = piece_over(search); piece >= 0 && climb(search, piece);) piece = piece_over(search);
    LIST_EACH (climber, search->climbers) {
        Rung reached = climber->rung;
        for (Rung rung = RUNG_DEFAULT; rung < reached && climber->rung == reached; rung++) {
            if (!climber->harm[rung]) continue;
            move(search, climber, rung);
            if (piece_over(search) >= 0) move(search, climber, reached);
        }
    }
    sum_harm(search);
}

// Writes the climbers' rungs into the choices. Returns their cost.
static double apply(Search *search) {
    double cost = 0;
    LIST_EACH (climber, search->climbers) {
        const double *harm = climber->harm[RUNG_DEFAULT];
        Choice *choice = &search->choices[climber->layer->id];
        *choice = climber->start;
        cost += climber->cost[climber->rung];
        if (climber->rung == RUNG_DEFAULT) continue;
        choice->precision = climber->precisions[climber->rung];
        choice->reason =
            arena_printf(search->q->arena, "raised to meet the error budget: in %s it alone gives an error of %.2g",
                         precision_name(climber->start.precision), sqrt(harm[worst_piece(search, harm)]));
    }
    return cost;
}

// `push` is how much further a piece that is still over the budget must be aimed at.
static void correct(Search *search, double push) {
    for (int i = 0; i < search->pieces; i++) {
        double ratio = search->harm[i] > 0 ? fmin(search->errors[i], 1e6) / search->harm[i] : search->correction[i];
        search->correction[i] = search->errors[i] > search->limit ? fmax(ratio, search->correction[i]) * push : ratio;
    }
}

// Leaves the cheapest placement that was measured to fit, or else every climber in float. Returns its error.
static double search_placements(Search *search, double error) {
    size_t bytes = sizeof(Climber) * (size_t)search->climbers.count;
    Climber *best = arena_copy(search->q->arena, search->climbers.items, bytes);
    for (int i = 0; i < search->climbers.count; i++) best[i].rung = RUNG_FLOAT;
    double best_cost = INFINITY, measured_cost = 0;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        correct(search, round < 2 ? 1 : pow(1.3, round - 1));
        plan(search);
        double cost = apply(search);
        if (cost >= best_cost) break;
        if (cost != measured_cost) error = measure(search);
        measured_cost = cost;
        if (error > search->limit) {
            if (isfinite(best_cost)) break;
            continue;
        }
        best_cost = cost;
        memcpy(best, search->climbers.items, bytes);
        if (error > close_enough * search->limit) break;
    }
    memcpy(search->climbers.items, best, bytes);
    return apply(search) == measured_cost ? error : measure(search);
}

static void report(const Search *search, Quantized *result) {
    const Piece *pieces = search->q->judge->pieces.items;
    int worst = worst_piece(search, search->errors);
    result->error = sqrt(search->errors[worst]);
    result->padding_error = sqrt(search->q->judge->padding_error);
    result->worst = pieces[worst].wire->name;
    for (int i = 0; i < search->pieces; i++)
        if (pieces[i].is_output) result->output_error = fmax(result->output_error, sqrt(search->errors[i]));
    LIST_EACH (climber, search->climbers) result->raised += climber->rung != RUNG_DEFAULT;
}

void meet_budget(Quantizer *q, Choice *choices, Quantized *result) {
    int pieces = q->judge->pieces.count;
    Search search = {q,
                     choices,
                     pieces,
                     result->max_error * result->max_error,
                     .errors = NEW_ARRAY(q->arena, double, pieces),
                     .correction = NEW_ARRAY(q->arena, double, pieces),
                     .harm = NEW_ARRAY(q->arena, double, pieces)};
    double error = measure(&search);
    if (error > search.limit) find_climbers(&search);
    if (search.climbers.count) {
        measure_harms(&search, RUNG_DEFAULT);
        measure_harms(&search, RUNG_MIDDLE);
        error = search_placements(&search, error);
    }
    if (error > search.limit && q->settings->float_type == FLOAT_FP16) { // FP16 itself may be at fault
        q->settings->float_type = FLOAT_FP32;
        LIST_EACH (climber, search.climbers) climber->rung = RUNG_DEFAULT;
        apply(&search);
        sum_harm(&search);
        memset(search.correction, 0, sizeof(double) * (size_t)pieces);
        error = measure(&search);
        if (error > search.limit && search.climbers.count) search_placements(&search, error);
    }
    report(&search, result);
}
