// Opens a job's model, and calibrates it.
#include "cli/calib_job.h"

#include "base/words.h"
#include "builder/build.h"
#include "cli/model.h"
#include "quant/network/stepper.h"
#include "runtime/device.h"

bool calibrate_settings_check(const CalibrateSettings *settings, Error *err) {
    int device;
    ImageSpec image;
    if (settings->data && settings->random) return error_set(err, "--data and --random both give the samples");
    return device_parse(settings->device, &device, err) &&
           (!settings->image || image_spec_parse(settings->image, &image, err));
}

static bool open_states(Job *job, JobModel *model, Error *err) {
    StatePairs *pairs = NEW(job->arena, StatePairs);
    if (!job_state_pairs(job, model->source, pairs, err)) return false;
    if (!pairs->count) return true;
    model->stepper = stepper_open(model->source, pairs, false, &model->device, err);
    if (model->stepper) model->other_outputs = stepper_other_outputs(model->stepper);
    return model->stepper;
}

bool job_model_open(Job *job, const CalibrateSettings *settings, JobModel *model, Error *err) {
    *model = (JobModel){0};
    if (!padding_parse(job_setting(job, "padding", settings->padding), &model->keeps_padding, err) ||
        !shape_ranges_read(job->arena, job->record, NULL, NULL, settings->max_shapes, &model->shapes, err))
        return error_misused(err);
    if (!device_parse(settings->device, &model->device, err) ||
        !build_device_resolve(&model->device, &model->sm, err) ||
        !(model->source = job_open_model(job, job->input, err)) || !(model->network = network_open(model->source, err)))
        return false;
    if (!open_states(job, model, err)) return false;
    if (model->keeps_padding) padding_keep(model->network);
    return shapes_check(&model->shapes.max, &model->network->inputs, err) || error_misused(err);
}

void job_model_close(JobModel *model) {
    stepper_close(model->stepper);
    network_close(model->network);
    onnx_close(model->source);
}

const char *job_device_text(Job *job, const JobModel *model) {
    return model->sm && model->device == DEVICE_CPU ? "cpu (the GPU cannot run this model)"
                                                    : device_text(job->arena, model->device);
}

static bool read_options(Job *job, const CalibrateSettings *settings, JobModel *model, CalibrateOptions *options,
                         Error *err) {
    job_keep_batch(job, settings->batch);
    *options = (CalibrateOptions){.samples = job_samples(job, settings->data, settings->image, settings->batch),
                                  .random = settings->random,
                                  .max_shapes = &model->shapes.max,
                                  .merged = settings->merged,
                                  .device = &model->device,
                                  .progress = job->progress};
    if (inputs_have_rows(&model->network->inputs)) options->samples.batch = 0; // they run one at a time
    options->samples.shard = settings->shard;
    options->samples.shard_count = settings->shard_count;
    options->samples.completer = stepper_completer(model->stepper);
    if (settings->random || settings->merged.count) options->samples.path = settings->data;
    if (!options->samples.path && !options->random && !options->merged.count) {
        error_set(err, "there are no samples to calibrate on");
        error_hint(err, "--data PATH, or --random N if only the model's speed matters");
        return error_misused(err);
    }
    Shapes *shapes = arena_copy(job->arena, &model->shapes.opt, sizeof *shapes);
    options->shapes = shapes;
    if (settings->shapes && !shapes_parse(job->arena, settings->shapes, shapes, err)) return error_misused(err);
    return shapes_check(shapes, &model->network->inputs, err) || error_misused(err);
}

bool job_calibrate(Job *job, const CalibrateSettings *settings, JobModel *model, Calibration *calibration, Error *err) {
    CalibrateOptions options;
    if (!read_options(job, settings, model, &options, err)) return false;
    Output *output = job_output(job, ".calib", err), *kept = output ? job_output(job, ".samples", err) : NULL;
    if (!kept) return false;
    Statistics *statistics = statistics_new(job->arena);
    statistics->model_name = job->name;
    statistics->model_hash = onnx_hash(model->source, job->arena);
    Census census = {0};
    if (!calibrate(model->network, &options, statistics, kept, &census, err) || !output_flush(kept, err) ||
        !statistics_write(statistics, output, err))
        return false;
    *calibration = (Calibration){.statistics = statistics, .kept_path = kept->temporary};
    record_set_text(job->record, "calib", output->path);
    record_set_text(job->record, "samples", kept->path);
    job_say(job, "%lld sample%s%s on %s, and %d %s -> %s", (long long)statistics->samples, plural(statistics->samples),
            options.random ? " of noise" : "", job_device_text(job, model), census.held,
            settings->shard_count > 1 ? "left for the merge" : "held out", output->path);
    if (census.repeats)
        job_say(job, "%lld more repeated others, or nearly, and did not count", (long long)census.repeats);
    if (census.joined_length)
        job_say(job, "the model takes longer sequences, so samples were also joined up to a length of %lld",
                (long long)census.joined_length);
    if (census.refused_past)
        job_say(job, "the model refused samples joined past a length of %lld: if it takes longer ones, give some",
                (long long)census.refused_past);
    return true;
}
