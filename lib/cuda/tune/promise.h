// Spares the compiler the candidates that are unlikely to make the plan faster.
#pragma once
#include "cuda/tune/shortlist.h"

// The kernels that are timed at one size class. Each trial has its variant.
typedef struct Lineup {
    int count;
    Shortlist **lists;
    bool is_guess; // no user asked for these sizes
} Lineup;

// Drops each trial that needs a module which is not worth compiling. A kernel keeps one of its own, if only in reserve.
void drop_unpromising(Arena *arena, const Lineup *lineups, int lineup_count, int module_count);
