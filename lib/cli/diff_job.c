// Finds the models that a plan came from, compares them, and reports the differences.
#include "cli/diff_job.h"

#include "base/words.h"
#include "cli/model.h"
#include "cli/ports.h"
#include "quant/budget/diff.h"
#include "quant/network/padding.h"
#include "quant/network/stepper.h"

#include <math.h>
#include <unistd.h>

typedef struct Diff {
    Job *job;
    const DiffSettings *settings;
    const char *against;
    LoadedPlan loaded;
    OnnxModel *source, *quantized;
    Network *network;
    Stepper *stepper;
    Criteria criteria;
    int device; // of the float model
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

static void report_output(Diff *diff, int place, json_t *entries) {
    const Verdict *verdict = diff->outputs.verdict;
    const JudgedOutput *output = &verdict->judge->outputs.items[place];
    const Finding *finding = &verdict->findings[place];
    Estimate error = verdict_error(verdict, place);
    json_t *entry = json_pack("{so so so}", "name", json_text(output->name), "error", json_figure(error.value),
                              "largest", json_figure(finding->difference.largest));
    Text detail = {.arena = diff->job->arena};
    if (finding->changed.samples) {
        double changed = ratio_value(&finding->changed);
        json_object_set_new(entry, "changed", json_figure(changed));
        text_printf(&detail,
                    output->discreteness.list_axis >= 0 ? "as a set, with no partner for %.3g%% of its rows"
                                                        : "with %.3g%% of it changed",
                    100 * changed);
    } else {
        text_printf(&detail, "largest difference %.3g", finding->difference.largest);
    }
    job_say(diff->job, "output \"%s\"%s: error %s, %s, over %lld inference%s on %s", output->name,
            output->real_at >= 0 ? ", padding apart" : "", estimate_text(diff->job->arena, error), detail.chars,
            (long long)verdict->inferences, plural(verdict->inferences), diff->loaded.device);
    json_array_append_new(entries, entry);
}

static void report_outputs(Diff *diff, const Ruling *ruling) {
    const Verdict *verdict = diff->outputs.verdict;
    json_t *entries = json_array();
    for (int i = 0; i < verdict->judge->outputs.count; i++)
        if (verdict->judge->outputs.items[i].is_judged) report_output(diff, i, entries);
    const char *padding = verdict_padding_text(verdict);
    if (padding) job_say(diff->job, "%s", padding);
    json_object_set_new(diff->report, "error", json_figure(ruling->error.value));
    json_object_set_new(diff->report, "uncertainty", json_figure(ruling->error.uncertainty));
    json_object_set_new(diff->report, "outputs", entries);
    if (diff->criteria.metric)
        report_loss(diff->job, diff->report, diff->criteria.metric, ruling->loss, diff->criteria.max_loss,
                    verdict->inferences);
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
    if (job_ports_changed(diff->job)) {
        job_say(diff->job, "layers are not compared, as the plan's inputs or outputs differ from the model's");
        return true;
    }
    if (!path) {
        job_say(diff->job, "layers are not compared: give --model, the Q/DQ model that the plan was built from");
        return true;
    }
    diff->quantized = job_open_model(diff->job, path, err);
    if (!diff->quantized) return false;
    diff->network = network_open(diff->source, err);
    if (!diff->network) return error_context(err, "%s", diff->against);
    if (diff->criteria.keeps_padding) padding_keep(diff->network);
    LayerDiffs layers = {0};
    if (!diff_layers(diff->network, diff->quantized, diff->outputs.kept, diff->device, &layers, err))
        return error_context(err, "%s", path);
    report_layers(diff, &layers);
    return true;
}

// A command is never taken from a manifest, which may be a stranger's.
static bool read_criteria(Diff *diff, Error *err) {
    Job *job = diff->job;
    Criteria *criteria = &diff->criteria;
    *criteria = diff->settings->criteria;
    criteria->outputs = job_setting(job, "judged", criteria->outputs);
    const char *metric = record_text(json_object_get(job->record, "quant"), "metric");
    if (!criteria->metric && metric_named(metric) != METRIC_COMMAND) criteria->metric = metric;
    if (!criteria_check(criteria, err)) return error_misused(err);
    if (criteria->max_loss < 0) criteria->max_loss = INFINITY;
    return padding_parse(job_setting(job, "padding", diff->settings->padding), &criteria->keeps_padding, err) ||
           error_misused(err);
}

// The plan's own states, or else those that the record names.
static bool open_states(Diff *diff, Error *err) {
    Job *job = diff->job;
    StatePairs *pairs = NEW(job->arena, StatePairs);
    LIST_EACH (state, diff->loaded.program->states)
        LIST_PUSH(job->arena, *pairs, (StatePair){state->before.name, state->after.name});
    if (!pairs->count && !job_state_pairs(job, diff->source, pairs, err)) return false;
    if (!pairs->count) return true;
    diff->stepper = stepper_open(diff->source, pairs, true, &diff->device, err);
    if (!diff->stepper) return error_context(err, "%s", diff->against);
    if (!diff->criteria.outputs) diff->criteria.outputs = stepper_other_outputs(diff->stepper);
    return true;
}

static bool compare(Diff *diff, const SampleOptions *samples, Error *err) {
    Job *job = diff->job;
    if (!read_criteria(diff, err) || !loaded_plan_open(job, &diff->settings->run, &diff->loaded, err)) return false;
    diff->source = job_open_model(job, diff->against, err);
    if (!diff->source) return false;
    diff->device = engine_device(diff->loaded.engine);
    if (!open_states(diff, err)) return false;
    Graph *g = job_lower_as_plan(job, diff->source, err);
    diff->outputs = (OutputDiff){judge_open(g, &diff->criteria, &diff->device, err), diff->loaded.engine,
                                 .most_kept = (int)diff->settings->layer_samples, .stepper = diff->stepper};
    if (!diff->outputs.judge) return error_context(err, "%s", diff->against);
    if (!diff_outputs(job->arena, &diff->outputs, samples, &diff->loaded.inputs, err)) return false;
    Ruling ruling = verdict_ruling(diff->outputs.verdict);
    if (!verdict_rule_on_loss(diff->outputs.verdict, &ruling, err)) return false;
    report_outputs(diff, &ruling);
    runner_close(&diff->outputs.judge->runner);
    if (!compare_layers(diff, err)) return false;
    json_object_set(job->record, "diff", diff->report);
    double error = ruling.error.value;
    if (!isfinite(error))
        return error_set(err, "an output holds NaN or infinity, or has another shape than the float model's");
    if (isnan(ruling.loss) && isfinite(diff->criteria.max_loss)) return refuse_empty_loss(diff->criteria.metric, err);
    if (ruling.loss > diff->criteria.max_loss)
        return error_set(err, "the loss, %.3g, is over --max-loss %g", ruling.loss, diff->criteria.max_loss);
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
    verdict_close(diff.outputs.verdict);
    judge_close(diff.outputs.judge);
    stepper_close(diff.stepper);
    network_close(diff.network);
    onnx_close(diff.quantized);
    onnx_close(diff.source);
    loaded_plan_close(&diff.loaded);
    return done;
}
