// Times candidates on the GPU, behind a file that remembers their times.
#pragma once
#include "cuda/nvrtc.h"
#include "runtime/cuda/driver.h"

// One candidate at one size class.
typedef struct Trial {
    Candidate candidate;
    int kernel;
    const int64_t *symbols;
    Variant *variant;    // NULL until it is emitted
    double microseconds; // estimated at first
    bool is_reserve;     // it is not timed, and is there only for sizes that come to its kernel by another way
} Trial;

typedef LIST(Trial *) Trials;

// Sets each trial's time, compiling those that the cache does not know. One too large for the GPU's free memory keeps
// its estimate. `card` has been found but is not open. `cache` is a file, or NULL for the default.
bool tuner_time(Program *program, const Gpu *card, const Nvrtc *nvrtc, const Trials *trials, const char *cache,
                Error *err);
