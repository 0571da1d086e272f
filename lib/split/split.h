// Cutting models: between named tensors, into a chain of parts, and down to what makes a command fail.
#pragma once
#include "base/json.h"
#include "base/progress.h"
#include "data/samples.h"
#include "graph/graph.h"
#include "onnx/edit.h"

// cut.c

// The nodes of `model` that compute `outputs` from `inputs` and from such of its own inputs as they need. The tensors
// at its edges are described from `types`, which is `model` lowered or NULL, or else as the file declares them.
// The result shares the model's weights and is closed first.
OnnxModel *cut_model(const OnnxModel *model, Graph *types, OnnxNames inputs, OnnxNames outputs, Error *err);
// The same, finding the types itself. Only what leads up to `inputs` need be a model that can be lowered.
OnnxModel *cut_between(const OnnxModel *model, OnnxNames inputs, OnnxNames outputs, Error *err);
// Reads lists such as "a,b". Each must name a tensor of the model, whose name may itself hold commas.
bool tensor_names_parse(Arena *arena, const OnnxModel *model, Strings lists, OnnxNames *names, Error *err);
OnnxNames value_names(Arena *arena, OnnxValueInfo *const *infos, size_t count);
OnnxNames input_names(Arena *arena, const OnnxModel *model);
Map read_names(Arena *arena, const OnnxGraph *graph); // a set: what its nodes read, and its outputs

// partition.c

// The tensors that cross between parts: part k takes items[k] and gives items[k + 1]. The first list is the model's
// inputs and the last its outputs, and a tensor that a later part needs passes through those between.
typedef LIST(OnnxNames) Borders;

// One of `parts` and `max_bytes` is 0. `types` is the model lowered. Static shapes become constants in the model.
bool partition(Arena *arena, OnnxModel *model, Graph *types, int parts, int64_t max_bytes, Borders *borders,
               Error *err);

// feed.c

// Opens the file that samples go to: `suffix` is ".npz" for one inference, or ".tar" for an archive of several.
typedef struct SampleSink {
    Output *(*open)(void *context, const char *suffix, Error *err);
    void *context;
    const char *folder; // where temporary files may go
} SampleSink;

// Runs the model on each sample, or on random inputs when `source->path` is NULL, and writes its outputs as samples.
// Returns the output, flushed.
Output *feed(const OnnxModel *model, const SampleOptions *source, SampleSink sink, Error *err);
// The same for the inputs of `cut`, which was cut from `model`.
Output *feed_cut(const OnnxModel *model, const OnnxModel *cut, const SampleOptions *source, SampleSink sink,
                 Error *err);

// bisect.c

// Whether the failure shows on a candidate. Returns false when it cannot tell and the search must stop.
typedef struct FailureTest {
    bool (*run)(void *context, const OnnxModel *candidate, bool *fails, Error *err);
    void *context;
} FailureTest;

// Searches a model that fails for a small subgraph that still does, which is returned as by cut_model.
OnnxModel *bisect(const OnnxModel *model, FailureTest trial, Error *err);

// command.c

typedef struct BisectOptions {
    const char *command; // for bash: {} stands for a candidate's path and {data} for its inputs'
    SampleOptions source;
    SampleSink inputs; // takes the culprit's
    Progress *progress;
} BisectOptions;

// Starts as {0}.
typedef struct Culprit {
    OnnxModel *model; // the caller closes it, after a failure too
    Output *inputs;
    const char *log; // the end of what the command printed on it
    int runs;
} Culprit;

bool bisect_command(Arena *arena, const OnnxModel *model, const BisectOptions *options, Culprit *culprit, Error *err);
