// A model of the rounding noise in the outputs of a family's readers, for given steps of its classes. Smaller steps
// round the activations better, but they are undone in the weights, whose rows then round worse.
#pragma once
#include "quant/network/family.h"
#include "quant/quantizer.h"

// Each reader counts relative to its own signal.
typedef struct NoiseModel {
    int class_count;
    double *importance; // by class: the output noise for a unit of noise in it
    double *signal;     // by class: its variance, over the products that read it
    bool rounds_inputs;
    int block; // weights that share a scale; 0 for whole rows
    LIST(struct Sketch) sketches;
} NoiseModel;

NoiseModel *noise_model(Quantizer *q, const Family *family, Precision precision); // in the scratch arena
double noise_for(const NoiseModel *model, const float *steps);
