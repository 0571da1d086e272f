// Names and writes the files that come of splitting or cutting a model, and records them in its manifest.
#include "cli/split_job.h"

#include "base/words.h"
#include "cli/model.h"
#include "lower/lower.h"
#include "quant/network/operators.h"
#include "split/split.h"

#include <string.h>

enum { NODES_NAMED = 8 };

// Where the files of one result go: each is `stem` and a suffix.
typedef struct Destination {
    Job *job;
    const char *stem;
} Destination;

static Destination beside(Job *job, const Output *output, const char *suffix) {
    size_t length = strlen(output->path) - (path_ends_with(output->path, ".onnx") ? strlen(".onnx") : 0);
    return (Destination){job, arena_printf(job->arena, "%.*s%s", (int)length, output->path, suffix)};
}

static Output *open_at(void *context, const char *suffix, Error *err) {
    const Destination *to = context;
    return job_output_at(to->job, arena_printf(to->job->arena, "%s%s", to->stem, suffix), err);
}

static SampleSink sink_at(Destination *to) { return (SampleSink){open_at, to, path_folder(to->job->arena, to->stem)}; }

static SampleOptions given_samples(Job *job, const SplitSettings *settings) {
    job_keep_batch(job, settings->batch);
    return job_samples(job, settings->data, settings->image, settings->batch);
}

// A farm takes a model that is quantized already straight to plan-build.
static void record_if_quantized(json_t *record, const OnnxModel *model) {
    json_object_del(record, "quantized");
    for (size_t i = 0; i < model->graph->n_node; i++)
        if (operator_traits(model->graph->node[i]) & TRAIT_QUANTIZED)
            json_object_set_new(record, "quantized", json_true());
}

// What earlier tools said of the whole model does not hold of a piece. `inputs` are the piece's own, or NULL.
static void record_piece(json_t *record, const Output *model, bool takes_same_inputs, const Output *inputs) {
    static const char *const results[] = {"source", "calib", "samples", "quant", "plan", "build", "bench", "diff"};
    for (int i = 0; i < COUNT_OF(results); i++) json_object_del(record, results[i]);
    record_set_text(record, "model", model->path);
    if (takes_same_inputs) return;
    record_set_text(record, "data", inputs ? inputs->path : NULL);
    json_object_del(record, "image");
    json_object_del(record, "batch");
    json_object_del(record, "shapes");
}

static const char *summary(Job *job, const OnnxModel *model) {
    int64_t nodes = (int64_t)model->graph->n_node;
    return arena_printf(job->arena, "%lld node%s, %s of weights", (long long)nodes, plural(nodes),
                        bytes_text(job->arena, onnx_weight_bytes(model)));
}

static bool split_weights(Job *job, const OnnxModel *model, Output *output, Error *err) {
    if (onnx_is_split(model) && !job_output_option(job)) {
        output_discard(output);
        job_say(job, "%s, which are external already", summary(job, model));
        return true;
    }
    if (!onnx_write(model, output, true, err)) return false;
    record_set_text(job->record, "model", output->path);
    job_say(job, "%s, in %s", summary(job, model), output->path);
    return true;
}

static bool check_all_read(Job *job, const OnnxModel *cut, OnnxNames from, Error *err) {
    Map read = read_names(job->arena, cut->graph);
    LIST_EACH (name, from)
        if (!map_get(&read, *name)) return error_set(err, "--from: no output of the cut depends on \"%s\"", *name);
    return true;
}

static bool cut_out(Job *job, const SplitSettings *settings, const OnnxModel *model, Output *output, Error *err) {
    OnnxNames from = {0}, to = {0};
    if (!tensor_names_parse(job->arena, model, settings->from, &from, err) ||
        !tensor_names_parse(job->arena, model, settings->to, &to, err))
        return error_misused(err);
    if (!to.count) to = value_names(job->arena, model->graph->output, model->graph->n_output);
    OnnxModel *cut = cut_between(model, from, to, err);
    if (!cut) return false;
    SampleOptions source = given_samples(job, settings);
    Destination data = beside(job, output, ".inputs");
    bool same = !from.count && input_names(job->arena, cut).count == input_names(job->arena, model).count;
    bool done = check_all_read(job, cut, from, err) && onnx_write(cut, output, true, err);
    Output *inputs = NULL;
    if (done && source.path && !same) done = (inputs = feed_cut(model, cut, &source, sink_at(&data), err));
    record_piece(job->record, output, same, inputs);
    if (done) job_say(job, "%s, in %s", summary(job, cut), output->path);
    onnx_close(cut);
    return done;
}

static void record_part(Job *job, int number, int count, const Output *output, const Output *inputs) {
    json_t *record = job_add_record(job);
    record_piece(record, output, number == 1, inputs);
    record_set_text(record, "name", arena_printf(job->arena, "%s.part%d", job->name, number));
    json_object_set_new(record, "part",
                        json_pack("{s:i,s:i,s:o}", "number", number, "count", count, "of", json_text(job->name)));
}

// Each part's outputs on its own inputs are the next part's inputs.
static bool write_parts(Job *job, const SplitSettings *settings, const OnnxModel *model, Graph *types, Borders borders,
                        const Output *whole, Error *err) {
    SampleOptions source = given_samples(job, settings);
    Output *inputs = NULL;
    int count = borders.count - 1;
    bool done = true;
    for (int number = 1; done && number <= count; number++) {
        Destination own = beside(job, whole, arena_printf(job->arena, ".part%d", number));
        Destination next = beside(job, whole, arena_printf(job->arena, ".part%d.inputs", number + 1));
        Output *output = open_at(&own, ".onnx", err);
        OnnxModel *part =
            output ? cut_model(model, types, borders.items[number - 1], borders.items[number], err) : NULL;
        done = part && onnx_write(part, output, true, err);
        if (done) {
            record_part(job, number, count, output, inputs);
            job_say(job, "part %d of %d: %s, in %s", number, count, summary(job, part), output->path);
        }
        if (done && source.path && number < count) {
            done = (inputs = feed(part, &source, sink_at(&next), err));
            if (done) source = (SampleOptions){.path = inputs->temporary, .name = inputs->path};
        }
        if (!done) error_context(err, "part %d", number);
        onnx_close(part);
    }
    return done;
}

static bool cut_into_parts(Job *job, const SplitSettings *settings, const OnnxModel *model, Output *whole, Error *err) {
    Graph *types = lower_model(model, NULL, err);
    if (!types) return false;
    OnnxModel *copy = onnx_copy(model);
    Borders borders = {0};
    bool done = partition(job->arena, copy, types, (int)settings->parts, settings->max_bytes, &borders, err);
    if (done && borders.count - 1 > MAX_PARTS)
        done = error_set(err, "--max-bytes gives %d parts, and the limit is %d", borders.count - 1, MAX_PARTS);
    done = done && write_parts(job, settings, copy, types, borders, whole, err);
    output_discard(whole);
    onnx_close(copy);
    graph_free(types);
    return done;
}

static void record_culprit(Job *job, const Culprit *culprit, const Output *output, const Output *log) {
    const OnnxGraph *graph = culprit->model->graph;
    json_t *nodes = json_array();
    job_say(job, "the command still fails on %s, in %s, found in %d runs", summary(job, culprit->model), output->path,
            culprit->runs);
    for (size_t i = 0; i < graph->n_node; i++) {
        json_array_append_new(nodes, json_text(onnx_node_name(graph->node[i])));
        if (i < NODES_NAMED) job_say(job, "  %s \"%s\"", graph->node[i]->op_type, onnx_node_name(graph->node[i]));
    }
    record_piece(job->record, output, false, culprit->inputs);
    json_object_set_new(job->record, "bisect",
                        json_pack("{s:i,s:o,s:o}", "runs", culprit->runs, "nodes", nodes, "log", json_text(log->path)));
}

static bool find_culprit(Job *job, const SplitSettings *settings, const OnnxModel *model, Output *output, Error *err) {
    Destination data = beside(job, output, ".inputs"), own = beside(job, output, "");
    BisectOptions options = {settings->bisect, given_samples(job, settings), sink_at(&data), job->progress};
    Culprit culprit = {0};
    Output *log = open_at(&own, ".log", err);
    bool done = log && bisect_command(job->arena, model, &options, &culprit, err) &&
                onnx_write(culprit.model, output, false, err) &&
                output_write(log, culprit.log, strlen(culprit.log), err);
    if (done) record_culprit(job, &culprit, output, log);
    onnx_close(culprit.model);
    return done;
}

static bool split_as_asked(Job *job, const SplitSettings *settings, const OnnxModel *model, Output *output,
                           Error *err) {
    if (settings->bisect) return find_culprit(job, settings, model, output, err);
    if (settings->parts || settings->max_bytes) return cut_into_parts(job, settings, model, output, err);
    if (settings->from.count || settings->to.count) return cut_out(job, settings, model, output, err);
    return split_weights(job, model, output, err);
}

bool split_job(Job *job, const SplitSettings *settings, Error *err) {
    given_samples(job, settings); // first, as the output's name depends on the samples
    OnnxModel *model = job_open_model(job, job->input, err);
    Output *output = model ? job_output(job, ".onnx", err) : NULL;
    if (output) record_if_quantized(job->record, model);
    bool done = output && split_as_asked(job, settings, model, output, err);
    onnx_close(model);
    return done;
}
