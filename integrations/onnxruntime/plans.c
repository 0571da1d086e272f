// The compiler runs as a process of its own, so that its memory and its forks stay out of the user's program.
// A plan's name in the cache is a hash of the model, the options and plan-build itself.
#include "onnxruntime/plans.h"

#include "base/json.h"
#include "base/process.h"
#include "cuda/cache.h"
#include "onnx/edit.h"
#include "runtime/device.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define MOST_CACHED_BYTES ((int64_t)16 << 30) // a few of the largest models that one GPU holds

typedef struct BuildOrder {
    Arena *arena;
    const ProviderSettings *settings;
    const OnnxModel *model;
    Strings words; // plan-build and its options
} BuildOrder;

// The user's shapes are for the whole model, and this part may take only some of its inputs.
static void add_shapes(BuildOrder *order, const char *option, const Shapes *shapes) {
    Text text = {.arena = order->arena};
    OnnxValues inputs = onnx_fed_inputs(order->arena, order->model->graph);
    LIST_EACH (input, inputs) {
        const NamedShape *shape = shapes_find(shapes, (*input)->name);
        if (!shape) continue;
        char quote = strchr(shape->name, '\'') ? '"' : '\'';
        text_printf(&text, "%s%c%s%c:%s", text.length ? "," : option, quote, shape->name, quote,
                    dims_text(order->arena, shape->rank, shape->dims));
    }
    if (text.chars) LIST_PUSH(order->arena, order->words, text.chars);
}

static void choose_options(BuildOrder *order) {
    const ProviderSettings *settings = order->settings;
    Arena *arena = order->arena;
    LIST_PUSH(arena, order->words, settings->builder);
    LIST_PUSH(arena, order->words, arena_printf(arena, "--target=%s", target_text(arena, settings->sm)));
    LIST_PUSH(arena, order->words, "--allow-fallback");
    if (settings->fp16) LIST_PUSH(arena, order->words, "--fp16");
    if (!settings->tune) LIST_PUSH(arena, order->words, "--no-tune");
    add_shapes(order, "--min-shapes=", &settings->ranges.min);
    add_shapes(order, "--opt-shapes=", &settings->ranges.opt);
    add_shapes(order, "--max-shapes=", &settings->ranges.max);
}

static const char *key_of(const BuildOrder *order) {
    Text text = {.arena = order->arena};
    text_printf(&text, "%s %s", onnx_hash(order->model, order->arena), order->settings->builder_key);
    for (int i = 1; i < order->words.count; i++) text_printf(&text, " %s", order->words.items[i]);
    return cache_key(order->arena, text.chars, text.length);
}

static bool write_model(const BuildOrder *order, const char *path, Error *err) {
    Output *output = output_open(order->arena, path, err);
    bool written = output && onnx_write(order->model, output, false, err) && output_commit(output, err);
    output_discard(output);
    return written;
}

// The last line is plan-build's summary. Those before it are notes, such as that a quantized layer runs in float.
static void pass_on_log(const BuildOrder *order, const char *path) {
    Mapping file;
    Error ignored;
    if (!file_map(path, &file, &ignored)) return;
    char *rest = arena_printf(order->arena, "%.*s", (int)file.bytes, (const char *)file.data);
    for (const char *line; (line = strsep(&rest, "\n")) && rest;)
        ort_log(order->settings->ort, order->settings->logger, *rest ? ORT_WARNING : ORT_INFO, line);
    file_unmap(&file);
}

// The manifest tells the outcome, as a program that reaps its own children may take the exit status first.
static bool run_builder(const BuildOrder *order, const char *folder, const char *plan, Error *err) {
    Arena *arena = order->arena;
    const char *model = arena_printf(arena, "%s/part.onnx", folder);
    Strings words = {0};
    LIST_EACH (word, order->words) LIST_PUSH(arena, words, *word);
    const char *const last[] = {"-o", plan, "--", model, NULL};
    for (int i = 0; i < COUNT_OF(last); i++) LIST_PUSH(arena, words, last[i]);
    Process process = {words.items, "/dev/null", arena_printf(arena, "%s/manifest", folder),
                       arena_printf(arena, "%s/log", folder)};
    if (!write_model(order, model, err)) return false;
    int status;
    if (process_run(&process, &status, err)) error_set(err, "plan-build ended with status %d, and no result", status);
    Error unread;
    json_t *record = json_read_file(process.output, &unread), *failure = json_object_get(record, "error");
    bool built = record && !failure;
    if (built) pass_on_log(order, process.errors);
    if (failure) {
        const char *message = record_text(failure, "message") ?: "";
        size_t named = strncmp(message, model, strlen(model)) ? 0 : strlen(model);
        error_set(err, "plan-build%s%s", named ? "" : ": ", message + named);
        error_hint(err, "%s", record_text(failure, "hint") ?: "");
    }
    json_decref(record);
    return built;
}

static QuenchPlan *load(const BuildOrder *order, const char *path, Error *err) {
    QuenchError error;
    QuenchPlan *plan = quench_plan_load(path, order->settings->device, &error);
    if (!plan) runtime_failure(&error, err);
    return plan;
}

// A program that is killed while it builds leaves its folder, which holds a copy of the model.
static void remove_abandoned(Arena *arena, const char *shelf) {
    enum { LONGEST_BUILD_SECONDS = 24 * 60 * 60 };
    DIR *listing = opendir(shelf);
    struct stat status;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *path = arena_printf(arena, "%s/%s", shelf, entry->d_name);
        if (!fnmatch(".quench-*", entry->d_name, 0) && !lstat(path, &status) &&
            status.st_mtime + LONGEST_BUILD_SECONDS < time(NULL))
            folder_remove(path);
    }
    if (listing) closedir(listing);
}

// Where the cache cannot be written, the plan is built all the same, and is not kept.
static QuenchPlan *build(const BuildOrder *order, const char *shelf, const char *kept, Error *err) {
    const char *folder = shelf ? folder_make_temporary(order->arena, shelf, err) : NULL;
    bool keeps = folder != NULL;
    if (!keeps) {
        ort_log(order->settings->ort, order->settings->logger, ORT_WARNING,
                "The cache cannot be written, so every start compiles. Set QUENCH_CACHE to a folder that can.");
        const char *temporary = getenv("TMPDIR");
        folder = folder_make_temporary(order->arena, temporary && *temporary ? temporary : P_tmpdir, err);
    }
    if (!folder) return NULL;
    const char *path = keeps ? kept : arena_printf(order->arena, "%s/part.plan", folder);
    QuenchPlan *plan = run_builder(order, folder, path, err) ? load(order, path, err) : NULL;
    folder_remove(folder);
    if (keeps) {
        cache_trim_entries(shelf, MOST_CACHED_BYTES);
        remove_abandoned(order->arena, shelf);
    }
    return plan;
}

QuenchPlan *plan_for(const ProviderSettings *settings, const OnnxModel *model, Error *err) {
    Arena arena = {0};
    BuildOrder order = {&arena, settings, .model = model};
    choose_options(&order);
    const char *shelf = settings->cache ? arena_printf(&arena, "%s/plans", settings->cache) : NULL;
    const char *kept = shelf ? arena_printf(&arena, "%s/%s", shelf, key_of(&order)) : NULL;
    QuenchPlan *plan = kept ? load(&order, kept, err) : NULL;
    if (plan) {
        utimensat(AT_FDCWD, kept, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}, 0);
        ort_log(settings->ort, settings->logger, ORT_INFO, arena_printf(&arena, "loaded the plan %s", kept));
    } else {
        plan = build(&order, shelf, kept, err);
    }
    arena_free(&arena);
    return plan;
}
