// The files that a job reads or descends from: no output replaces one, and outputs' names tell them apart.
#include "cli/outputs.h"
#include "data/walk.h"

#include <fts.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static const char *resolve(Arena *arena, const char *path) {
    char resolved[PATH_MAX];
    return realpath(path, resolved) ? arena_printf(arena, "%s", resolved) : NULL;
}

void note_input(InputFiles *inputs, const char *path) {
    Arena *arena = inputs->by_identity.arena;
    struct stat status;
    if (!path || stat(path, &status) || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))) return;
    void **known = map_slot(&inputs->by_identity, &(FileIdentity){status.st_dev, status.st_ino}, sizeof(FileIdentity));
    if (*known) return;
    *known = arena_printf(arena, "%s", path);
    const char *resolved = resolve(arena, path);
    if (resolved) LIST_PUSH(arena, inputs->paths, resolved);
    if (resolved && S_ISDIR(status.st_mode)) LIST_PUSH(arena, inputs->folders, resolved);
}

void job_protect(Job *job, const char *path) { note_input(&job->state->inputs, path); }

void job_protect_inputs(Job *job) {
    static const char *const keys[] = {"model", "source", "data"};
    const json_t *ancestors = json_object_get(job->record, "ancestors");
    job_protect(job, job->input);
    for (int i = 0; i < COUNT_OF(keys); i++) job_protect(job, record_text(job->record, keys[i]));
    LIST_EACH (given, job->state->invocation->line.given)
        if (given->option->kind == OPTION_PATH || given->option->kind == OPTION_PATHS) job_protect(job, given->value);
    for (size_t i = 0; i < json_array_size(ancestors); i++)
        job_protect(job, json_string_value(json_array_get(ancestors, i)));
}

json_t *job_note_ancestors(const Job *job, json_t *record) {
    json_t *ancestors = json_array();
    LIST_EACH (path, job->state->inputs.paths)
        if (text_is_utf8(*path)) json_array_append_new(ancestors, json_string(*path));
    json_object_set_new(record, "ancestors", ancestors);
    return record;
}

// A file's number passes to another once it is replaced, as a second run of the same pipeline does. So it only finds
// the input to compare with.
static const char *same_input(const InputFiles *inputs, const char *path) {
    FileIdentity identity;
    const char *input =
        file_identify(path, &identity) ? map_find(&inputs->by_identity, &identity, sizeof identity) : NULL;
    return input && file_same(path, input) ? input : NULL;
}

// What an earlier step wrote, and no step has read yet, may be replaced only by another of its kind.
static const char *same_result(const Job *job, const char *path, const char *suffix) {
    static const char *const kinds[][2] = {{"calib", ".calib"},
                                           {"samples", ".samples"},
                                           {"plan", ".plan"},
                                           {"outputs", ".npz"},
                                           {"recipe", ".recipe.json"}};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        const char *key = kinds[i][0],
                   *result = record_text(job->record, key) ?: record_text(json_object_get(job->record, "quant"), key);
        if (result && strcmp(suffix, kinds[i][1]) != 0 && file_same(path, result)) return result;
    }
    return NULL;
}

static bool lies_in(const char *path, const char *folder) {
    return path && folder && !strncmp(path, folder, strlen(folder)) && path[strlen(folder)] == '/';
}

bool job_may_write(const Job *job, const char *path, const char *suffix, Error *err) {
    const char *input = same_input(&job->state->inputs, path) ?: same_input(&job->state->invocation->inputs, path);
    if (!input && suffix) input = same_result(job, path, suffix);
    if (input) {
        error_set(err, "the output %s would overwrite the input %s", path, input);
        return error_hint(err, "another name for the output");
    }
    LIST_EACH (folder, job->state->inputs.folders) {
        if (kind_by_name(path) == FILE_OTHER || !lies_in(resolve(job->arena, path), *folder)) continue;
        error_set(err, "the output %s would overwrite the input: it is one of the samples in %s", path, *folder);
        return error_hint(err, "an output outside that folder");
    }
    return true;
}

// Whether the name is one that job_output makes, which no file of samples of the user's own has.
static bool is_written_here(const char *name) {
    return name_has_hash(name) &&
           (path_ends_with(name, ".calib") || strstr(name, ".inputs.") || path_ends_with(name, ".recipe.json"));
}

// Of the names, sizes and times of a file, or of the files of samples within a folder, in any order.
static uint64_t hash_of_times(const char *path) {
    uint64_t hash = 0;
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL, NULL);
    for (FTSENT *file; tree && (file = fts_read(tree));) {
        if (file->fts_info != FTS_F || (file->fts_level && kind_by_name(file->fts_name) == FILE_OTHER) ||
            is_written_here(file->fts_name))
            continue;
        const int64_t facts[] = {file->fts_statp->st_size, file->fts_statp->st_mtim.tv_sec,
                                 file->fts_statp->st_mtim.tv_nsec};
        hash += XXH3_64bits_withSeed(file->fts_path, file->fts_pathlen, XXH3_64bits(facts, sizeof facts));
    }
    if (tree) fts_close(tree);
    return hash;
}

// A pipe cannot be known before it is read, so it counts as new each time. The tools' own files are written again by
// every run, and their names tell them apart already.
const char *job_input_stamp(const Job *job, const char *path) {
    struct stat status;
    if (!path || stat(strcmp(path, "-") ? path : "/dev/stdin", &status)) return "";
    const char *resolved = resolve(job->arena, strcmp(path, "-") ? path : "/dev/stdin");
    uint64_t hash = 0;
    if (resolved && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
        hash = hash_of_times(resolved);
    else if (getrandom(&hash, sizeof hash, 0) < 0)
        hash = getpid();
    return arena_printf(job->arena, "%s %llx", resolved ? resolved : "", (unsigned long long)hash);
}
