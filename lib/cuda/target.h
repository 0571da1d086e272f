// What the tactics know of the GPU that they build for.
#pragma once
#include "cuda/tactics/tactic.h"
#include "runtime/cuda/driver.h"

// Describes the best known card of a compute capability, or `card` when it is not NULL.
bool target_describe(int sm, const Gpu *card, Target *target, Error *err);
// Refuses a program that needs what the target lacks.
bool target_check(const Target *target, const Program *program, Error *err);
