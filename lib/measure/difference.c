// Sums the differences of tensors.
#include "measure/difference.h"

#include <math.h>

static inline void add_pair(Difference *difference, double expected, double got) {
    if (!isfinite(expected)) return;
    double gap = isnan(got) ? INFINITY : fabs(got - expected);
    difference->count++;
    difference->sum += expected;
    difference->squares += expected * expected;
    difference->errors += gap * gap;
    difference->largest = MAX(difference->largest, gap);
}

static double element(const Tensor *tensor, int64_t index) {
    return number_real(tensor->type, number_load(tensor->type, tensor->data, index));
}

void difference_add(Difference *difference, const Tensor *expected, const Tensor *got) {
    int64_t count = tensor_count(expected);
    Difference sums = *difference; // a copy stays in registers
    if (tensor_count(got) != count)
        sums.errors = sums.largest = INFINITY;
    else if (expected->type == TYPE_F32 && got->type == TYPE_F32)
        for (int64_t i = 0; i < count; i++)
            add_pair(&sums, ((const float *)expected->data)[i], ((const float *)got->data)[i]);
    else
        for (int64_t i = 0; i < count; i++) add_pair(&sums, element(expected, i), element(got, i));
    *difference = sums;
}

double difference_variance(const Difference *difference) {
    double count = fmax(difference->count, 1), power = difference->squares / count, mean = difference->sum / count;
    double variance = power - mean * mean;
    return variance > 1e-8 * power ? variance : power > 0 ? power : 1;
}

double difference_error(const Difference *difference) {
    return sqrt(difference->errors / fmax(difference->count, 1) / difference_variance(difference));
}
