// Times candidates on the GPU, behind a file that remembers their times.
#pragma once
#include "cuda/nvrtc.h"
#include "cuda/tune/trial.h"
#include "runtime/cuda/driver.h"

typedef struct Timekeeper {
    Program *program;
    const Gpu *card; // it has been found but is not open
    const Nvrtc *nvrtc;
    const char *cache; // a file, or NULL for the default
} Timekeeper;

// Sets each heat's time or share, compiling those that the cache does not know. One too large for the GPU's free memory
// keeps its estimate.
bool tuner_time(const Timekeeper *timing, const Heats *heats, Error *err);
