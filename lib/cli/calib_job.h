// What onnx-calib and onnx-qdq share as tools: opening the model, and calibrating it into a job's outputs.
#pragma once
#include "cli/samples.h"
#include "data/image.h"
#include "quant/calibrate/calibrate.h"
#include "quant/network/padding.h"

typedef struct CalibrateSettings {
    const char *data, *image, *device, *shapes, *max_shapes, *padding;
    int64_t random, batch;
    int shard, shard_count; // the first is number 0
    Strings merged;
} CalibrateSettings;

#define CALIBRATE_OPTIONS(settings, data_help)                                                                         \
    PATH_OPTION("data", &(settings).data, "PATH", data_help, .aliases = "calibration_data calibration_data_path"),     \
        TEXT_OPTION("image", &(settings).image, "SPEC", IMAGE_OPTION_HELP),                                            \
        INTEGER_OPTION("batch", &(settings).batch, "N", BATCH_OPTION_HELP, .low = 1),                                  \
        INTEGER_OPTION("random", &(settings).random, "N",                                                              \
                       "calibrate on N samples of noise: good for timing a model, useless for its accuracy", .low = 1, \
                       .high = 1 << 20),                                                                               \
        TEXT_OPTION("shapes", &(settings).shapes, "SHAPES", "the shapes of the noise (default: the manifest's opt)",   \
                    .aliases = "calibration_shapes"),                                                                  \
        TEXT_OPTION("max-shapes", &(settings).max_shapes, "SHAPES",                                                    \
                    "the largest inputs, up to which sequences are joined and checked (default: the manifest's, or "   \
                    "the model's limit)",                                                                              \
                    .aliases = "maxShapes"),                                                                           \
        TEXT_OPTION("padding", &(settings).padding, PADDING_NAMES, PADDING_OPTION_HELP),                               \
        TEXT_OPTION("device", &(settings).device, "cpu|cuda[:N]", "where to run (default: the GPU if there is one)")

bool calibrate_settings_check(const CalibrateSettings *settings, Error *err);

// A job's float model.
typedef struct JobModel {
    OnnxModel *source;
    Network *network;
    struct Stepper *stepper;   // for a model with --state; else NULL
    const char *other_outputs; // a pattern for those that are no state; or NULL
    ShapeRanges shapes;        // the manifest's
    bool keeps_padding;
    int device, sm; // the first becomes the CPU if the GPU, whose capability is `sm`, cannot run the model
} JobModel;

bool job_model_open(Job *job, const CalibrateSettings *settings, JobModel *model, Error *err);
const char *job_device_text(Job *job, const JobModel *model);
void job_model_close(JobModel *model); // after a failure too

// Opens the job's next two outputs, fills them, and sets the record's keys. The result has no kept samples in memory,
// but they can be read at its `kept_path`.
bool job_calibrate(Job *job, const CalibrateSettings *settings, JobModel *model, Calibration *calibration, Error *err);
