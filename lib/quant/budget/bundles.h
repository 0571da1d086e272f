// Finds each layer's harm on the joined samples, in as few runs as those allow.
#pragma once
#include "quant/budget/trials.h"

// A layer whose harms are being measured.
typedef struct Suspect {
    int layer;
    Harm *given, *joined; // by piece
} Suspect;
typedef LIST(Suspect) Suspects;

typedef struct Inquiry {
    Suspects suspects; // with their harms on the given samples
    int pieces, most_runs;
    // One run. Sets each piece's harm on the joined samples, with these layers quantized.
    void (*measure)(void *context, const Suspect *first, int count, Harm *harms);
    void *context;
} Inquiry;

// Reorders the suspects.
void find_joined_harms(Arena *arena, Inquiry *inquiry);
