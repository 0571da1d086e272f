// Keeps a build's settings as a JSON object, without those that are not set.
#include "cli/refit.h"

#include "runtime/device.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define SETTING(key, kind, field)                                                                                      \
    { key, OPTION_##kind, offsetof(BuildSettings, field) }
static const struct Remembered {
    const char *key;
    OptionKind kind;
    size_t offset;
} remembered[] = {SETTING("min_shapes", TEXT, min_shapes),
                  SETTING("opt_shapes", TEXT, opt_shapes),
                  SETTING("max_shapes", TEXT, max_shapes),
                  SETTING("fp16", FLAG, fp16),
                  SETTING("bf16", FLAG, bf16),
                  SETTING("allow_fallback", FLAG, options.compile.allow_fallback),
                  SETTING("zero_padding", FLAG, options.compile.zero_padding),
                  SETTING("unfused", FLAG, options.compile.unfused),
                  SETTING("dense_only", FLAG, options.dense_only),
                  SETTING("batch", INTEGER, ports.batch),
                  SETTING("input_formats", TEXT, ports.inputs),
                  SETTING("output_formats", TEXT, ports.outputs),
                  SETTING("image", TEXT, ports.image),
                  SETTING("max_state", INTEGER, max_state)};

// NULL when it is not set.
static json_t *value_of(const BuildSettings *settings, const struct Remembered *setting) {
    const void *field = (const char *)settings + setting->offset;
    if (setting->kind == OPTION_FLAG) return *(const bool *)field ? json_true() : NULL;
    if (setting->kind == OPTION_TEXT) return json_string(*(const char *const *)field);
    return *(const int64_t *)field ? json_integer(*(const int64_t *)field) : NULL;
}

static void fill_in(Arena *arena, BuildSettings *settings, const struct Remembered *setting, const json_t *value) {
    void *field = (char *)settings + setting->offset;
    if (setting->kind == OPTION_FLAG) *(bool *)field |= json_is_true(value);
    if (setting->kind == OPTION_INTEGER && !*(int64_t *)field)
        *(int64_t *)field = MIN(MAX(json_integer_value(value), 0), INT32_MAX - 1);
    if (setting->kind == OPTION_TEXT && !*(const char **)field && json_is_string(value))
        *(const char **)field = arena_printf(arena, "%s", json_string_value(value));
}

const char *settings_remember(Job *job, const BuildSettings *settings, const ShapeRanges *ranges) {
    BuildSettings used = *settings;
    used.min_shapes = shapes_text(job->arena, &ranges->min);
    used.opt_shapes = shapes_text(job->arena, &ranges->opt);
    used.max_shapes = shapes_text(job->arena, &ranges->max);
    used.ports.image = used.ports.inputs ? record_text(job->record, "image") : NULL;
    json_t *object = json_object();
    for (const struct Remembered *setting = remembered; setting < remembered + COUNT_OF(remembered); setting++)
        json_object_set_new(object, setting->key, value_of(&used, setting));
    json_object_set(object, "state", json_object_get(job->record, "state"));
    char *dumped = json_dumps(object, JSON_COMPACT);
    const char *text = arena_printf(job->arena, "%s", dumped ?: "");
    free(dumped);
    json_decref(object);
    return text;
}

static const char *targets_of(Arena *arena, const Plan *plan) {
    Text text = {.arena = arena};
    LIST_EACH (program, plan->programs)
        text_printf(&text, "%s%s", text.chars ? "," : "", target_text(arena, (*program)->sm));
    return text.chars;
}

bool settings_recall(Job *job, const Plan *former, BuildSettings *settings, Error *err) {
    json_t *object = json_loads(former->programs.items[0]->settings ?: "", 0, NULL);
    if (!object) {
        error_set(err, "%s does not say how it was built, as no plan of version 1 does", settings->refit);
        return error_hint(err, "build once without --refit");
    }
    for (const struct Remembered *setting = remembered; setting < remembered + COUNT_OF(remembered); setting++)
        fill_in(job->arena, settings, setting, json_object_get(object, setting->key));
    if (!json_object_get(job->record, "state")) json_object_set(job->record, "state", json_object_get(object, "state"));
    json_decref(object);
    json_object_del(job->record, "shapes");
    settings->targets = settings->targets ?: targets_of(job->arena, former);
    settings->shapes = NULL;
    return build_settings_check(settings, err);
}

const Program *plan_program_for(const Plan *plan, int sm, Error *err) {
    LIST_EACH (program, plan->programs)
        if ((*program)->sm == sm) return *program;
    Arena arena = {0};
    error_set(err, "the plan to refit has nothing for %s: it is for %s", target_text(&arena, sm),
              targets_of(&arena, plan));
    error_hint(err, "leave out --target, or --refit");
    arena_free(&arena);
    return NULL;
}
