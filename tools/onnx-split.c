// onnx-split: checks a model and splits its weights from its graph, or cuts it into parts.
#include "base/words.h"
#include "data/image.h"
#include "lower/lower.h"
#include "onnx/job.h"
#include "quant/operators.h"
#include "split/split.h"

#include <string.h>

enum { MAX_PARTS = 256, NODES_NAMED = 8 };

static struct {
    Strings from, to;
    int64_t parts, max_bytes;
    const char *bisect, *data, *image;
} settings;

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

static SampleOptions given_samples(Job *job) {
    return (SampleOptions){.path = job_setting(job, "data", settings.data),
                           .image = job_setting(job, "image", settings.image),
                           .parse_tensor = onnx_parse_tensor};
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

// Only what leads up to the cut's tensors need be a model that Quench can lower.
static OnnxModel *cut_between(Job *job, const OnnxModel *model, OnnxNames from, OnnxNames to, Error *err) {
    OnnxNames edges = {0};
    LIST_EACH (name, from) LIST_PUSH(job->arena, edges, *name);
    LIST_EACH (name, to) LIST_PUSH(job->arena, edges, *name);
    OnnxModel *head = NULL;
    Graph *types = lower_head(model, edges, &head, err);
    if (!types && from.count) types = lower_head(model, from, &head, err);
    OnnxModel *cut = cut_model(model, types, from, to, err);
    if (types) graph_free(types);
    onnx_close(head);
    return cut;
}

static bool check_all_read(Job *job, const OnnxModel *cut, OnnxNames from, Error *err) {
    Map read = read_names(job->arena, cut->graph);
    LIST_EACH (name, from)
        if (!map_get(&read, *name)) return error_set(err, "--from: no output of the cut depends on \"%s\"", *name);
    return true;
}

static bool cut_out(Job *job, const OnnxModel *model, Output *output, Error *err) {
    OnnxNames from = {0}, to = {0};
    if (!tensor_names_parse(job->arena, model, settings.from, &from, err) ||
        !tensor_names_parse(job->arena, model, settings.to, &to, err))
        return error_misused(err);
    if (!to.count) to = value_names(job->arena, model->graph->output, model->graph->n_output);
    OnnxModel *cut = cut_between(job, model, from, to, err);
    if (!cut) return false;
    SampleOptions source = given_samples(job);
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
static bool write_parts(Job *job, const OnnxModel *model, Graph *types, Borders borders, const Output *whole,
                        Error *err) {
    SampleOptions source = given_samples(job);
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

static bool cut_into_parts(Job *job, const OnnxModel *model, Output *whole, Error *err) {
    Graph *types = lower_model(model, NULL, err);
    if (!types) return false;
    OnnxModel *copy = onnx_copy(model);
    Borders borders = {0};
    bool done = partition(job->arena, copy, types, (int)settings.parts, settings.max_bytes, &borders, err);
    if (done && borders.count - 1 > MAX_PARTS)
        done = error_set(err, "--max-bytes gives %d parts, and the limit is %d", borders.count - 1, MAX_PARTS);
    done = done && write_parts(job, copy, types, borders, whole, err);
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

static bool find_culprit(Job *job, const OnnxModel *model, Output *output, Error *err) {
    Destination data = beside(job, output, ".inputs"), own = beside(job, output, "");
    BisectOptions options = {settings.bisect, given_samples(job), sink_at(&data), job->progress};
    Culprit culprit = {0};
    Output *log = open_at(&own, ".log", err);
    bool done = log && bisect_command(job->arena, model, &options, &culprit, err) &&
                onnx_write(culprit.model, output, false, err) &&
                output_write(log, culprit.log, strlen(culprit.log), err);
    if (done) record_culprit(job, &culprit, output, log);
    onnx_close(culprit.model);
    return done;
}

static bool split(Job *job, Error *err) {
    given_samples(job);
    OnnxModel *model = job_open_model(job, job->input, err);
    Output *output = model ? job_output(job, ".onnx", err) : NULL;
    bool (*way)(Job *, const OnnxModel *, Output *, Error *) = split_weights;
    if (settings.from.count || settings.to.count) way = cut_out;
    if (settings.parts || settings.max_bytes) way = cut_into_parts;
    if (settings.bisect) way = find_culprit;
    if (model) record_if_quantized(job->record, model);
    bool done = output && way(job, model, output, err);
    onnx_close(model);
    return done;
}

static bool check(Error *err) {
    int ways = (settings.from.count || settings.to.count) + !!settings.parts + !!settings.max_bytes + !!settings.bisect;
    if (ways <= 1) return true;
    error_set(err, "give only one of --from and --to, --parts, --max-bytes and --bisect");
    return error_hint(err, "pipe one onnx-split into another");
}

static const Option options[] = {
    LIST_OPTION("from", &settings.from, "T,..", "cut: these tensors become inputs"),
    LIST_OPTION("to", &settings.to, "T,..", "cut: these tensors become the outputs"),
    INTEGER_OPTION("parts", &settings.parts, "N", "cut into a chain of N parts of about one size", .low = 1,
                   .high = MAX_PARTS),
    SIZE_OPTION("max-bytes", &settings.max_bytes, "SIZE", "cut into the fewest parts of at most SIZE, such as 2G",
                .low = 1),
    TEXT_OPTION("bisect", &settings.bisect, "CMD", "shrink the model to a small subgraph on which CMD still fails"),
    PATH_OPTION("data", &settings.data, "PATH", "samples, from which each piece's own inputs are computed"),
    TEXT_OPTION("image", &settings.image, "SPEC", IMAGE_OPTION_HELP),
    {0}};

static const Example examples[] = {
    {"start a pipeline", "onnx-split model.onnx | onnx-calib --data samples/ | onnx-qdq --int8 | plan-build"},
    {"keep what lies between two tensors",
     "onnx-split model.onnx --from /stem/Relu_output_0 --to features -o body.onnx"},
    {"cut into four parts, each with its own inputs", "onnx-split model.onnx --parts 4 --data samples/ | plan-build"},
    {"find the node that makes a command fail", "onnx-split model.onnx --bisect './check.py {} {data}'"},
    {0}};

int main(int argc, char **argv) {
    return tool_main(
        &(Tool){
            .name = "onnx-split",
            .summary = "check a model and split its weights from its graph, or cut it into parts",
            .description =
                "With no option, checks each model and writes its graph and its weights to separate files, so that "
                "later tools map the weights and never load them. A model that is split already passes on as it "
                "is.\n\n"
                "--parts and --max-bytes cut where the least data crosses, and write one manifest a part. Each "
                "part's outputs are the next one's inputs.\n\n"
                "--bisect runs CMD with bash on ever smaller subgraphs. {} stands for the subgraph's file and {data} "
                "for its inputs, and a manifest of both is on standard input. A plain command without {} gets the "
                "file as its last argument.",
            .options = options,
            .examples = examples,
            .input_key = "model",
            .input_aliases = "onnx",
            .writes = true,
            .check = check,
            .step = split},
        argc, argv);
}
