// Runs a tool's step on each file or manifest record, and turns what happens into records and an exit status.
#include "base/cores.h"
#include "cli/help.h"
#include "cli/outputs.h"
#include "cli/terminal.h"
#include "data/walk.h"

#include <fcntl.h>
#include <omp.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { STATUS_DONE, STATUS_FAILED, STATUS_MISUSED };
enum { MAX_BAD_LINES = 5 }; // after so many in a row, the stream is taken to be no manifest

// The options that ask about the tool itself.
typedef struct Questions {
    bool help, version, man_page, completion;
} Questions;

static const Option *all_options(Arena *arena, Invocation *invocation, Questions *questions) {
    const Tool *tool = invocation->tool;
    Options options = {0};
    for (const Option *option = tool->options; option && option->name; option++) LIST_PUSH(arena, options, *option);
    if (tool->input_aliases)
        LIST_PUSH(arena, options,
                  (Option)LIST_OPTION(tool->input_key, &invocation->files, "FILE", "the same as a file argument",
                                      .aliases = tool->input_aliases));
    const Option passed_on[] = {
        PATH_OPTION("operators", &invocation->operators, "FILE",
                    "ONNX functions that define operators which are not built in"),
        PATH_OPTION("plugins", &invocation->plugins, "FILE", "CUDA source with your own kernels for defined operators"),
        TEXT_OPTION("state", &invocation->state, "IN=OUT,..|auto",
                    "the inputs and outputs that carry a state from run to run"),
    };
    for (int i = 0; i < COUNT_OF(passed_on); i++) LIST_PUSH(arena, options, passed_on[i]);
    const Option writing[] = {
        TEXT_OPTION("output", &invocation->output, "FILE", "the file to write, for one model",
                    .aliases = arena_printf(arena, "o %s", tool->output_aliases ? tool->output_aliases : "")),
        TEXT_OPTION("out-dir", &invocation->out_dir, "FOLDER", "where files go without -o (default: out)"),
    };
    const Option asking[] = {
        FLAG_OPTION("help", &questions->help, "print this help", .aliases = "h"),
        FLAG_OPTION("version", &questions->version, "print the version"),
        FLAG_OPTION("man-page", &questions->man_page, "print the man page's source"),
        FLAG_OPTION("completion", &questions->completion, "print the completion script for bash"),
    };
    for (int i = 0; tool->writes && i < COUNT_OF(writing); i++) LIST_PUSH(arena, options, writing[i]);
    for (int i = 0; i < COUNT_OF(asking); i++) LIST_PUSH(arena, options, asking[i]);
    for (const Option *const *table = tool->foreign; table && *table; table++) options_add_new(arena, &options, *table);
    LIST_PUSH(arena, options, (Option){0});
    return options.items;
}

static bool answer(Arena *arena, const Tool *tool, const Option *options, const Questions *questions) {
    if (questions->help)
        help_print(arena, tool, options);
    else if (questions->version)
        help_print_version(tool);
    else if (questions->man_page)
        help_print_man_page(arena, tool, options);
    else if (questions->completion)
        help_print_completion(arena, tool, options);
    else
        return false;
    return true;
}

static void report(Invocation *invocation, int status, const Error *err) {
    terminal_error(invocation->tool->name, err);
    invocation->status = MAX(invocation->status, status);
}

static void write_record(Invocation *invocation, const json_t *record) {
    Error err;
    if (invocation->tool->prints || invocation->stopped || json_lines_write(stdout, record, &err)) return;
    report(invocation, STATUS_FAILED, &err);
    invocation->stopped = true;
}

static void write_failure(Invocation *invocation, json_t *record, int status, const Error *err) {
    report(invocation, status, err);
    record_set_error(record, invocation->tool->name, err);
    write_record(invocation, record);
}

static bool run_step(Job *job, Error *err) {
    const Tool *tool = job->state->invocation->tool;
    if (!job->input) {
        error_set(err, "%s: the record has no \"%s\"", job->name, tool->input_key);
        return strcmp(tool->input_key, "plan") ? false : error_hint(err, "plan-build before %s", tool->name);
    }
    job_setting(job, "operators", job->state->invocation->operators);
    job_setting(job, "plugins", job->state->invocation->plugins);
    if (job->state->invocation->state) record_set_text(job->record, "state", job->state->invocation->state);
    job_protect_inputs(job);
    bool done = tool->step(job, err) && job_commit(job, err);
    progress_end(job->progress);
    job_discard(job);
    if (!done && strncmp(err->message, job->input, strlen(job->input))) error_context(err, "%s", job->input);
    return done;
}

static void run_job(Invocation *invocation, json_t *record) {
    Arena arena = {0};
    Error err = {0};
    const char *input = record_text(record, invocation->tool->input_key), *name = record_text(record, "name");
    if (!name && input) record_set_text(record, "name", name = path_stem(&arena, input));
    json_object_set_new(record, "manifest_version", json_integer(MANIFEST_VERSION));
    JobState state = {.invocation = invocation, .inputs.by_identity.arena = &arena, .added_records = json_array()};
    Job job = {&arena, json_deep_copy(record), name ? name : "standard input", input, invocation->progress, &state};
    if (run_step(&job, &err)) {
        if (!json_array_size(state.added_records)) json_array_append(state.added_records, job.record);
        for (size_t i = 0; i < json_array_size(state.added_records); i++)
            write_record(invocation, job_note_ancestors(&job, json_array_get(state.added_records, i)));
    } else {
        write_failure(invocation, record, err.misused ? STATUS_MISUSED : STATUS_FAILED, &err);
    }
    json_decref(state.added_records);
    json_decref(job.record);
    arena_free(&arena);
}

// Adds the record to `gathered` if that is not NULL. A failure upstream fails this tool too, as a pipeline's status
// is that of its last tool.
static void take_record(Invocation *invocation, json_t *record, json_t *gathered) {
    const json_t *failure = json_object_get(record, "error");
    if (gathered) {
        json_array_append(gathered, record);
    } else if (failure && !json_is_null(failure)) {
        invocation->status = MAX(invocation->status, STATUS_FAILED);
        write_record(invocation, record);
    } else {
        run_job(invocation, record);
    }
    json_decref(record);
}

static void take_manifests(Invocation *invocation, FILE *stream, const char *label, json_t *gathered) {
    JsonLines lines = {.stream = stream, .limit = MAX_MANIFEST_LINE_BYTES};
    int records = 0, failures = 0;
    Error err;
    for (json_t *record; !invocation->stopped && !ferror(stream); records++) {
        if (manifest_read(&lines, &record, &err)) {
            if (!record) break;
            take_record(invocation, record, gathered);
            failures = 0;
            continue;
        }
        error_context(&err, "%s", label);
        record = json_object();
        write_failure(invocation, record, STATUS_FAILED, &err);
        json_decref(record);
        if (++failures == MAX_BAD_LINES) break;
    }
    json_lines_close(&lines);
    if (records || gathered) return;
    error_set(&err, "%s holds no manifest", label);
    report(invocation, STATUS_FAILED, &err);
}

static void take_file(Invocation *invocation, const char *path, json_t *gathered) {
    Error err;
    if (!strcmp(path, "-")) {
        take_manifests(invocation, stdin, "standard input", gathered);
    } else if (gathered || path_ends_with(path, ".jsonl")) {
        FILE *stream = fopen(path, "re");
        if (stream) take_manifests(invocation, stream, path, gathered);
        if (stream ? !fclose(stream) : error_errno(&err, "%s", path)) return;
        report(invocation, STATUS_FAILED, &err);
    } else {
        take_record(invocation, json_pack("{ss}", invocation->tool->input_key, path), NULL);
    }
}

static void run_gather(Invocation *invocation, json_t *records) {
    Arena arena = {0};
    Error err = {0};
    JobState state = {.invocation = invocation, .inputs.by_identity.arena = &arena};
    Job job = {&arena, json_object(), "report", NULL, invocation->progress, &state};
    job_protect_inputs(&job);
    if (!invocation->tool->gather(&job, records, &err) || !job_commit(&job, &err))
        report(invocation, err.misused ? STATUS_MISUSED : STATUS_FAILED, &err);
    job_discard(&job);
    json_decref(job.record);
    arena_free(&arena);
}

static void run_files(Invocation *invocation) {
    json_t *gathered = invocation->tool->gather ? json_array() : NULL;
    invocation->inputs.by_identity.arena = invocation->written.arena = invocation->arena;
    LIST_EACH (path, invocation->files) note_input(&invocation->inputs, strcmp(*path, "-") ? *path : "/dev/stdin");
    LIST_EACH (path, invocation->files)
        if (!invocation->stopped) take_file(invocation, *path, gathered);
    if (gathered) run_gather(invocation, gathered);
    json_decref(gathered);
}

// Manifests are JSON, which cannot hold a path in another encoding.
static bool check_encoding(int argc, char **argv, Error *err) {
    for (int i = 1; i < argc; i++)
        if (!text_is_utf8(argv[i])) return error_set(err, "%s: arguments must be UTF-8", argv[i]);
    return true;
}

// A pattern after --data gives the option its first file, and makes operands of the others.
static bool check_not_samples(const Strings *operands, Error *err) {
    LIST_EACH (operand, *operands) {
        FileKind kind = kind_by_name(*operand);
        if (kind != FILE_NPY && kind != FILE_NPZ && kind != FILE_IMAGE) continue;
        error_set(err, "%s holds samples, and stands where a model or a plan should", *operand);
        return error_hint(err, "--data with one path: a file, or the folder that holds them all");
    }
    return true;
}

static bool check_usage(Arena *arena, Invocation *invocation, Error *err) {
    const Tool *tool = invocation->tool;
    LIST_EACH (operand, invocation->line.operands) LIST_PUSH(arena, invocation->files, *operand);
    if (!check_not_samples(&invocation->files, err) || (tool->check && !tool->check(err))) return false;
    if (invocation->output && !strcmp(invocation->output, "-")) {
        if (!tool->prints) return error_set(err, "-o cannot be standard output, which carries the manifests");
        invocation->output = NULL;
    }
    if (invocation->output && invocation->files.count > 1 && !tool->gather) {
        error_set(err, "-o names one file, and %d inputs were given", invocation->files.count);
        return error_hint(err, "--out-dir, which gives each model a name of its own");
    }
    if (invocation->files.count) return true;
    LIST_PUSH(arena, invocation->files, "-");
    return !isatty(STDIN_FILENO) || error_set(err, "name a file, or pipe manifests in");
}

// The next file to be opened would take the place of a closed standard stream, and get what is meant for that. Its
// stand-in is opened the wrong way round, so that using it still fails.
static void fill_closed_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int tool_main(const Tool *tool, int argc, char **argv) {
    fill_closed_streams();
    // A closed pipe and a file-size limit become errors with a message.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    omp_set_num_threads(usable_threads());
    Arena arena = {0};
    Error err = {0};
    Progress progress = {.show = terminal_show_progress};
    Invocation invocation = {
        .arena = &arena, .tool = tool, .out_dir = "out", .progress = terminal_is_interactive() ? &progress : NULL};
    Questions questions = {0};
    const Option *options = all_options(&arena, &invocation, &questions);
    bool parsed =
        check_encoding(argc, argv, &err) && options_parse(&arena, options, argc, argv, &invocation.line, &err);
    bool answered = parsed && answer(&arena, tool, options, &questions);
    if (parsed && !answered && check_usage(&arena, &invocation, &err)) {
        run_files(&invocation);
    } else if (!answered) {
        if (!err.hint[0]) error_hint(&err, "%s --help", tool->name);
        report(&invocation, STATUS_MISUSED, &err);
    }
    if (!invocation.stopped && (fflush(stdout) || ferror(stdout))) {
        error_errno(&err, "cannot write to standard output");
        report(&invocation, STATUS_FAILED, &err);
    }
    arena_free(&arena);
    return invocation.status;
}
