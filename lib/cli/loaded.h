// A job's plan, loaded on a device: what plan-run and plan-bench both start from.
#pragma once
#include "cli/samples.h"
#include "data/image.h"
#include "runtime/engine.h"

// Where the plan runs, and on what.
typedef struct RunSettings {
    const char *device, *data, *image;
    int64_t batch;
    const char *raw_inputs;
} RunSettings;

#define RUN_OPTIONS(settings, data_help)                                                                               \
    PATH_OPTION("data", &(settings).data, "PATH", data_help),                                                          \
        TEXT_OPTION("image", &(settings).image, "SPEC", IMAGE_OPTION_HELP),                                            \
        INTEGER_OPTION("batch", &(settings).batch, "N", BATCH_OPTION_HELP, .low = 1),                                  \
        TEXT_OPTION("raw-inputs", &(settings).raw_inputs, "NAME:FILE,..", "inputs from files of raw elements",         \
                    .aliases = "loadInputs"),                                                                          \
        TEXT_OPTION("device", &(settings).device, "cpu|cuda[:N]",                                                      \
                    "where to run (default: the GPU if there is one and the plan has code for it)")

bool run_settings_check(const RunSettings *settings, Error *err);

typedef struct LoadedPlan {
    Plan *plan;
    Engine *engine;
    const Program *program;
    InputSpecs inputs;
    const char *device; // "cpu", or the GPU's name
} LoadedPlan;

bool loaded_plan_open(Job *job, const RunSettings *settings, LoadedPlan *loaded, Error *err);
void loaded_plan_close(LoadedPlan *loaded); // after a failure too

// The samples that the settings name, or else the record; `path` is NULL when neither does.
SampleOptions job_sample_options(Job *job, const RunSettings *settings);
// Random inputs of the given shapes, which may be NULL, with the raw ones that the settings name in their places.
Tensor *job_made_inputs(Job *job, const RunSettings *settings, const InputSpecs *inputs, const char *shapes,
                        Error *err);

// Runs the plan on every sample and writes the outputs as .npz.
bool run_samples(Job *job, const RunSettings *settings, const char *shapes, Error *err);
