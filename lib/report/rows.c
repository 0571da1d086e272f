// Reads manifests as the rows of a report, and compares two runs.
#include "report/report.h"

#include "base/map.h"

#include <math.h>
#include <string.h>

static const double ERROR_NOISE = 1e-5; // float plans' errors differ by this much for no reason
static const double LOSS_NOISE = 1e-3;  // a near tie that falls the other way

typedef LIST(Row *) RowGroup;

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static double figure_of(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

// A layer that comes several times, as one with several kernels does, counts once with the sum.
static LayerFigures layers_of(Arena *arena, const json_t *array, const char *key) {
    LayerFigures layers = {.items = NEW_ARRAY(arena, LayerFigure, json_array_size(array))};
    Map known = {.arena = arena};
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        LayerFigure read = {text_of(item, "name"), figure_of(item, key)};
        if (!(read.value >= 0)) continue;
        LayerFigure *layer = map_get(&known, read.name);
        if (!layer) map_put(&known, read.name, layer = &layers.items[layers.count++]);
        *layer = (LayerFigure){read.name, layer->value + read.value};
    }
    return layers;
}

// Without a stated precision, a plan goes by its 8-bit types, or else by the one that does most of its work.
static void read_shares(Arena *arena, json_t *shares, Row *row) {
    const char *key, *largest = "";
    json_t *share;
    double most = 0;
    Text narrow = {.arena = arena};
    row->narrow_share = json_is_object(shares) ? 0 : NAN;
    json_object_foreach (shares, key, share) {
        double fraction = json_number_value(share);
        if (fraction > most) {
            most = fraction;
            largest = key;
        }
    }
    static const char *const narrow_types[] = {"int8", "fp8", "int4"};
    for (int i = 0; i < COUNT_OF(narrow_types); i++) {
        double fraction = figure_of(shares, narrow_types[i]);
        if (!(fraction > 0)) continue;
        row->narrow_share += fraction;
        text_printf(&narrow, "%s%s", narrow.chars ? "+" : "", narrow_types[i]);
    }
    if (!*row->precision) row->precision = narrow.chars ? narrow.chars : largest;
}

static Row read_row(Arena *arena, const json_t *record) {
    const json_t *bench = json_object_get(record, "bench"), *build = json_object_get(record, "build");
    const json_t *quant = json_object_get(record, "quant"), *diff = json_object_get(record, "diff");
    const json_t *error = json_object_get(record, "error");
    const json_t *scored = json_object_get(diff, "metric") ? diff : quant;
    Row row = {.model = text_of(record, "name"),
               .precision = text_of(record, "precision"),
               .target = *text_of(record, "target") ? text_of(record, "target") : text_of(build, "target"),
               .device = text_of(bench, "device"),
               .shapes = text_of(bench, "shapes"),
               .failure = "",
               .median_ms = figure_of(bench, "median_ms"),
               .p99_ms = figure_of(bench, "p99_ms"),
               .throughput = figure_of(bench, "throughput"),
               .error = figure_of(diff ? diff : quant, "error"),
               .metric = text_of(scored, "metric"),
               .loss = figure_of(scored, "loss"),
               .speedup = NAN,
               .times = layers_of(arena, json_object_get(bench, "layers"), "ms"),
               .errors = layers_of(arena, json_object_get(diff, "layers"), "error")};
    if (!*row.model) row.model = *text_of(record, "model") ? text_of(record, "model") : text_of(record, "plan");
    if (error && !json_is_null(error)) {
        const char *message = json_is_string(error) ? json_string_value(error) : text_of(error, "message");
        row.failure =
            arena_printf(arena, "%s: %s", *text_of(error, "tool") ? text_of(error, "tool") : "failed", message);
    }
    read_shares(arena, json_object_get(build ? build : quant, "share"), &row);
    return row;
}

static bool timed_alike(const Row *a, const Row *b) {
    return a->median_ms > 0 && b->median_ms > 0 && !strcmp(a->device, b->device) && !strcmp(a->shapes, b->shapes);
}

static const Row *baseline(RowGroup group, const Row *row, const char *precision) {
    LIST_EACH (other, group)
        if (!strcmp((*other)->precision, precision) && !strcmp((*other)->target, row->target) &&
            timed_alike(*other, row))
            return *other;
    return NULL;
}

Rows report_rows(Arena *arena, const json_t *records) {
    Map by_model = {.arena = arena};
    LIST(RowGroup *) groups = {0};
    for (size_t i = 0; i < json_array_size(records); i++) {
        Row *row = NEW(arena, Row);
        *row = read_row(arena, json_array_get(records, i));
        RowGroup *group = map_get(&by_model, row->model);
        if (!group) {
            map_put(&by_model, row->model, group = NEW(arena, RowGroup));
            LIST_PUSH(arena, groups, group);
        }
        LIST_PUSH(arena, *group, row);
    }
    Rows rows = {0};
    LIST_EACH (group, groups) {
        LIST_EACH (row, **group) {
            const Row *base = baseline(**group, *row, "fp32");
            if (!base) base = baseline(**group, *row, "fp16");
            if (base) (*row)->speedup = base->median_ms / (*row)->median_ms;
            LIST_PUSH(arena, rows, **row);
        }
    }
    return rows;
}

// Rows that nothing else tells apart are matched in order.
static const char *identity(Map *seen, const Row *row) {
    const char *name = arena_printf(seen->arena, "%s%s%s%s%s", row->model, *row->precision ? " " : "", row->precision,
                                    *row->target ? " " : "", row->target);
    int *count = map_get(seen, name);
    if (!count) map_put(seen, name, count = NEW(seen->arena, int));
    return ++*count == 1 ? name : arena_printf(seen->arena, "%s (%d)", name, *count);
}

static void compare(Arena *arena, const char *name, const Row *now, const Row *before, Tolerances allowed,
                    Findings *found) {
    if (!now || *now->failure) {
        LIST_PUSH(arena, *found, arena_printf(arena, "%s: %s", name, now ? now->failure : "no longer there"));
        return;
    }
    if (timed_alike(now, before) && now->median_ms > before->median_ms * (1 + allowed.time))
        LIST_PUSH(arena, *found,
                  arena_printf(arena, "%s: %.0f%% slower, from %s to %s ms", name,
                               (now->median_ms / before->median_ms - 1) * 100, figure_text(arena, before->median_ms),
                               figure_text(arena, now->median_ms)));
    if (now->error > before->error * (1 + allowed.error) + ERROR_NOISE)
        LIST_PUSH(arena, *found,
                  arena_printf(arena, "%s: the error grew from %s to %s", name, figure_text(arena, before->error),
                               figure_text(arena, now->error)));
    if (!strcmp(now->metric, before->metric) && now->loss > before->loss * (1 + allowed.error) + LOSS_NOISE)
        LIST_PUSH(arena, *found,
                  arena_printf(arena, "%s: the loss by %s grew from %s to %s", name, now->metric,
                               figure_text(arena, before->loss), figure_text(arena, now->loss)));
    if (isnan(now->error) > isnan(before->error) || isnan(now->median_ms) > isnan(before->median_ms))
        LIST_PUSH(arena, *found, arena_printf(arena, "%s: its time or its error is no longer a number", name));
}

Findings report_regressions(Arena *arena, Rows rows, Rows earlier, Tolerances tolerances) {
    Map current = {.arena = arena}, seen_now = {.arena = arena}, seen_before = {.arena = arena};
    LIST_EACH (row, rows) map_put(&current, identity(&seen_now, row), row);
    Findings found = {0};
    LIST_EACH (before, earlier) {
        const char *name = identity(&seen_before, before);
        if (!*before->failure) compare(arena, name, map_get(&current, name), before, tolerances, &found);
    }
    return found;
}
