// Groups a profile's kernels by their code and shape, and names the groups that are slow or that only move data.
#include "measure/corners.h"

#include "base/words.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double LARGE_SHARE = 0.05, LOW_SHARE = 0.25; // of the plan's time; of a kernel's limit
static const double NOTABLE_COPIES = 0.01;                // of the plan's time
static const double BRIEF_MS = 0.006;                     // four launches, of which one is the kernel's own

typedef enum CornerCause { COPY, FULL_PRECISION, ORDINARY_CORES, SPILLS, BRIEF, UNKNOWN } CornerCause;

static const struct {
    const char *key, *advice;
} causes[] = {
    [COPY] = {"copy",
              "It only moves data. See whether the model needs the Transpose, Concat, Pad or Resize before it."},
    [FULL_PRECISION] = {"fp32", "It multiplies in full precision, which tensor cores do not. Build with --fp16, or see "
                                "in the recipe of onnx-qdq why this layer was left."},
    [ORDINARY_CORES] = {"ordinary_cores", "No tensor-core kernel took this shape. Sizes that are multiples of 16 suit "
                                          "them best. Please send us these lines."},
    [SPILLS] = {"spills", "Its code runs out of registers. That is the compiler's fault: please send us these lines."},
    [BRIEF] = {"brief",
               "It has too little work to fill the GPU. A larger batch, or more --streams, uses the card better."},
    [UNKNOWN] = {"unknown", "Nothing in the model explains it. Please send us these lines."},
};

static double limit_of(const json_t *kernel) {
    double share = fmax(record_number(kernel, "compute_share"), record_number(kernel, "memory_share"));
    return record_number(kernel, "ms") * share;
}

double corners_limit(const json_t *kernels) {
    const json_t *kernel;
    size_t i;
    double total = 0;
    json_array_foreach (kernels, i, kernel) total += limit_of(kernel);
    return total;
}

static CornerCause cause_of(const json_t *kernel) {
    if (json_is_true(json_object_get(kernel, "only_moves"))) return COPY;
    if (record_number(kernel, "ms") < BRIEF_MS) return BRIEF;
    const char *precision = record_text(kernel, "precision");
    if (json_is_true(json_object_get(kernel, "ordinary_cores")))
        return !strcmp(precision, "fp32") || !strcmp(precision, "fp64") ? FULL_PRECISION : ORDINARY_CORES;
    return record_number(kernel, "stack_bytes") > 0 ? SPILLS : UNKNOWN;
}

// The layers of one stage of a network are alike, and count together.
static bool are_alike(const json_t *a, const json_t *b) {
    static const char *const keys[] = {"kind", "shape", "precision", "tactic", "multiply_adds", "bytes", "only_moves"};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const json_t *left = json_object_get(a, keys[i]), *right = json_object_get(b, keys[i]);
        if (left != right && !json_equal(left, right)) return false;
    }
    return true;
}

typedef struct Corner {
    const json_t *first;
    int count;
    double ms, limit;
} Corner;

static int by_time(const void *a, const void *b) {
    const Corner *left = a, *right = b;
    return (left->ms < right->ms) - (left->ms > right->ms);
}

// A copy has no node of its own, and goes by the name of the next kernel that has one.
static const char *name_from(const json_t *kernels, const json_t *kernel) {
    const json_t *next;
    size_t i;
    json_array_foreach (kernels, i, next)
        if (record_number(next, "kernel") >= record_number(kernel, "kernel") && *record_text(next, "name"))
            return record_text(next, "name");
    return "";
}

static json_t *describe_corner(const json_t *kernels, const Corner *corner, double total) {
    static const char *const keys[] = {"kernel", "kind", "precision", "shape", "tactic"};
    CornerCause cause = cause_of(corner->first);
    json_t *row = json_pack("{so si so so so ss ss}", "name", json_text(name_from(kernels, corner->first)), "count",
                            corner->count, "ms", json_figure(corner->ms), "time_share", json_figure(corner->ms / total),
                            "limit_share", json_figure(corner->limit / corner->ms), "cause", causes[cause].key,
                            "advice", causes[cause].advice);
    for (int i = 0; i < COUNT_OF(keys); i++) json_object_set(row, keys[i], json_object_get(corner->first, keys[i]));
    return row;
}

json_t *corners_find(const json_t *kernels) {
    Arena arena = {0};
    LIST(Corner) groups = {0};
    const json_t *kernel;
    size_t i;
    double total = 0;
    json_array_foreach (kernels, i, kernel) {
        int at = 0;
        while (at < groups.count && !are_alike(groups.items[at].first, kernel)) at++;
        if (at == groups.count) LIST_PUSH(&arena, groups, (Corner){.first = kernel});
        groups.items[at].count++;
        groups.items[at].ms += record_number(kernel, "ms");
        groups.items[at].limit += limit_of(kernel);
        total += record_number(kernel, "ms");
    }
    if (groups.count) qsort(groups.items, groups.count, sizeof(Corner), by_time);
    json_t *corners = json_array();
    LIST_EACH (group, groups) {
        bool is_slow = group->ms > LARGE_SHARE * total && group->limit < LOW_SHARE * group->ms;
        if (is_slow || (cause_of(group->first) == COPY && group->ms > NOTABLE_COPIES * total))
            json_array_append_new(corners, describe_corner(kernels, group, total));
    }
    arena_free(&arena);
    return corners;
}

void corners_table(Text *text, const json_t *corners) {
    const json_t *corner;
    size_t i;
    size_t count = json_array_size(corners);
    if (count)
        text_printf(text, "%zu slow corner%s", count, plural((int64_t)count));
    else
        text_printf(text, "no slow corners: no kernel takes over %.0f%% of the time at under %.0f%% of its limit",
                    100 * LARGE_SHARE, 100 * LOW_SHARE);
    json_array_foreach (corners, i, corner) {
        int others = (int)record_number(corner, "count") - 1;
        text_printf(text, "\n  %.0f%% of the time, at %.0f%% of the card's limit: kernel %.0f",
                    100 * record_number(corner, "time_share"), 100 * record_number(corner, "limit_share"),
                    record_number(corner, "kernel"));
        if (others) text_printf(text, " and %d like it", others);
        text_printf(text, "\n    %s %s of %s [%s]", record_text(corner, "precision"), record_text(corner, "kind"),
                    record_text(corner, "shape"), record_text(corner, "tactic") ?: "");
        if (*record_text(corner, "name")) text_printf(text, " at %s", record_text(corner, "name"));
        text_printf(text, "\n    %s", record_text(corner, "advice"));
    }
}
