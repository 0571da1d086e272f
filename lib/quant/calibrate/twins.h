// Finds samples that are nearly the same, as a picture and its copy saved again are.
#pragma once
#include "base/shapes.h"

// Gives one sample's inputs, or NULL.
typedef const Tensor *SampleLoader(void *context, int sample, Arena *arena, Error *err);

// For each sample, the earlier one that it nearly repeats, or itself. Holds one sample at a time. NULL on failure.
int *find_twins(Arena *arena, int sample_count, int input_count, SampleLoader *load, void *context, Error *err);
