// The measure of error: the RMS difference of a tensor from its float counterpart, over that one's standard deviation.
//
// A few huge constants, such as a mask's fill, would swell that deviation and hide any error. So where the float values
// have such a fill, the rest are measured by themselves too, and the larger error counts.
#pragma once
#include "base/shapes.h"
#include "measure/ratio.h"

enum { MAGNITUDE_BINS = 256 };

// Sums over the elements whose float value is finite.
typedef struct Tally {
    double count, sum, squares; // of the float values
    double errors;              // squared differences; infinite after NaN or a wrong shape
    double peak;                // the largest float magnitude
} Tally;

// Starts as {0}.
typedef struct Difference {
    Tally bins[MAGNITUDE_BINS]; // by the float value's magnitude; the first has all that are too small to be a fill
    double largest;             // difference
    Ratio by_sample;            // squared differences over squared deviations
} Difference;

// Adds one inference.
void difference_add(Difference *difference, const Tensor *expected, const Tensor *got);
// The same, for only the elements whose flag is `wanted`. Without flags all are true.
void difference_add_some(Difference *difference, const Tensor *expected, const Tensor *got, const bool *flags,
                         bool wanted);

double difference_error(const Difference *difference);
// The error against the deviation and the fill that another has seen, of more samples.
double difference_error_within(const Difference *difference, const Difference *whole);

typedef struct Estimate {
    double value;
    double uncertainty; // its standard error; NaN from one sample
    double bound;       // the value with a margin for how few and how unlike the samples are
} Estimate;

// Of the error. Too few values to show their own deviation take that of `usual`, unless it is NULL.
Estimate difference_estimate(const Difference *difference, const Difference *usual);

static inline double tensor_element(const Tensor *tensor, int64_t index) {
    return tensor->type == TYPE_F32 ? ((const float *)tensor->data)[index]
                                    : number_real(tensor->type, number_load(tensor->type, tensor->data, index));
}
