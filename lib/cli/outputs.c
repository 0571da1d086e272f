// A job's outputs: their names, and the rule that they appear together.
#include "cli/outputs.h"
#include "cli/terminal.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { MAX_NAME_LETTERS = 80 };

const char *job_setting(Job *job, const char *key, const char *option) {
    if (option) record_set_text(job->record, key, option);
    const char *value = option ? option : record_text(job->record, key);
    if (!value) return NULL;
    job_protect(job, value);
    return arena_printf(job->arena, "%s", value);
}

static Output *open_output(Job *job, const char *path, const char *suffix, Error *err) {
    if (!job_may_write(job, path, suffix, err)) return NULL;
    LIST_EACH (other, job->state->outputs) {
        if (!(*other)->stream || !(*other)->temporary || strcmp((*other)->path, path)) continue;
        error_set(err, "two outputs are both named %s", path);
        return NULL;
    }
    Output *output = output_open(job->arena, path, err);
    if (output) LIST_PUSH(job->arena, job->state->outputs, output);
    return output;
}

// A path from an option is the same for every model, so only the first may have it.
static bool check_unwritten(const Job *job, const char *path, Error *err) {
    if (!map_get(&job->state->invocation->written, path)) return true;
    error_set(err, "%s names one file, and another model has been written to it", path);
    error_hint(err, "one model at a time, or --out-dir in place of -o");
    return error_misused(err);
}

Output *job_output_at(Job *job, const char *path, Error *err) {
    return check_unwritten(job, path, err) ? open_output(job, path, NULL, err) : NULL;
}

static bool reads_samples(const Tool *tool) {
    for (const Option *option = tool->options; option && option->name; option++)
        if (option->kind == OPTION_PATH && !strcmp(option->name, "data")) return true;
    return false;
}

// Runs that could write different contents get different hashes, and the same run gets the same one again.
static uint64_t job_hash(Job *job) {
    static const char *const keys[] = {"name", "data", "image", "shapes", "calib", "batch", "padding"};
    const Invocation *invocation = job->state->invocation;
    char resolved[PATH_MAX];
    Text text = {.arena = job->arena};
    text_printf(&text, "%s\n%s\n", invocation->tool->name,
                job->input && realpath(job->input, resolved) ? resolved : "");
    LIST_EACH (given, invocation->line.given) {
        bool is_path = given->option->kind == OPTION_PATH || given->option->kind == OPTION_PATHS;
        text_printf(&text, "%s=%s %s\n", given->option->name, given->value ? given->value : "",
                    is_path ? job_input_stamp(job, given->value) : "");
    }
    for (int i = 0; i < COUNT_OF(keys); i++) {
        char *value = json_dumps(json_object_get(job->record, keys[i]), JSON_ENCODE_ANY | JSON_SORT_KEYS);
        text_printf(&text, "%s\n", value ? value : "");
        free(value);
    }
    text_printf(&text, "%s\n", job_input_stamp(job, record_text(job->record, "calib")));
    if (record_text(job->record, "state")) text_printf(&text, "%s\n", record_text(job->record, "state"));
    static const char *const files[] = {"operators", "plugins"};
    for (int i = 0; i < COUNT_OF(files); i++)
        if (record_text(job->record, files[i]))
            text_printf(&text, "%s\n", job_input_stamp(job, record_text(job->record, files[i])));
    if (reads_samples(invocation->tool))
        text_printf(&text, "%s", job_input_stamp(job, record_text(job->record, "data")));
    return XXH3_64bits(text.chars, text.length);
}

// A name comes from a manifest, so it is reduced to what is harmless in a path, a command or a make rule.
static const char *default_path(Job *job, const char *suffix) {
    char *name = arena_printf(job->arena, "%.*s", MAX_NAME_LETTERS, job->name);
    for (char *letter = name; *letter; letter++)
        if (!isalnum((unsigned char)*letter) && (letter == name || !strchr("-.", *letter))) *letter = '_';
    const char *folder = job->state->invocation->out_dir;
    if (!job->state->hash) job->state->hash = job_hash(job);
    return arena_printf(job->arena, "%s%s%s-%012llx%s", folder, path_ends_with(folder, "/") ? "" : "/", name,
                        (unsigned long long)(job->state->hash >> 16), suffix);
}

Output *job_output(Job *job, const char *suffix, Error *err) {
    JobState *state = job->state;
    const Invocation *invocation = state->invocation;
    const char *path = invocation->output;
    if (path && !check_unwritten(job, path, err)) return NULL;
    if (!path) {
        path = default_path(job, suffix);
    } else if (state->main_path) {
        int folder_length = (int)(path_base(path) - path);
        path = arena_printf(job->arena, "%.*s%s%s", folder_length, path, path_stem(job->arena, path), suffix);
    }
    if (!state->main_path) state->main_path = path;
    return open_output(job, path, suffix, err);
}

bool job_commit(Job *job, Error *err) {
    JobState *state = job->state;
    LIST_EACH (output, state->outputs)
        if ((*output)->stream && !(job_may_write(job, (*output)->path, NULL, err) && output_flush(*output, err)))
            return false;
    for (int i = state->outputs.count - 1; i >= 0; i--) {
        Output *output = state->outputs.items[i];
        if (!output->stream) continue;
        if (!output_commit(output, err)) return false;
        if (output->temporary) map_put(&state->invocation->written, output->path, "");
    }
    return true;
}

void job_discard(Job *job) {
    LIST_EACH (output, job->state->outputs) output_discard(*output);
}

json_t *job_add_record(Job *job) {
    json_t *copy = json_deep_copy(job->record);
    json_array_append_new(job->state->added_records, copy);
    return copy;
}

void job_say(Job *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vprintf(job->arena, format, arguments);
    va_end(arguments);
    terminal_say(job->state->invocation->tool->name, job->input ? job->name : NULL, message);
}

const char *job_output_option(const Job *job) { return job->state->invocation->output; }
