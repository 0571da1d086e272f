// The inputs of a part, and what its plan assumes of each.
//
// ONNX Runtime often knows little of a tensor that a node of its own makes. A plan then takes the sizes of the first
// run as fixed, which gives the fastest kernels, and a size is freed when a later run changes it.
#pragma once
#include "onnx/model.h"
#include "onnxruntime/settings.h"

#include <stdatomic.h>

enum { FREE = -1, UNSEEN = -2 };

typedef struct FeedShape {
    int64_t rank;           // or UNSEEN
    int64_t dims[MAX_RANK]; // each may be FREE or UNSEEN
} FeedShape;

typedef struct HostFeed {
    const OnnxValueInfo *declared;
    FeedShape sizes;
    bool is_certain;          // ONNX Runtime refuses a run that does not fit
    const OnnxTensor *preset; // its default, which the plan holds as a weight, until a run overrides it
    const void *original;     // where ONNX Runtime keeps that default
    atomic_bool is_confirmed; // a run has brought it from there
} HostFeed;

void feed_start(HostFeed *feed, const ProviderSettings *settings, const OnnxValueInfo *declared,
                const OnnxTensor *preset);
bool feed_is_known(const HostFeed *feed);             // nothing of it is UNSEEN
bool feed_takes(HostFeed *feed, const Tensor *given); // threads may share it
void feed_widen(HostFeed *feed, const Tensor *given); // so that it takes this too
void feed_fix(HostFeed *feed, const Tensor *given);   // so that it takes only this, if its sizes were guesses
OnnxValueInfo *feed_describe(const HostFeed *feed, OnnxModel *model);
