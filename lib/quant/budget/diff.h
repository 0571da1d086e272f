// Compares a plan with its float model by output, and a Q/DQ model with it by layer. Padding tokens are left out.
#pragma once
#include "quant/budget/judge.h"
#include "quant/network/network.h"

typedef LIST(const Tensor *) Inferences; // the inputs of each

typedef struct OutputDiff {
    Judge *judge;
    const Engine *plan;
    int most_kept;
    struct Stepper *stepper; // which completes the samples, for a model with states; or NULL
    // Results.
    Verdict *verdict; // which the caller closes
    Inferences kept;  // the first few
} OutputDiff;

bool diff_outputs(Arena *arena, OutputDiff *diff, const SampleOptions *samples, const InputSpecs *inputs, Error *err);

typedef struct LayerDiff {
    const Layer *layer;
    const Wire *result;
    Difference own;   // when it is given the float model's inputs
    Difference total; // when it is given those of the quantized one
} LayerDiff;

typedef LIST(LayerDiff) LayerDiffs;

// Compares the tensors that both models name, and sorts the layers by their own error, worst first.
bool diff_layers(Network *network, const OnnxModel *quantized, Inferences inferences, int device, LayerDiffs *layers,
                 Error *err);
