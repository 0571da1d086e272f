// Tells the arrays of labels that lie among the .npy files for a model's only input from its samples.
#pragma once
#include "base/dtype.h"
#include "data/walk.h"

bool named_as_labels(const char *path, const char *input); // such as train_labels.npy or y_test.npy
// Whether a file on the disk lies beside INPUT.npy, and has another rank or another kind of number.
bool unlike_its_neighbour(const Entry *entry, const char *input, const Tensor *array);

// Starts as {0}.
typedef struct FirstArray {
    const char *label;
    Tensor shape;
} FirstArray;

// An array that differs from the first both in its rank and in its kind of number is an error, as one is no sample.
bool check_like_first(Arena *arena, FirstArray *first, const char *label, const Tensor *array, Error *err);
