// Builds and evaluates the noise model.
#include "quant/scales/noise.h"
#include "quant/scales/tied.h"

#include <math.h>
#include <stdlib.h>

enum { SKETCH_ELEMENTS = 1 << 21 };
static const double compensated_share = 0.3; // of the noise that rounding to nearest makes
static const double lookup_share = 0.25;     // of the noise in a lookup's rows that the layers after it pass on

// A product's weights, or evenly spaced rows of them.
typedef struct Sketch {
    const WeightedProduct *product;
    const Member *member;
    const float *variance;
    int64_t rows, stride;
    float *magnitudes; // [rows, channels]: the largest over the taps
    double weight;     // of one row's squared scale
} Sketch;

// `magnitudes` may be the start of `weights`, or lie before it.
static void read_row(const float *weights, int64_t channels, int64_t taps, float *magnitudes, double *energy) {
    if (taps == 1) { // spelt apart so that it is vectorized
#pragma omp simd
        for (int64_t c = 0; c < channels; c++) {
            energy[c] += (double)weights[c] * weights[c];
            magnitudes[c] = fabsf(weights[c]);
        }
        return;
    }
    for (int64_t c = 0; c < channels; c++, weights += taps) {
        float largest = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            largest = MAX(largest, fabsf(weights[tap]));
            energy[c] += (double)weights[tap] * weights[tap];
        }
        magnitudes[c] = largest;
    }
}

// Fills in the magnitudes, and returns each input channel's sum of squared weights.
static double *read_sketch(Quantizer *q, Sketch *sketch) {
    const WeightedProduct *product = sketch->product;
    Graph *g = q->g;
    int64_t channels = product->channels, taps = product->taps;
    sketch->stride = product->groups > 1 ? 1 : CEIL_DIV(product->outputs * channels * taps, SKETCH_ELEMENTS);
    sketch->rows = CEIL_DIV(product->outputs, sketch->stride);
    sketch->magnitudes =
        fold_scratch(q, slice(g, product->weights, 0, dim(g, 0), dim(g, sketch->rows), dim(g, sketch->stride)));
    double *energy = NEW_ARRAY(&q->scratch, double, product->groups *channels);
    for (int64_t row = 0; row < sketch->rows; row++) {
        double *group_energy = energy + row / (product->outputs / product->groups) * channels;
        read_row(sketch->magnitudes + row * channels * taps, channels, taps, sketch->magnitudes + row * channels,
                 group_energy);
    }
    return energy;
}

// A lookup in a product's weights meets their noise as an input of one variance in all channels would. No rounding
// makes up for it there.
static const float *with_lookup(Quantizer *q, const Sketch *sketch, const double *energy, double signal) {
    int64_t channels = sketch->member->activation->channels;
    double total = 0;
    for (int64_t c = 0; c < channels; c++) total += energy[c];
    float *variance = NEW_ARRAY(&q->scratch, float, channels);
    for (int64_t c = 0; c < channels; c++) variance[c] = sketch->variance[c] + (float)(signal / total);
    return variance;
}

static void add_reader(Quantizer *q, NoiseModel *model, const Member *member, const Layer *reader, double levels) {
    const Profile *profile = &q->profiles[member->activation->id];
    Sketch sketch = {.product = reader->product, .member = member, .variance = profile->variance};
    const double *energy = reader->product ? read_sketch(q, &sketch) : NULL;
    double signal = 0;
    for (int64_t c = 0; c < member->activation->channels; c++) {
        double floor = 1e-4 * profile->mean[c] * profile->mean[c];
        signal += (energy ? energy[c] : 1) * (profile->variance[c] + floor);
    }
    if (!(signal > 0) || !isfinite(signal)) return;
    double share = q->moments[reader->id] ? compensated_share : 1;
    if (energy && model->rounds_inputs && is_looked_up(q, reader))
        sketch.variance = with_lookup(q, &sketch, energy, signal * lookup_share / share);
    for (int64_t c = 0; c < member->activation->channels; c++) {
        model->importance[member->classes[c]] += (energy ? energy[c] : 1) / signal;
        if (energy) model->signal[member->classes[c]] += sketch.variance[c];
    }
    if (!energy) return;
    sketch.weight = (double)reader->product->taps / (signal * levels * levels) * share;
    LIST_PUSH(&q->scratch, model->sketches, sketch);
}

NoiseModel *noise_model(Quantizer *q, const Family *family, Precision precision) {
    NoiseModel *model = NEW(&q->scratch, NoiseModel);
    bool is_int4 = precision == PRECISION_INT4;
    *model = (NoiseModel){.class_count = family->class_count,
                          .importance = NEW_ARRAY(&q->scratch, double, family->class_count),
                          .signal = NEW_ARRAY(&q->scratch, double, family->class_count),
                          .rounds_inputs = !is_int4,
                          .block = is_int4 ? block_size(q, family->class_count) : 0};
    LIST_EACH (member, family->members) {
        LIST_EACH (reader, member->activation->readers) {
            if ((*reader)->role != ROLE_CARRIER) add_reader(q, model, member, *reader, is_int4 ? 7 : 127);
        }
    }
    return model;
}

static float largest_product(const float *a, const float *b, int64_t count) {
    float largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++) largest = MAX(largest, a[i] * b[i]);
    return largest;
}

// The noise from the weights that meet input channels `first` to below `first + count`, which share their scales.
static double block_noise(const Sketch *sketch, const float *steps, int64_t first, int64_t count) {
    const WeightedProduct *product = sketch->product;
    double input = 0, scales = 0;
    for (int64_t c = first; c < first + count; c++) input += sketch->variance[c] / ((double)steps[c] * steps[c]);
    int64_t group = first / product->channels, rows = sketch->rows / product->groups;
    for (int64_t row = group * rows; row < (group + 1) * rows; row++) {
        const float *magnitudes = sketch->magnitudes + row * product->channels + first % product->channels;
        double largest = largest_product(magnitudes, steps + first, count);
        scales += largest * largest;
    }
    return sketch->weight * input * scales;
}

double noise_for(const NoiseModel *model, const float *steps) {
    double noise = 0;
    for (int k = 0; model->rounds_inputs && k < model->class_count; k++)
        noise += model->importance[k] * steps[k] * steps[k];
    Arena arena = {0};
    LIST_EACH (sketch, model->sketches) {
        int64_t channels = sketch->member->activation->channels;
        int64_t block = model->block && sketch->product->groups == 1 ? model->block : sketch->product->channels;
        float *own_steps = NEW_ARRAY(&arena, float, channels);
        for (int64_t c = 0; c < channels; c++) own_steps[c] = steps[sketch->member->classes[c]];
        for (int64_t first = 0; first < channels; first += block)
            noise += block_noise(sketch, own_steps, first, MIN(block, channels - first));
    }
    arena_free(&arena);
    return noise;
}
