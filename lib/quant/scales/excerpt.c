// Gathers an excerpt, and measures rounding on it. Rounding errors cancel only where values spread over many steps. A
// channel that is mostly idle, or level, rounds the same way everywhere, and that adds up in every sum and pool.
#include "quant/scales/excerpt.h"

#include <math.h>
#include <string.h>

enum { FEWEST_ROWS = 16 };
// What an 8-bit layer usually adds, over the deviation of its result, and its weights' share in the square of that.
static const double layer_noise = 0.01, weights_share = 0.15;
static const double doubt = 2; // standard errors within which a mean is taken for chance

int64_t spread_position(int64_t number, int64_t positions) {
    return (int64_t)(fmod((double)number * 0.6180339887498949, 1) * (double)positions);
}

Excerpt *excerpt_new(Arena *arena, int64_t channels, int rows, int samples) {
    Excerpt *excerpt = NEW(arena, Excerpt);
    *excerpt = (Excerpt){channels, .rows_per_sample = MAX(1, rows / samples), .most_rows = rows,
                         .values = NEW_ARRAY(arena, float, (size_t)(rows * channels))};
    return excerpt;
}

void excerpt_add(Excerpt *excerpt, const Tensor *input) {
    int64_t channels = excerpt->channels, positions = tensor_count(input) / channels, first = excerpt->rows;
    bool takes_all = positions <= excerpt->rows_per_sample;
    for (int64_t i = 0; i < MIN(positions, excerpt->rows_per_sample) && excerpt->rows < excerpt->most_rows; i++) {
        const float *row =
            (const float *)input->data + (takes_all ? i : spread_position(first + i, positions)) * channels;
        if (!isnan(row[0])) memcpy(excerpt->values + excerpt->rows++ * channels, row, sizeof(float) * (size_t)channels);
    }
}

// The excerpt is of the float model. In the quantized one, earlier layers' errors move the values, and errors near a
// step leave nothing of the drift. `deviation` is in steps.
static double share_left(double deviation, int depth) {
    double noise = layer_noise * deviation * sqrt(fmax(0, depth - 1 + weights_share));
    return exp(-2 * M_PI * M_PI * noise * noise);
}

float *profile_drifts(Arena *arena, const Profile *profile, const Coding *coding, int depth) {
    const Excerpt *excerpt = profile->excerpt;
    if (excerpt->rows < FEWEST_ROWS) return NULL;
    int64_t channels = excerpt->channels;
    Arena scratch = {0};
    float *sums = NEW_ARRAY(&scratch, float, channels), *squares = NEW_ARRAY(&scratch, float, channels);
    for (int row = 0; row < excerpt->rows; row++) {
        const float *values = excerpt->values + row * channels;
        for (int64_t c = 0; c < channels; c++) {
            float coded =
                values[c] * (coding->factors ? coding->factors[c] : 1) + (coding->shifts ? coding->shifts[c] : 0);
            float error = rintf(coded / coding->scale) - coded / coding->scale;
            sums[c] += error;
            squares[c] += error * error;
        }
    }
    float *drifts = NULL;
    for (int64_t c = 0; c < channels; c++) {
        double mean = sums[c] / (double)excerpt->rows;
        double chance = doubt * doubt * fmax(0, squares[c] / (double)excerpt->rows - mean * mean) / excerpt->rows;
        if (!(mean * mean > chance)) continue;
        if (!drifts) drifts = NEW_ARRAY(arena, float, channels);
        double deviation = sqrt(profile->variance[c]) * (coding->factors ? coding->factors[c] : 1) / coding->scale;
        drifts[c] = (float)(coding->scale * (mean - chance / mean) * share_left(deviation, depth));
    }
    arena_free(&scratch);
    return drifts;
}
