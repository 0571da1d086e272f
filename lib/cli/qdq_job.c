// Finds a job's calibration, quantizes its model, and writes and reports the result.
#include "cli/qdq_job.h"

#include "base/words.h"
#include "cli/ports.h"
#include "measure/metric.h"
#include "onnx/edit.h"

#include <math.h>
#include <string.h>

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
    if (options->criteria.metric && options->unchecked) return error_set(err, "--unchecked measures no --metric");
    if (metric_named(options->criteria.metric) == METRIC_COMMAND && options->criteria.max_loss < 0) {
        error_set(err, "--metric '%s' is none of " METRIC_NAMES ", so it is a command, and needs a limit",
                  options->criteria.metric);
        return error_hint(err, "--max-loss X");
    }
    return criteria_check(&options->criteria, err) && calibrate_settings_check(&settings->calibrate, err) &&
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
    bool checked = result->checked_samples > 0;
    json_t *quant =
        json_pack("{so so so so so si si}", "recipe", json_text(recipe->path), "error",
                  json_figure(checked ? result->error.value : NAN), "uncertainty",
                  json_figure(checked ? result->error.uncertainty : NAN), "output_error",
                  json_figure(checked ? result->output_error : NAN), "max_error", json_figure(result->max_error),
                  "checked_samples", result->checked_samples, "raised", result->raised);
    if (result->padding_error > 0) json_object_set_new(quant, "padding_error", json_figure(result->padding_error));
    if (result->checked_length) json_object_set_new(quant, "checked_length", json_integer(result->checked_length));
    record_set_text(job->record, "source", job->input);
    record_set_text(job->record, "model", model->path);
    json_object_set_new(job->record, "quant", quant);
}

static void say_error(Job *job, const Quantized *result, const char *device) {
    Text text = {.arena = job->arena};
    text_printf(&text, "error %s (worst in \"%s\"%s) on %d %s sample%s", estimate_text(job->arena, result->error),
                result->worst, result->is_worst_when_long ? ", when long" : "", result->checked_samples,
                result->checked_on_counted ? "calibration" : "held-out", plural(result->checked_samples));
    if (result->checked_length)
        text_printf(&text, ", also joined up to a length of %lld", (long long)result->checked_length);
    job_say(job, "%s, on %s; budget %g, %d layer%s raised", text.chars, device, result->max_error, result->raised,
            plural(result->raised));
    if (result->padding) job_say(job, "%s", result->padding);
    if (result->padding_error > 0)
        job_say(job, "outputs at padding tokens have an error of %.3g: if you read them, calibrate with --padding keep",
                result->padding_error);
}

static double quantized_share(const ProgramCost *cost) {
    double share = 0;
    for (int i = 0; i < cost->share_count; i++)
        for (int precision = 0; precision < QUANTIZED_PRECISIONS; precision++)
            share += !strcmp(cost->shares[i].precision, precision_name(precision)) * cost->shares[i].fraction;
    return share;
}

static void explain_low_share(Job *job, const QuantOptions *options, const Quantized *result) {
    const bool *allowed = options->allowed;
    bool only_half = allowed[PRECISION_FP16] && !memchr(allowed, true, QUANTIZED_PRECISIONS);
    if (only_half || !result->largest_float || quantized_share(&result->cost) >= 0.5) return;
    const Cause *cause = &result->cause;
    if (!result->was_raised || !cause->piece) {
        job_say(job, "under half of the work is quantized. The largest product that is not is \"%s\": %s",
                result->largest_float, result->why_float);
        return;
    }
    job_say(job,
            "under half of the work is quantized. With no layer raised, \"%s\" has an error of %.2g%s, and \"%s\" adds "
            "the most to it",
            cause->piece, cause->error, cause->is_when_long ? " on long sequences" : "", cause->layer);
    job_say(job, "try: %s%s%s, or more samples", cause->is_when_long ? "--max-shapes if your inputs are shorter, " : "",
            options->criteria.outputs ? "" : "--outputs RE to judge only the outputs that you read, ",
            options->criteria.metric ? "a larger --max-loss"
                                     : "--metric " METRIC_NAMES " to judge by the task, a larger --max-error");
}

static void summarize(Job *job, const QuantOptions *options, const Quantized *result, const char *device,
                      const Output *model, const Output *recipe) {
    set_keys(job, result, model, recipe);
    const char *shares = describe_shares(job->arena, &result->cost, json_object_get(job->record, "quant"));
    job_say(job, "multiply-adds: %s -> %s", *shares ? shares + strlen(", ") : "none", model->path);
    if (result->checked_samples)
        say_error(job, result, device);
    else
        job_say(job, "the result is unchecked: its error was not measured on any sample");
    if (result->checked_samples && options->criteria.metric)
        report_loss(job, json_object_get(job->record, "quant"), options->criteria.metric, result->loss,
                    result->max_loss, result->loss_samples);
    explain_low_share(job, options, result);
}

static bool check_budget(const QuantOptions *options, const Quantized *result, Error *err) {
    if (!result->checked_samples && options->criteria.metric) {
        error_set(err, "--metric needs samples, and these statistics have none beside them");
        return error_hint(err, "--data PATH");
    }
    if (options->criteria.metric && isnan(result->loss)) return refuse_empty_loss(options->criteria.metric, err);
    if (!result->checked_samples || quantized_is_within_budget(result)) return true;
    if (result->loss > result->max_loss) {
        error_set(err, "the loss is %.3g, over the budget of %g, with every layer raised that may be", result->loss,
                  result->max_loss);
        return error_hint(err, "a larger --max-loss, or fewer layers fixed by --include or a recipe");
    }
    error_set(err, "the error in \"%s\" is %.3g, over the budget of %g, with every layer raised that may be",
              result->worst, result->error.value, result->max_error);
    return error_hint(err, "a larger --max-error, or fewer layers fixed by --include or a recipe");
}

static bool quantize_into(Job *job, const QdqSettings *settings, JobModel *model, Error *err) {
    Output *output = job_output(job, ".onnx", err), *recipe = output ? job_output(job, ".recipe.json", err) : NULL;
    Calibration calibration;
    if (!recipe || !find_calibration(job, settings, model, &calibration, err)) return false;
    QuantOptions options = settings->options;
    options.device = &model->device;
    options.criteria.outputs = job_setting(job, "judged", options.criteria.outputs) ?: model->other_outputs;
    options.shapes = model->shapes;
    job_take_sample_shapes(job, model->source, &options.shapes);
    options.criteria.keeps_padding = model->keeps_padding;
    options.progress = job->progress;
    options.scratch_folder = path_folder(job->arena, output->path);
    Quantized result;
    bool done = quantize_network(model->source, model->network, &calibration, &options, &result, err) &&
                check_budget(&options, &result, err) && onnx_write(result.model, output, false, err) &&
                write_recipe(result.recipe, recipe, err);
    if (done) summarize(job, &options, &result, job_device_text(job, model), output, recipe);
    quantized_free(&result);
    return done;
}

bool job_quantize(Job *job, const QdqSettings *settings, Error *err) {
    JobModel model;
    bool done = job_model_open(job, &settings->calibrate, &model, err) && quantize_into(job, settings, &model, err);
    job_model_close(&model);
    return done;
}
