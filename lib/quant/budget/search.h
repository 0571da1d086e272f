// The state of the search for a placement that fits the budget.
#pragma once
#include "quant/budget/bundles.h"

// A layer climbs from its default, to another quantized precision if one is allowed, to float.
typedef enum Rung { RUNG_DEFAULT, RUNG_MIDDLE, RUNG_FLOAT, RUNG_COUNT } Rung;

typedef struct Climber {
    const Layer *layer;
    Choice start;
    Precision precisions[RUNG_COUNT];
    double *harm[RUNG_COUNT]; // by piece; NULL for a rung that it lacks
    double cost[RUNG_COUNT];  // time, over that of its default
    double alone;             // the worst error that its default gives, with every other layer in float
    Rung rung;
} Climber;

typedef struct Search {
    Quantizer *q;
    Choice *choices;
    Quantized *result;
    int pieces;      // of all groups
    double limit;    // squared: the budget, or less once the judge has objected
    double objected; // the cost of the last placement that the judge turned down
    LIST(Climber) climbers;
    Rung *emitted;      // by climber: as q->trial has them
    bool is_measured;   // q->trial is
    bool counts_lists;  // only once the judge has objected: with fixed picks they show more error than as sets
    double *errors;     // by piece: squared, with the margin, as last measured
    Estimate *fresh;    // by piece: the same trial's, on samples that did not rank
    double *correction; // by piece: measured over predicted
    double *harm;       // by piece: the sum over the climbers' rungs
    int inquiries;      // into culprits, so far
    Rulings rulings;
} Search;

// harms.c. Measures the climbers' harms, after the default placement's errors. Replaces q->trial.
void rank_climbers(Search *search);
Precision *float_precisions(Quantizer *q);                    // by layer
void load_gated(Search *search, const Precision *precisions); // a trial with a gate on each layer that is not float
const Tensor *gates_for(Quantizer *q, const Suspect *first, int count); // open for these; in q->scratch

// culprits.c. After a placement has been measured: looks for single layers behind the piece's worst samples, and
// measures their harms again. Returns whether one grew by much. May replace q->trial.
bool expose_culprits(Search *search, int piece);

// climb.c
void sum_harm(Search *search);
// Moves a layer's share of the harm to each piece toward its mean share, within each group of so many pieces.
void pool_harms(Search *search, Rung rung, int pieces);
double search_cost(const Search *search); // of the climbers' rungs
// Sets the rungs to the cheapest that are predicted to fit `limit`, and that cost at least `least_cost`.
void plan_rungs(Search *search, double limit, double least_cost);
// Lets layers down within the same two bounds.
void descend(Search *search, double limit, double least_cost);
// Climbs by at least `cost`, while any move gains. Returns whether one did.
bool climb_further(Search *search, double cost);
