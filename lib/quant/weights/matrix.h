// A product's weights on their way to codes.
#pragma once
#include "base/minifloat.h"
#include "quant/weights/moments.h"

typedef struct Matrix {
    Precision precision;
    int64_t rows, length;
    int64_t block, blocks; // weights that share a scale, and how many such there are in a row
    float *weights;        // [rows, length], with the input's factors undone
    float *scales;         // [rows, blocks]
    uint8_t *codes;        // [rows, length]
} Matrix;

// The code nearest to a weight over its scale, and the number that a code stands for.
static inline uint8_t code_of(Precision precision, float level) {
    if (precision == PRECISION_FP8) return (uint8_t)minifloat_encode(MAX(-448, MIN(level, 448)), FORMAT_F8E4M3);
    float low = precision == PRECISION_INT4 ? -8 : -127, high = precision == PRECISION_INT4 ? 7 : 127;
    level = MIN(level, high);
    return (uint8_t)(int)(MAX(level, low) + 0x1.8p23F - 0x1.8p23F); // the sum rounds to a whole number
}

static inline float level_of(Precision precision, uint8_t code) {
    return precision == PRECISION_FP8 ? minifloat_decode(code, FORMAT_F8E4M3) : (float)(int8_t)code;
}

// Rounds one weight after another, each time moving those that remain so as to cancel the error in the output.
// `coding` and `profile` are the input's. A group whose moments cannot be factored keeps the codes that it has.
void round_compensated(Matrix *matrix, const Moments *moments, const Coding *coding, const Profile *profile);
