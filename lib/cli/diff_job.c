// Finds the models that a plan came from, compares them, and reports the differences.
#include "cli/diff_job.h"

#include "base/words.h"
#include "cli/model.h"
#include "quant/budget/diff.h"
#include "quant/network/padding.h"

#include <math.h>
#include <unistd.h>

typedef struct Diff {
    Job *job;
    const DiffSettings *settings;
    const char *against;
    LoadedPlan loaded;
    OnnxModel *source, *quantized;
    OutputDiff outputs;
    json_t *report;
} Diff;

static const char *find_quantized(const Diff *diff) {
    Job *job = diff->job;
    const char *given = diff->settings->model ? diff->settings->model : record_text(job->record, "model");
    if (given) return given;
    const char *name = diff->loaded.program->model_file, *neighbours[] = {job->input, diff->against};
    for (int i = 0; name && i < COUNT_OF(neighbours); i++) {
        const char *path = arena_printf(job->arena, "%s/%s", path_folder(job->arena, neighbours[i]), path_base(name));
        if (!access(path, F_OK)) return path;
    }
    return NULL;
}

// Returns the worst error.
static double report_outputs(Diff *diff) {
    const Network *network = diff->outputs.network;
    json_t *outputs = json_array();
    double worst = 0;
    for (int i = 0; i < network->outputs.count; i++) {
        const Difference *difference = &diff->outputs.outputs[i];
        const char *name = network->outputs.items[i]->name;
        double error = difference_error(difference);
        worst = fmax(worst, error);
        job_say(diff->job, "output \"%s\"%s: error %.3g, largest difference %.3g, over %lld inference%s on %s", name,
                network->outputs.items[i]->is_padded ? ", padding apart" : "", error, difference->largest,
                (long long)diff->outputs.inferences, plural(diff->outputs.inferences), diff->loaded.device);
        json_array_append_new(outputs, json_pack("{so so so}", "name", json_text(name), "error", json_figure(error),
                                                 "largest", json_figure(difference->largest)));
    }
    LIST_EACH (layer, network->layers) {
        if (!onnx_is((*layer)->node, "TopK") && !onnx_is((*layer)->node, "NonMaxSuppression")) continue;
        job_say(diff->job, "\"%s\" picks rows, so a small error can reorder the outputs: go by the layers",
                (*layer)->name);
        break;
    }
    json_object_set_new(diff->report, "error", json_figure(worst));
    json_object_set_new(diff->report, "outputs", outputs);
    return worst;
}

static void report_layers(Diff *diff, const LayerDiffs *layers) {
    json_t *entries = json_array();
    if (layers->count && diff->settings->shown) job_say(diff->job, "%9s %9s %9s  layer", "own", "inherited", "total");
    LIST_EACH (each, *layers) {
        const Layer *layer = each->layer;
        double own = difference_error(&each->own), total = difference_error(&each->total);
        double inherited = sqrt(fmax(0, total * total - own * own));
        if (each - layers->items < diff->settings->shown)
            job_say(diff->job, "%9.3g %9.3g %9.3g  %s (%s)", own, inherited, total, layer->name, layer->node->op_type);
        json_array_append_new(entries, json_pack("{so so so so so}", "name", json_text(layer->name), "operator",
                                                 json_text(layer->node->op_type), "error", json_figure(own),
                                                 "inherited", json_figure(inherited), "total", json_figure(total)));
    }
    json_object_set_new(diff->report, "layers", entries);
}

static bool compare_layers(Diff *diff, Error *err) {
    const char *path = find_quantized(diff);
    if (!diff->outputs.kept.count || (path && file_same(path, diff->against))) return true;
    if (!path) {
        job_say(diff->job, "layers are not compared: give --model, the Q/DQ model that the plan was built from");
        return true;
    }
    diff->quantized = job_open_model(diff->job, path, err);
    if (!diff->quantized) return false;
    LayerDiffs layers = {0};
    if (!diff_layers(diff->outputs.network, diff->quantized, diff->outputs.kept, diff->outputs.device, &layers, err))
        return error_context(err, "%s", path);
    report_layers(diff, &layers);
    return true;
}

static bool compare(Diff *diff, const SampleOptions *samples, Error *err) {
    if (!loaded_plan_open(diff->job, &diff->settings->run, &diff->loaded, err)) return false;
    diff->source = job_open_model(diff->job, diff->against, err);
    if (!diff->source) return false;
    diff->outputs =
        (OutputDiff){network_open(diff->source, err), diff->loaded.engine, .device = engine_device(diff->loaded.engine),
                     .most_kept = (int)diff->settings->layer_samples};
    if (!diff->outputs.network) return error_context(err, "%s", diff->against);
    if (!padding_choose(diff->outputs.network, job_setting(diff->job, "padding", diff->settings->padding), err))
        return error_misused(err);
    if (!diff_outputs(&diff->outputs, samples, &diff->loaded.inputs, err)) return false;
    double error = report_outputs(diff);
    if (!compare_layers(diff, err)) return false;
    json_object_set(diff->job->record, "diff", diff->report);
    if (!isfinite(error))
        return error_set(err, "an output holds NaN or infinity, or has another shape than the float model's");
    return error <= diff->settings->max_error ||
           error_set(err, "the error, %.3g, is over --max-error %g", error, diff->settings->max_error);
}

bool job_diff(Job *job, const DiffSettings *settings, Error *err) {
    Diff diff = {.job = job, .settings = settings, .against = settings->against};
    if (!diff.against) diff.against = record_text(job->record, "source");
    if (!diff.against) diff.against = record_text(job->record, "model");
    SampleOptions samples = job_sample_options(job, &settings->run);
    if (!diff.against || !samples.path) {
        error_set(err, "there %s to compare on", diff.against ? "are no samples" : "is no float model");
        error_hint(err, diff.against ? "--data PATH" : "--against MODEL");
        return error_misused(err);
    }
    diff.report = json_object();
    bool done = compare(&diff, &samples, err);
    json_decref(diff.report);
    network_close(diff.outputs.network);
    onnx_close(diff.quantized);
    onnx_close(diff.source);
    loaded_plan_close(&diff.loaded);
    return done;
}
