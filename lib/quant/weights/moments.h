// The covariance of the values that a product multiplies by one row of its weights.
#pragma once
#include "quant/quantizer.h"

typedef struct Moments {
    const Layer *layer;
    const float *mean; // of each channel
    int64_t length;    // of a row of weights
    int64_t rows, rows_per_sample;
    float *sums;    // [groups, length, length], on and below the diagonal
    float *waiting; // rows that are not in the sums yet
    int waiting_count;
} Moments;

// What it costs to gather and use a layer's moments; infinite where `samples` give too few rows to learn from.
double moments_work_for(const Layer *layer, int samples);
double moments_bytes_for(const Layer *layer);

Moments *moments_new(Arena *arena, const Layer *layer, const float *mean, int samples);
// `input` is F32 with its channels last, and NaN on padding tokens.
void moments_add(Moments *moments, const Tensor *input);
void moments_flush(Moments *moments);
static inline const Activation *moments_activation(const Moments *moments) {
    return moments->layer->activations.items[0];
}
