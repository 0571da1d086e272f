// Runs samples through a network and adds what its tensors hold to statistics.
#pragma once
#include "quant/calibrate/statistics.h"
#include "quant/network/network.h"
#include "quant/network/runner.h"

// Starts with its first three fields set. The engine is built for the first sample.
typedef struct Observer {
    Network *network;
    Statistics *statistics;
    int *device;
    bool counts_made; // the samples from here on were made from earlier ones, so they only widen ranges
    Runner runner;
    LIST(struct Probe) probes;
} Observer;

void observer_prepare(Observer *observer); // adds the empty observations
bool observer_count(Observer *observer, const Tensor *inputs, Error *err);
const char *observer_poisoned(const Observer *observer); // an activation that was not finite in that run, or NULL
// Counts a sample that the user never gave, if the model takes it and its activations stay finite.
void observer_try(Observer *observer, const Tensor *inputs);
void observer_close(Observer *observer);

// Whether a tensor's peak is recorded. That of any other follows from its node's inputs.
bool wire_is_observed(const Wire *wire);

// The value to run for to get a histogram of F32 `x`, and the way to add that output to counts.
Value *histogram_probe(Graph *g, Value *x);
void histogram_add(int64_t *counts, const Tensor *output);
