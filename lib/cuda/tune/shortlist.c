// Ranks candidates by their estimates.
#include "cuda/tune/shortlist.h"
#include "base/json.h"

#include <stdlib.h>
#include <string.h>

enum { SHORTLIST_LENGTH = 10, GUESSED_LENGTH = 4 }; // few are compiled: see promise.c
static const double WORTH_TIMING = 1.5;             // times the best estimate

static int variable_number(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text && *text ? (int)strtol(text, NULL, 10) : otherwise;
}

bool overrides_read(Overrides *overrides, Error *err) {
    const char *pattern = getenv("QUENCH_TACTIC");
    *overrides = (Overrides){.length = variable_number("QUENCH_SHORTLIST", 0),
                             .pick = variable_number("QUENCH_CANDIDATE", -1),
                             .log = getenv("QUENCH_TUNING_LOG")};
    overrides->filtered = pattern && regcomp(&overrides->filter, pattern, REG_EXTENDED | REG_NOSUB) == 0;
    return overrides->filtered || !pattern || error_set(err, "QUENCH_TACTIC=%s is not a regular expression", pattern);
}

void overrides_free(Overrides *overrides) {
    if (overrides->filtered) regfree(&overrides->filter);
}

static int by_estimate(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    return a->microseconds != b->microseconds ? (a->microseconds > b->microseconds ? 1 : -1) : strcmp(a->name, b->name);
}

static void collect_offers(Site *site, const Contest *contest) {
#define X(name) &name##_tactic,
    static const Tactic *const tactics[] = {TACTICS(X)};
#undef X
    for (int i = 0; i < COUNT_OF(tactics); i++) {
        site->tactic = tactics[i];
        site->span = 1;
        tactics[i]->offer(site);
    }
    int kept = 0, kernel = (int)(site->kernel - site->program->kernels.items);
    LIST_EACH (candidate, site->candidates) {
        if (candidate->tactic != &few_rows_tactic) candidate->microseconds += contest->unpacking;
        if (!rejects_candidate(contest->rejects, kernel, candidate)) site->candidates.items[kept++] = *candidate;
    }
    site->candidates.count = kept;
    if (site->candidates.count) qsort(site->candidates.items, site->candidates.count, sizeof(Candidate), by_estimate);
}

static void apply_overrides(Site *site, const Overrides *overrides) {
    Candidate *candidates = site->candidates.items;
    int kept = 0;
    for (int i = 0; overrides->filtered && i < site->candidates.count; i++)
        if (regexec(&overrides->filter, candidates[i].name, 0, NULL, 0) == 0) candidates[kept++] = candidates[i];
    bool matched = kept > 0; // where nothing does, no candidate may take over a later kernel, where something might
    for (int i = 0; overrides->filtered && !matched && i < site->candidates.count; i++)
        if (candidates[i].span == 1) candidates[kept++] = candidates[i];
    if (kept) site->candidates.count = kept;
    if (overrides->pick < 0) return;
    candidates[0] = candidates[overrides->pick % site->candidates.count];
    site->candidates.count = 1;
}

static Trial trial_of(const Site *site, const Candidate *candidate) {
    return (Trial){.candidate = *candidate,
                   .kernel = (int)(site->kernel - site->program->kernels.items),
                   .symbols = site->symbols,
                   .microseconds = candidate->microseconds};
}

static void keep_first(Trial *kept, const Site *site, const Candidate *candidate) {
    if (!kept->candidate.tactic) *kept = trial_of(site, candidate);
}

static bool is_sparse(const Candidate *candidate) {
    return candidate->tactic == &sparse_tactic || candidate->tactic == &sparse_mma_tactic;
}

static bool differ_only_in_height(const Candidate *a, const Candidate *b) {
    return a->tactic == &sparse_tactic && b->tactic == &sparse_tactic &&
           !strcmp(strchr(a->name, 'x'), strchr(b->name, 'x'));
}

// Candidates compete with those of their own span. Sparse ones have places of their own, so they crowd out no others.
// They come in many heights, which the estimates rank well, so each arrangement gets one place.
static bool makes_list(const Shortlist *list, const Candidate *candidate, const Contest *contest) {
    const Overrides *overrides = contest->overrides;
    bool timed = contest->is_timed;
    int rivals = 0;
    double best = candidate->microseconds;
    LIST_EACH (trial, list->trials) {
        if (trial->candidate.span != candidate->span) continue;
        if (timed && is_sparse(&trial->candidate) && !is_sparse(candidate)) continue;
        if (!overrides->length && differ_only_in_height(&trial->candidate, candidate)) return false;
        best = MIN(best, trial->microseconds);
        rivals += !timed || is_sparse(&trial->candidate) == is_sparse(candidate);
    }
    if (!timed) return rivals == 0;
    if (overrides->length > 0) return rivals < overrides->length;
    return rivals < (contest->is_guess ? GUESSED_LENGTH : SHORTLIST_LENGTH) &&
           candidate->microseconds <= WORTH_TIMING * best;
}

Shortlist shortlist_make(Site *site, const Contest *contest) {
    Shortlist list = {0};
    collect_offers(site, contest);
    LIST_EACH (candidate, site->candidates) {
        bool is_alone = candidate->span == 1;
        if (is_alone && candidate->guard->low > 0) keep_first(&list.fallback, site, candidate);
        if (is_alone && contest->beyond && site_size(&(Site){.symbols = contest->beyond}, candidate->guard))
            keep_first(&list.far, site, candidate);
        if (contest->former && candidate->span == contest->former->span &&
            !strcmp(candidate->name, contest->former->name))
            keep_first(&list.former, site, candidate);
    }
    if (!list.fallback.candidate.tactic) graph_fail(site->graph, "no GPU kernel does %s", op_name(site->kernel->op));
    apply_overrides(site, contest->overrides);
    LIST_EACH (candidate, site->candidates)
        if (makes_list(&list, candidate, contest)) LIST_PUSH(site->arena, list.trials, trial_of(site, candidate));
    return list;
}

static json_t *shape_sizes(const Site *site, const Shape *shape) {
    json_t *sizes = json_array();
    for (int k = 0; k < shape->rank; k++) json_array_append_new(sizes, json_integer(site_size(site, shape->dims[k])));
    return sizes;
}

bool trials_log(const Program *program, const Trials *trials, const char *path, Error *err) {
    FILE *log = fopen(path, "a");
    if (!log) return error_errno(err, "%s", path);
    bool ok = true;
    for (int i = 0; ok && i < trials->count; i++) {
        const Trial *trial = trials->items[i];
        const Kernel *kernel = &program->kernels.items[trial->kernel];
        Site site = {.symbols = trial->symbols};
        json_t *line =
            json_pack("{si ss so so ss si sf sf}", "kernel", trial->kernel, "op", op_name(kernel->op), "space",
                      shape_sizes(&site, &kernel->space), "weights", shape_sizes(&site, &kernel->operands[1].shape),
                      "candidate", trial->candidate.name, "span", trial->candidate.span, "estimated_us",
                      trial->candidate.microseconds, "measured_us", trial->microseconds);
        ok = json_lines_write(log, line, err);
        json_decref(line);
    }
    return (fclose(log) == 0 || error_errno(err, "%s", path)) && ok;
}
