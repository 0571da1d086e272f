// Measures trial models on kept samples, for the search for a placement. Each function fails the quantizer's graph.
//
// The search sees more than the judge does. It measures a list of pieces: each output, each part of a concatenated
// output, and whatever a TopK or the like picks from. Where an output is a list or a label, a trial is given the float
// model's picks, so that rows stay comparable after them.
#pragma once
#include "quant/budget/judge.h"
#include "quant/quantizer.h"

typedef struct Piece {
    const Wire *wire;
    bool is_output, is_list;
} Piece;

// Samples on which the budget has to hold by themselves: the user's own, or those joined into longer ones.
typedef struct SampleGroup {
    KeptSamples samples;
    int ranking;         // the first so many rank the layers
    int most_runs;       // of those, for all the layers; only the joined ones are limited
    int first_held;      // those before it are in the statistics, and only rank
    Tensor **references; // [sample][piece or pick]
    Difference *spreads; // by piece: of the float values with themselves
    double *errors;      // [sample][piece]: the sum of squares in the last trial
} SampleGroup;

enum { GIVEN, JOINED, MOST_GROUPS };

typedef struct Trials {
    LIST(Piece) pieces;
    Wires picks;
    bool has_inner_pieces; // which are no outputs
    SampleGroup groups[MOST_GROUPS];
    int group_count;
    KeptSamples extra;   // in the statistics; the judge hears them beside the given ones
    SampleGroup widened; // the first of those, on which the pieces are measured too
    bool have_ranked;
    OnnxModel *pinned; // the trial, with its picks as inputs
    Graph *graph;      // lowered from it
} Trials;

// The first sample of the group that has had no say in which layers are raised.
int first_fresh_sample(const Trials *trials, const SampleGroup *group);

void trials_find_pieces(Quantizer *q);
void trials_load(Quantizer *q); // q->trial
// Each of these is by group, then piece. `bounds` are squared, and from all held samples; `fresh` is from the fresh
// ones.
void trials_measure(Quantizer *q, double *bounds, Estimate *fresh);
void trials_unload(Quantizer *q);

#define WORST_HARM 1e6 // stands for an infinite one

typedef struct Harm {
    double squared;  // error
    double evenness; // the fourth power of the errors' mean root, over their mean square: 1 where all are alike
} Harm;

// Of the counted samples, lets those rank that had the most of the last trial's error. It had these `bounds`.
void trials_rank_on_worst(Quantizer *q, const double *bounds);
// Sets each piece's harm on a group's ranking samples, for a gated trial.
void trials_measure_harm(Quantizer *q, const SampleGroup *group, const Tensor *gates, Harm *harms);

// The judge's rulings on q->trial, by group.
typedef struct Rulings {
    Ruling held[MOST_GROUPS], fresh[MOST_GROUPS]; // the loss of the given samples includes the extra ones
    Ruling extra;
    const char *padding; // as verdict_padding_text has it
} Rulings;

Rulings judge_trial(Quantizer *q); // ruling.c
