// Finds a job's calibration, quantizes its model, and writes and reports the result.
#include "cli/qdq_job.h"

#include "base/words.h"
#include "onnx/edit.h"

#include <math.h>

static bool add_patterns(Arena *arena, Patterns *patterns, const Strings *texts, bool is_type_only, Error *err) {
    LIST_EACH (text, *texts) {
        if (!pattern_add(arena, patterns, *text, is_type_only, err)) return false;
    }
    return true;
}

bool qdq_settings_check(Arena *arena, QdqSettings *settings, Error *err) {
    QuantOptions *options = &settings->options;
    if (settings->calib && (settings->calibrate.data || settings->calibrate.random))
        return error_set(err, "--calib gives statistics, so there is no use for samples too");
    return calibrate_settings_check(&settings->calibrate, err) &&
           add_patterns(arena, &options->include, &settings->include, false, err) &&
           add_patterns(arena, &options->exclude, &settings->exclude, false, err) &&
           add_patterns(arena, &options->exclude, &settings->excluded_types, true, err) &&
           add_patterns(arena, &options->only, &settings->only_nodes, false, err) &&
           add_patterns(arena, &options->only, &settings->only_types, true, err);
}

static bool find_calibration(Job *job, const QdqSettings *settings, JobModel *model, Calibration *calibration,
                             Error *err) {
    *calibration = (Calibration){0};
    Network *network = model->network;
    if (settings->calibrate.data || settings->calibrate.random)
        return job_calibrate(job, &settings->calibrate, model, calibration, err) &&
               kept_read(job->arena, calibration->kept_path, calibration->statistics->kept_hash, &network->inputs,
                         &calibration->kept, &calibration->largest_bytes, err);
    const char *path = job_setting(job, "calib", settings->calib);
    if (!path) return true;
    if (!calibration_read(network, onnx_hash(model->source, job->arena), path, calibration, err)) return false;
    job_protect(job, calibration->kept_path);
    if (calibration->statistics->kept_file && !calibration->kept_path)
        job_say(job, "the kept samples, %s, are not beside %s", calibration->statistics->kept_file, path);
    return true;
}

static bool write_recipe(const json_t *recipe, Output *output, Error *err) {
    json_dumpf(recipe, output->stream, JSON_INDENT(2));
    return output_write(output, "\n", 1, err);
}

static void set_keys(Job *job, const Quantized *result, const Output *model, const Output *recipe) {
    json_t *share = json_object();
    for (int precision = 0; precision < PRECISION_COUNT; precision++)
        if (result->share[precision] > 0)
            json_object_set_new(share, precision_name(precision), json_figure(result->share[precision]));
    bool checked = result->checked_samples > 0;
    json_t *quant =
        json_pack("{so so so so si si so}", "recipe", json_text(recipe->path), "error",
                  json_figure(checked ? result->error : NAN), "output_error",
                  json_figure(checked ? result->output_error : NAN), "max_error", json_figure(result->max_error),
                  "checked_samples", result->checked_samples, "raised", result->raised, "share", share);
    if (result->padding_error > 0) json_object_set_new(quant, "padding_error", json_figure(result->padding_error));
    record_set_text(job->record, "source", job->input);
    record_set_text(job->record, "model", model->path);
    json_object_set_new(job->record, "quant", quant);
}

static void summarize(Job *job, const Quantized *result, const char *device, const Output *model) {
    Text text = {.arena = job->arena};
    for (int precision = 0; precision < PRECISION_COUNT; precision++)
        if (result->share[precision] > 0)
            text_printf(&text, "%s%.1f%% %s", text.length ? ", " : "", 100 * result->share[precision],
                        precision_name(precision));
    job_say(job, "multiply-adds: %s -> %s", text.length ? text.chars : "none", model->path);
    if (!result->checked_samples) {
        job_say(job, "the result is unchecked: its error was not measured on any sample");
        return;
    }
    job_say(job, "error %.3g (worst in \"%s\") on %d %s sample%s, on %s; budget %g, %d layer%s raised", result->error,
            result->worst, result->checked_samples, result->checked_on_counted ? "calibration" : "held-out",
            plural(result->checked_samples), device, result->max_error, result->raised, plural(result->raised));
    if (result->padding_error > 0)
        job_say(job, "outputs at padding tokens have an error of %.3g: if you read them, calibrate with --padding keep",
                result->padding_error);
}

static bool check_budget(const Quantized *result, Error *err) {
    if (!result->checked_samples || result->error <= result->max_error) return true;
    error_set(err, "the error in \"%s\" is %.3g, over the budget of %g, with every layer raised that may be",
              result->worst, result->error, result->max_error);
    return error_hint(err, "a larger --max-error, or fewer layers fixed by --include or a recipe");
}

static bool quantize_into(Job *job, const QdqSettings *settings, JobModel *model, Error *err) {
    Output *output = job_output(job, ".onnx", err), *recipe = output ? job_output(job, ".recipe.json", err) : NULL;
    Calibration calibration;
    if (!recipe || !find_calibration(job, settings, model, &calibration, err)) return false;
    QuantOptions options = settings->options;
    options.device = &model->device;
    options.progress = job->progress;
    options.scratch_folder = path_folder(job->arena, output->path);
    Quantized result;
    bool done = quantize_network(model->network, &calibration, &options, &result, err) && check_budget(&result, err) &&
                onnx_write(result.model, output, false, err) && write_recipe(result.recipe, recipe, err);
    if (done) {
        summarize(job, &result, job_device_text(job, model), output);
        set_keys(job, &result, output, recipe);
    }
    quantized_free(&result);
    return done;
}

bool job_quantize(Job *job, const QdqSettings *settings, Error *err) {
    JobModel model;
    bool done = job_model_open(job, &settings->calibrate, &model, err) && quantize_into(job, settings, &model, err);
    job_model_close(&model);
    return done;
}
