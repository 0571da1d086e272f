// Runs samples through a model and saves its outputs as the samples of the next.
#include "split/split.h"

#include "base/member.h"
#include "builder/build.h"
#include "data/npz.h"
#include "lower/lower.h"
#include "program/inputs.h"

#include <inttypes.h>

typedef struct Feeder {
    Graph *graph;
    Context *context;
    SampleSink sink;
    Mapping first; // held until it is known whether there is a second
    int64_t count;
    Output *output;
    struct archive *tar;
    Error *err;
} Feeder;

// The .npz is written to a file that never gets a name, and mapped from there.
static bool encode(const Feeder *feeder, const Tensor *tensors, Mapping *npz) {
    Arena arena = {0};
    Error *err = feeder->err;
    const Names *names = &feeder->graph->output_names;
    Output *scratch = output_open(&arena, arena_printf(&arena, "%s/.sample.npz", feeder->sink.folder), err);
    NpzWriter *writer = scratch ? npz_begin(&arena, scratch, err) : NULL;
    bool encoded = writer != NULL;
    for (int i = 0; encoded && i < names->count; i++) encoded = npz_add(writer, names->items[i], &tensors[i], err);
    encoded =
        npz_end(writer, encoded ? err : NULL) && output_flush(scratch, err) && file_map(scratch->temporary, npz, err);
    output_discard(scratch);
    arena_free(&arena);
    return encoded;
}

static bool tar_failed(const Feeder *feeder) {
    return output_flush(feeder->output, feeder->err) &&
           error_set(feeder->err, "%s: %s", feeder->output->path, archive_error_string(feeder->tar));
}

static bool add_member(const Feeder *feeder, int64_t number, Mapping npz) {
    char name[32];
    (void)snprintf(name, sizeof name, "%08" PRId64 ".npz", number);
    return member_write(feeder->tar, name, npz.data, npz.bytes) || tar_failed(feeder);
}

static bool begin_tar(Feeder *feeder) {
    feeder->output = feeder->sink.open(feeder->sink.context, ".tar", feeder->err);
    if (!feeder->output) return false;
    feeder->tar = archive_write_new();
    archive_write_set_format_pax_restricted(feeder->tar);
    if (archive_write_open_FILE(feeder->tar, feeder->output->stream) != ARCHIVE_OK) return tar_failed(feeder);
    return add_member(feeder, 0, feeder->first);
}

static bool feed_one(Feeder *feeder, const Tensor *inputs, Tensor *outputs) {
    if (!context_pin_draws(feeder->context, inputs, feeder->graph->top->parameters.count, feeder->err) ||
        !context_run(feeder->context, inputs, outputs, feeder->err))
        return false;
    int64_t number = feeder->count++;
    if (number == 0) return encode(feeder, outputs, &feeder->first);
    Mapping npz = {0};
    bool fed = (feeder->tar || begin_tar(feeder)) && encode(feeder, outputs, &npz) && add_member(feeder, number, npz);
    file_unmap(&npz);
    return fed;
}

static bool feed_all(Feeder *feeder, Arena *arena, const InputSpecs *inputs, const SampleOptions *source) {
    Tensor *outputs = NEW_ARRAY(arena, Tensor, feeder->graph->output_names.count);
    if (!source->path) {
        const Tensor *noise = samples_random(arena, inputs, NULL, 0, feeder->err);
        return noise && feed_one(feeder, noise, outputs);
    }
    Samples *samples = samples_open(source, inputs, feeder->err);
    const Sample *sample = NULL;
    bool fed = samples != NULL;
    while (fed && (fed = samples_next(samples, &sample, feeder->err)) && sample)
        fed = feed_one(feeder, sample->tensors, outputs) || error_context(feeder->err, "%s", sample->label);
    samples_close(samples);
    return fed;
}

static bool finish(Feeder *feeder) {
    if (feeder->tar) return archive_write_close(feeder->tar) == ARCHIVE_OK || tar_failed(feeder);
    feeder->output = feeder->sink.open(feeder->sink.context, ".npz", feeder->err);
    return feeder->output && output_write(feeder->output, feeder->first.data, feeder->first.bytes, feeder->err);
}

Output *feed(const OnnxModel *model, const SampleOptions *source, SampleSink sink, Error *err) {
    Feeder feeder = {.graph = lower_model(model, NULL, err), .sink = sink, .err = err};
    if (!feeder.graph) return NULL;
    Arena *arena = &feeder.graph->arena;
    Engine *engine = build_engine(feeder.graph, DEVICE_ANY, &(BuildOptions){.compile.allow_fallback = true}, err);
    feeder.context = engine ? context_open(engine, err) : NULL;
    InputSpecs inputs = {0};
    if (feeder.context) inputs = program_input_specs(arena, engine_program(engine));
    bool fed = feeder.context && feed_all(&feeder, arena, &inputs, source) && finish(&feeder) &&
               output_flush(feeder.output, err);
    archive_write_free(feeder.tar);
    file_unmap(&feeder.first);
    context_close(feeder.context);
    engine_close(engine);
    graph_free(feeder.graph);
    return fed ? feeder.output : NULL;
}

Output *feed_cut(const OnnxModel *model, const OnnxModel *cut, const SampleOptions *source, SampleSink sink,
                 Error *err) {
    Arena arena = {0};
    OnnxModel *head = cut_model(model, NULL, input_names(&arena, model), input_names(&arena, cut), err);
    Output *output = head ? feed(head, source, sink, err) : NULL;
    onnx_close(head);
    arena_free(&arena);
    return output;
}
