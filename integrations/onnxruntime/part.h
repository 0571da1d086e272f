// A fused node: a part of the model that runs as one plan. Any number of threads may run it at once.
#pragma once
#include "onnxruntime/settings.h"

// `settings` must outlive it.
OrtComputation *part_open(const ProviderSettings *settings, const OrtGraph *graph, const OrtNode *fused, Error *err);
void part_close(OrtComputation *computation); // takes NULL
