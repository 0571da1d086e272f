// The range that INT8 is to cover in each class of a family, and the least step that does so.
#pragma once
#include "quant/scales/noise.h"

#define SMALLEST_STEP 1e-20F

typedef struct Span {
    float low, high;
} Span;

typedef struct Classes {
    int count;
    Extremes *extremes;
    float *centres; // that ranges stretch from
    float *clips;   // the least stretch that the method allows
    float *rarity;  // the share of a class's values that go past its range together, in a sample where one does
    float *least;   // the smallest step that covers the range
    Span whole;     // holds zero and every class
    float scarcity; // of samples: from 1 for none down to 0 for enough
    float doubt;    // the least stretch to trust
    float stretch;  // of the ranges that were seen
    double tokens;  // that each class has seen, if they are many and of a sequence; else 0
    bool is_nonnegative, shifts, smooths;
    int zero_point; // as an int8, unless it shifts
} Classes;

Classes cover_family(Quantizer *q, const Family *family, const NoiseModel *model); // in the scratch arena
float class_zero_code(const Classes *classes, int k, float step);
// A shift is undone in the bias, which is right only where every sum takes in the same shifts. Padding
// does if it is added first.
bool activation_can_shift(const Quantizer *q, const Activation *activation, Shifts padded);
float largest_of(const float *values, int count);
int least_of(const double *values, int count); // its place
