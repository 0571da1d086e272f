// Collects a model's outputs over many inferences, in a scratch file, and writes them as one .npz.
#pragma once
#include "data/npz.h"
#include "data/samples.h"

typedef struct Results Results;

Results *results_open(Arena *arena, const Strings *names, Error *err);
// One tensor for each name. Rows that come of the sample's padding are dropped.
bool results_add(Results *results, const Sample *sample, const Tensor *outputs, Error *err);
// An output with a row for each row of the samples is joined along its first axis. Any other is stacked on a new axis
// if it keeps one shape, and is otherwise written as NAME/0, NAME/1 and so on. A single inference is left as it is.
bool results_write(Results *results, Output *output, Error *err);
void results_close(Results *results); // takes NULL
