// What the tuner times.
#pragma once
#include "cuda/tactics/tactic.h"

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

// Trials of successive kernels at one size class, which are timed as they run one after another.
typedef struct Heat {
    Trials trials;
    double microseconds; // estimated at first
    // NULL, or another at the same sizes. That one is then timed just before, as the card's pace drifts.
    const struct Heat *yardstick;
    double share; // of the yardstick's time; 0 until it is timed
} Heat;

typedef LIST(Heat *) Heats;
