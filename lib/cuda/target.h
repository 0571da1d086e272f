// What the tactics know of the GPU that they build for.
#pragma once
#include "cuda/nvrtc.h"
#include "runtime/cuda/driver.h"

// Describes the best known card of a compute capability, or `card` when it is not NULL.
bool target_describe(int sm, const Gpu *card, Target *target, Error *err);
bool target_recall(const Program *program, Target *target, Error *err); // the one that it was built for
// Opens the NVRTC that suits the program and the target best, or the user's `choice`. Refuses a program that needs what
// either lacks.
Nvrtc *target_compiler(Arena *arena, const Target *target, const Program *program, const char *choice, Error *err);
