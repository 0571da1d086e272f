// Some of an activation's real values, which show what rounding does to each channel.
#pragma once
#include "quant/quantizer.h"

typedef struct Excerpt {
    int64_t channels;
    int rows, rows_per_sample, most_rows;
    float *values; // [rows, channels]
} Excerpt;

Excerpt *excerpt_new(Arena *arena, int64_t channels, int rows, int samples);
// `input` is F32 with its channels last, and NaN on padding tokens.
void excerpt_add(Excerpt *excerpt, const Tensor *input);
// For each channel, the mean of what rounding adds to its coded values. NULL if none can be told from chance.
// `depth` is the number of layers before it.
float *profile_drifts(Arena *arena, const Profile *profile, const Coding *coding, int depth);

// The golden ratio spreads positions evenly, without falling into step with an image's width.
int64_t spread_position(int64_t number, int64_t positions);
