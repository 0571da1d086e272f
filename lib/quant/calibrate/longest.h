// Finds by trial the longest sequence that a model takes.
#pragma once
#include <stdbool.h>
#include <stdint.h>

// Lengths that the model is known to take.
typedef struct KnownLengths {
    int64_t longest;
    int64_t step, spacing; // the greatest common divisor of them, and of their differences
} KnownLengths;

typedef bool LengthTrial(void *context, int64_t length); // whether the model takes it

int64_t common_divisor(int64_t a, int64_t b);
void known_lengths_add(KnownLengths *known, int64_t length); // starts as {0}
// Up to `most`. Gives the longest known one if none beyond that is found.
int64_t longest_taken(const KnownLengths *known, int64_t most, LengthTrial *takes, void *context);
