// Joins samples end to end, for a model that takes longer sequences than they are.
#pragma once
#include "quant/calibrate/kept.h"
#include "quant/network/network.h"

typedef struct JoinRequest {
    bool counted;   // joins the samples that are in the statistics, or else those that are held out
    int fewest;     // samples to make
    int64_t tokens; // more are made while they have fewer than this in all
    double work;    // operations that running them may take, which comes first
    bool insists;   // on the fewest, whatever their work; else on one
    // Results.
    KeptSamples joined;   // the longest first; none when the samples are long enough
    int64_t length;       // of that one
    int64_t refused_past; // the longest sample's length, if the model took no longer one that was joined; else 0
} JoinRequest;

bool request_affords_more(const JoinRequest *request);
// Adds a sample to the results, and takes its work off the request's.
void request_add(Network *network, JoinRequest *request, Tensor *tensors, int64_t length);

// The length aimed at is that of `max_shapes`, which may be NULL, or the model's own limit, which is found by trial.
// The samples live in the network's arena.
bool join_samples(Network *network, const KeptSamples *kept, const Shapes *max_shapes, JoinRequest *requests, int count,
                  Error *err);
