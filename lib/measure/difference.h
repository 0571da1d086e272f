// The measure of error: the RMS difference of a tensor from its float counterpart, over that one's standard deviation.
#pragma once
#include "base/shapes.h"

// Sums over the elements of both. Starts as {0}.
typedef struct Difference {
    double count, sum, squares; // of the float values that are finite
    double errors, largest;     // the sum of squared differences, and the largest; infinite after NaN or a wrong shape
} Difference;

void difference_add(Difference *difference, const Tensor *expected, const Tensor *got);
double difference_variance(const Difference *difference); // of the float values; a constant is judged by its size
double difference_error(const Difference *difference);
