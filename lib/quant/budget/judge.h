// Measures a trial model's error against the float one, on kept samples. Each function fails the quantizer's graph.
//
// What is judged is a list of pieces: each output, each part of a concatenated output, and whatever a TopK or the like
// picks from. The trial is given the float model's picks, so that rows stay comparable after them.
#pragma once
#include "quant/quantizer.h"

typedef struct Piece {
    const Wire *wire;
    bool is_output;
    bool is_padding; // the tokens that the output's own piece leaves out: measured, but held to no budget
    double variance; // of the float model's values
} Piece;

typedef struct Judge {
    LIST(Piece) pieces;
    double padding_error; // the worst of those pieces in the last trial, squared
    Wires picks;
    KeptSamples samples;
    Tensor **references; // [sample][piece or pick]
    OnnxModel *pinned;   // the trial, with its picks as inputs
    Graph *graph;        // lowered from it
} Judge;

// Runs the float model. Leaves q->judge NULL when the outputs hold nothing to judge.
void judge_open(Quantizer *q, KeptSamples samples);
void judge_load_trial(Quantizer *q);
// Sets each piece's mean squared error over its variance, from the first `samples`. `gates` is for a gated trial.
void judge_measure(Quantizer *q, int samples, const Tensor *gates, double *errors);
void judge_unload_trial(Quantizer *q);
