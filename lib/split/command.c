// Puts each candidate of a bisection, with its inputs, to a shell command.
#include "split/split.h"

#include "base/process.h"

#include <signal.h>
#include <string.h>

enum { CANNOT_EXECUTE = 126, NOT_FOUND = 127 };

typedef struct Bisection {
    Arena *arena;
    const OnnxModel *model;
    const BisectOptions *options;
    const char *folder;   // temporary; each run has a folder within it
    SampleOptions source; // the whole model's inputs
    int status;           // the command's, on the whole model
    Culprit *culprit;
} Bisection;

// The files of one run.
typedef struct CommandFiles {
    Arena *arena;
    const char *folder, *model, *data, *manifest, *log;
    Output *inputs;
} CommandFiles;

// Paths reach the shell as its arguments, never as part of its text. Quotes that the user put round {} are dropped.
static const char *script(Arena *arena, const char *command) {
    static const char *const marks[][2] = {{"'{data}'", "\"$2\""}, {"\"{data}\"", "\"$2\""}, {"{data}", "\"$2\""},
                                           {"'{}'", "\"$1\""},     {"\"{}\"", "\"$1\""},     {"{}", "\"$1\""}};
    if (!strpbrk(command, "{|;&<>$\n")) return arena_printf(arena, "%s \"$1\"", command);
    Text text = {.arena = arena};
    while (*command) {
        int mark = 0;
        while (mark < COUNT_OF(marks) && strncmp(command, marks[mark][0], strlen(marks[mark][0])) != 0) mark++;
        bool found = mark < COUNT_OF(marks);
        text_printf(&text, "%.*s", found ? (int)strlen(marks[mark][1]) : 1, found ? marks[mark][1] : command);
        command += found ? strlen(marks[mark][0]) : 1;
    }
    return text.chars;
}

static bool execute(const char *command, const CommandFiles *run, int *status, Error *err) {
    const char *words[] = {"bash",   "-o",       "pipefail", "-c", script(run->arena, command),
                           "bisect", run->model, run->data,  NULL};
    if (!process_run(&(Process){words, .input = run->manifest, .output = run->log}, status, err)) return false;
    return *status != PROCESS_KILLED + SIGINT || error_set(err, "the command was interrupted");
}

static Output *open_data(void *context, const char *suffix, Error *err) {
    CommandFiles *run = context;
    run->data = arena_printf(run->arena, "%s/inputs%s", run->folder, suffix);
    return run->inputs = output_open(run->arena, run->data, err);
}

static bool write_manifest(const CommandFiles *run, Error *err) {
    json_t *record = json_pack("{s:s}", "name", "candidate");
    record_set_text(record, "model", run->model);
    record_set_text(record, "data", run->data);
    Output *output = output_open(run->arena, run->manifest, err);
    bool written = output && json_lines_write(output->stream, record, err) && output_commit(output, err);
    output_discard(output);
    json_decref(record);
    return written;
}

static bool write_candidate(const CommandFiles *run, const OnnxModel *candidate, Error *err) {
    Output *output = output_open(run->arena, run->model, err);
    bool written = output && onnx_write(candidate, output, false, err) && output_commit(output, err);
    output_discard(output);
    return written && write_manifest(run, err);
}

static CommandFiles name_files(const Bisection *bisection, const char *name) {
    Arena *arena = bisection->arena;
    const char *folder = arena_printf(arena, "%s/%s", bisection->folder, name);
    return (CommandFiles){.arena = arena,
                          .folder = folder,
                          .model = arena_printf(arena, "%s/candidate.onnx", folder),
                          .manifest = arena_printf(arena, "%s/manifest.jsonl", folder),
                          .log = arena_printf(arena, "%s/log", folder)};
}

static bool make_inputs(const Bisection *bisection, const OnnxModel *candidate, CommandFiles *run, Error *err) {
    bool made =
        feed_cut(bisection->model, candidate, &bisection->source, (SampleSink){open_data, run, run->folder}, err) &&
        output_commit(run->inputs, err);
    output_discard(run->inputs);
    return made;
}

static bool read_log(const Bisection *bisection, const CommandFiles *run, Error *err) {
    enum { KEPT_BYTES = 64 << 10 };
    Mapping log;
    if (!file_map(run->log, &log, err)) return false;
    size_t kept = MIN(log.bytes, (size_t)KEPT_BYTES);
    bisection->culprit->log =
        arena_printf(bisection->arena, "%.*s", (int)kept, (const char *)log.data + log.bytes - kept);
    file_unmap(&log);
    return true;
}

static bool run_command(const Bisection *bisection, const OnnxModel *candidate, const CommandFiles *run, int *status,
                        Error *err) {
    bisection->culprit->runs++;
    progress_advance(bisection->options->progress, 1);
    return write_candidate(run, candidate, err) && execute(bisection->options->command, run, status, err);
}

// A candidate whose inputs cannot be computed is passed over, and so is one that fails in another way than the model.
static bool run_trial(void *context, const OnnxModel *candidate, bool *fails, Error *err) {
    const Bisection *bisection = context;
    CommandFiles run = name_files(bisection, "trial");
    int status = 0;
    bool ran = !make_inputs(bisection, candidate, &run, err) || run_command(bisection, candidate, &run, &status, err);
    *fails = status == bisection->status;
    if (ran && *fails) ran = read_log(bisection, &run, err);
    folder_remove(run.folder);
    return ran;
}

// Also saves the samples, which may come from a pipe, for the trials to start from.
static bool run_whole(Bisection *bisection, Error *err) {
    CommandFiles run = name_files(bisection, "whole");
    if (!make_inputs(bisection, bisection->model, &run, err) ||
        !run_command(bisection, bisection->model, &run, &bisection->status, err) || !read_log(bisection, &run, err))
        return false;
    bisection->source = (SampleOptions){.path = run.data};
    if (bisection->status == CANNOT_EXECUTE || bisection->status == NOT_FOUND)
        return error_set(err, "--bisect: the command cannot be run: %.*s", (int)strcspn(bisection->culprit->log, "\n"),
                         bisection->culprit->log);
    if (bisection->status) return true;
    error_set(err, "--bisect: the command succeeds on the whole model, so there is nothing to find");
    return error_hint(err, "give a command whose exit status is not 0 when the fault shows");
}

bool bisect_command(Arena *arena, const OnnxModel *model, const BisectOptions *options, Culprit *culprit, Error *err) {
    const char *folder = folder_make_temporary(arena, options->inputs.folder, err);
    if (!folder) return false;
    Bisection bisection = {arena, model, options, folder, options->source, 0, culprit};
    progress_begin(options->progress, "runs", 0);
    if (run_whole(&bisection, err)) culprit->model = bisect(model, (FailureTest){run_trial, &bisection}, err);
    progress_end(options->progress);
    if (culprit->model) culprit->inputs = feed_cut(model, culprit->model, &bisection.source, options->inputs, err);
    folder_remove(folder);
    return culprit->inputs != NULL;
}
