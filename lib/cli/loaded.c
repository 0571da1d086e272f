// Loads a job's plan, finds its inputs, and runs it on samples.
#include "cli/loaded.h"
#include "base/words.h"
#include "data/results.h"
#include "program/inputs.h"

bool run_settings_check(const RunSettings *settings, Error *err) {
    int device;
    ImageSpec image;
    if (settings->data && settings->raw_inputs) return error_set(err, "--data and --raw-inputs both give the inputs");
    return device_parse(settings->device, &device, err) &&
           (!settings->image || image_spec_parse(settings->image, &image, err));
}

bool loaded_plan_open(Job *job, const RunSettings *settings, LoadedPlan *loaded, Error *err) {
    int device;
    *loaded = (LoadedPlan){0};
    if (!device_parse(settings->device, &device, err) || !(loaded->plan = plan_load(job->input, err)) ||
        !(loaded->engine = plan_open(loaded->plan, device, err)))
        return false;
    loaded->program = engine_program(loaded->engine);
    loaded->inputs = program_input_specs(job->arena, loaded->program);
    loaded->device = loaded->program->sm ? engine_device_name(loaded->engine) : "cpu";
    return true;
}

void loaded_plan_close(LoadedPlan *loaded) {
    engine_close(loaded->engine);
    plan_free(loaded->plan);
}

SampleOptions job_sample_options(Job *job, const RunSettings *settings) {
    return job_samples(job, settings->data, settings->image, settings->batch);
}

Tensor *job_made_inputs(Job *job, const RunSettings *settings, const InputSpecs *inputs, const char *shapes,
                        Error *err) {
    Shapes parsed;
    if (!shapes_parse(job->arena, shapes, &parsed, err) || !shapes_check(&parsed, inputs, err)) {
        error_context(err, "--shapes");
        error_misused(err);
        return NULL;
    }
    Tensor *tensors = samples_random(job->arena, inputs, &parsed, 0, err);
    if (!tensors || !settings->raw_inputs) return tensors;
    return samples_load_raw(job->arena, inputs, settings->raw_inputs, tensors, err) ? tensors : NULL;
}

typedef struct PlanRun {
    Job *job;
    Context *context;
    Results *results;
    Tensor *outputs;
    int64_t inferences;
} PlanRun;

static bool run_one(PlanRun *run, const Sample *sample, Error *err) {
    if (!context_run(run->context, sample->tensors, run->outputs, err)) return error_context(err, "%s", sample->label);
    run->inferences++;
    progress_advance(run->job->progress, 1);
    return results_add(run->results, sample, run->outputs, err);
}

static bool run_stream(PlanRun *run, const SampleOptions *options, const InputSpecs *inputs, Error *err) {
    Samples *samples = samples_open(options, inputs, err);
    const Sample *sample;
    bool running = samples;
    progress_begin(run->job->progress, "running", 0);
    while (running && (running = samples_next(samples, &sample, err)) && sample) running = run_one(run, sample, err);
    samples_close(samples);
    return running;
}

static bool run_all(PlanRun *run, const RunSettings *settings, const char *shapes, const LoadedPlan *loaded,
                    Error *err) {
    const InputSpecs *inputs = &loaded->inputs;
    SampleOptions options = job_sample_options(run->job, settings);
    options.frozen = loaded->program->frozen;
    if (shapes || settings->raw_inputs || !inputs->count || (!options.path && !inputs_required(inputs))) {
        Sample sample = {"the inputs", job_made_inputs(run->job, settings, inputs, shapes, err), 1, 0};
        return sample.tensors && run_one(run, &sample, err);
    }
    if (options.path) return run_stream(run, &options, inputs, err);
    error_set(err, "there are no samples to run");
    error_hint(err, "--data PATH, or --shapes for random inputs");
    return error_misused(err);
}

static bool run_loaded(Job *job, const RunSettings *settings, const char *shapes, const LoadedPlan *loaded,
                       Output *output, Error *err) {
    Strings names = {0};
    LIST_EACH (port, loaded->program->outputs) LIST_PUSH(job->arena, names, port->name);
    PlanRun run = {.job = job, .outputs = NEW_ARRAY(job->arena, Tensor, names.count)};
    bool done = (run.context = context_open(loaded->engine, err)) &&
                (run.results = results_open(job->arena, &names, err)) && run_all(&run, settings, shapes, loaded, err) &&
                results_write(run.results, output, err);
    results_close(run.results);
    context_close(run.context);
    if (!done) return false;
    record_set_text(job->record, "outputs", output->path);
    job_say(job, "%lld inference%s on %s -> %s", (long long)run.inferences, plural(run.inferences), loaded->device,
            output->path);
    return true;
}

bool run_samples(Job *job, const RunSettings *settings, const char *shapes, Error *err) {
    job_sample_options(job, settings); // first, as the output's name depends on the samples
    Output *output = job_output(job, ".npz", err);
    LoadedPlan loaded = {0};
    bool done = output && loaded_plan_open(job, settings, &loaded, err) &&
                run_loaded(job, settings, shapes, &loaded, output, err);
    loaded_plan_close(&loaded);
    return done;
}
