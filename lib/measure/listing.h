// Describes a program and its kernels, as JSON and as tables for people.
#pragma once
#include "base/json.h"
#include "cuda/tactics/tactic.h"
#include "program/archive.h"

#include <jansson.h>

// One object for each kernel that runs at these sizes; kernels that are launched as one are listed as one.
// With `seconds`, each has its time, and with `limits` too, its share of the card's compute and memory rates.
json_t *kernels_describe(const Program *program, const int64_t *sizes, const double *seconds, const Target *limits);
void kernels_table(Text *text, const json_t *kernels);

json_t *plan_describe(const Plan *plan); // at its typical sizes
void plan_table(Text *text, const char *path, const json_t *description);
