// Whether a program's launches fit a GPU, or the part of one that a stream may use.
#pragma once
#include "runtime/cuda/call.h"

// Refuses a program that the card or its driver cannot load.
bool fit_check_card(const Gpu *gpu, const Program *program, Error *err);
// Refuses a loaded program that could meet a launch which does not fit.
bool fit_check_launches(const Gpu *gpu, const Program *program, const Loaded *modules, Error *err);
// The first of a kernel's variants that applies at these sizes, and whose blocks that wait for each other all fit.
const Variant *fit_variant(const Gpu *gpu, const Kernel *kernel, const Loaded *modules, const int64_t *values,
                           Error *err);
