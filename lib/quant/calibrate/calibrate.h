// Calibration: from samples, or from the statistics of shards, to statistics and kept samples.
#pragma once
#include "base/progress.h"
#include "data/samples.h"
#include "quant/calibrate/kept.h"
#include "quant/calibrate/statistics.h"
#include "quant/network/network.h"

typedef struct CalibrateOptions {
    SampleOptions samples;    // read when it has a path
    int64_t random;           // this many samples of noise
    const Shapes *shapes;     // of the noise, or NULL
    const Shapes *max_shapes; // that plans will take, or NULL
    Strings merged;           // statistics files to take in
    int *device;              // becomes the CPU if the model does not fit on the GPU
    Progress *progress;
} CalibrateOptions;

// Statistics of one model, with the samples that they name.
typedef struct Calibration {
    Statistics *statistics;
    const char *kept_path; // NULL when there are no kept samples
    KeptSamples kept;
    int64_t largest_bytes;
} Calibration;

// What became of the samples that are not counted in the statistics, and how far the others were joined.
typedef struct Census {
    int held;
    int64_t repeats;
    int64_t joined_length; // or 0
    int64_t refused_past;  // as a JoinRequest has it
} Census;

// `statistics` comes with the model's name and hash. Writes the kept samples.
bool calibrate(Network *network, const CalibrateOptions *options, Statistics *statistics, Output *kept, Census *census,
               Error *err);

// Fails, showing the difference, on statistics of another model. Kept samples that are gone are no error.
bool calibration_read(Network *network, const char *model_hash, const char *path, Calibration *calibration, Error *err);
