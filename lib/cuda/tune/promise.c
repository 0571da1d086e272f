// Weighs each module by the time that timing it is expected to save, over all the kernels and size classes that use it.
//
// The estimates give the quickest way through a class's kernels, whose modules are always compiled. Any other trial has
// a regret: how much longer the quickest way through it is. It gains only where the estimates are wrong by more than
// that. A module that is to be compiled has an infinite gain.
#include "cuda/tune/promise.h"

#include <math.h>
#include <stdlib.h>

// For a module, as shares of the plan's time: a gain that is always worth compiling for, and one that is where the plan
// has few modules.
static const double SURE_GAIN = 4e-4, LEAST_GAIN = 2e-5;
enum { USUAL_MODULES = 110 };

static const double ESTIMATE_ERROR = 0.15; // the deviation of one estimate from its rivals', as a share of their time
static const double RIVAL_DISCOUNT = 0.6;  // for each likelier trial of the kernel, which may have gained the same
static const double GUESS_WEIGHT = 0.25;   // of a size class that no user asked for
static const double NEW_MODULE_COST = 1.1; // by which such a class prefers the modules that others need anyway
static const double RESERVE_COST = 4;      // keeps a bare estimate from beating times that were measured

typedef struct Ways {
    double *before, *after; // by kernel: the least time up to its start, and from there on
    double *stake;          // the time of the launch that the quickest way runs it in
} Ways;

static bool is_compiled(const Trial *trial, const double *gains) {
    LIST_EACH (launch, trial->variant->launches)
        if (isfinite(gains[launch->module])) return false;
    return true;
}

static bool takes_part(const Lineup *lineup, const Trial *trial) {
    return trial->kernel + trial->candidate.span <= lineup->count;
}

static double cost_of(const Lineup *lineup, const Trial *trial, const double *gains) {
    return trial->microseconds * (lineup->is_guess && !is_compiled(trial, gains) ? NEW_MODULE_COST : 1);
}

// Finds the times, and has the quickest way's modules compiled.
static Ways find_ways(Arena *arena, const Lineup *lineup, double *gains) {
    int count = lineup->count;
    Ways ways = {NEW_ARRAY(arena, double, count + 1), NEW_ARRAY(arena, double, count + 1),
                 NEW_ARRAY(arena, double, count)};
    const Trial **best = NEW_ARRAY(arena, const Trial *, count);
    for (int kernel = count - 1; kernel >= 0; kernel--) {
        ways.after[kernel] = ways.before[kernel + 1] = INFINITY;
        LIST_EACH (trial, lineup->lists[kernel]->trials) {
            if (!takes_part(lineup, trial)) continue;
            double time = cost_of(lineup, trial, gains) + ways.after[kernel + trial->candidate.span];
            if (time >= ways.after[kernel]) continue;
            ways.after[kernel] = time;
            best[kernel] = trial;
        }
    }
    for (int kernel = 0; kernel < count; kernel++) {
        LIST_EACH (trial, lineup->lists[kernel]->trials) {
            double *next = &ways.before[MIN(kernel + trial->candidate.span, count)];
            if (takes_part(lineup, trial)) *next = fmin(*next, ways.before[kernel] + cost_of(lineup, trial, gains));
        }
    }
    for (int kernel = 0; kernel < count && best[kernel]; kernel += best[kernel]->candidate.span) {
        for (int i = 0; i < best[kernel]->candidate.span; i++) ways.stake[kernel + i] = best[kernel]->microseconds;
        LIST_EACH (launch, best[kernel]->variant->launches) gains[launch->module] = INFINITY;
    }
    return ways;
}

// The mean of max(error - regret, 0), for a normal error of that deviation.
static double expected_gain(double regret, double deviation) {
    double z = fmax(regret, 0) / deviation;
    return deviation * (exp(-z * z / 2) / sqrt(2 * M_PI) - z * erfc(z / M_SQRT2) / 2);
}

static void add_gains(const Lineup *lineup, const Ways *ways, double weight, double *gains) {
    for (int kernel = 0; kernel < lineup->count; kernel++) {
        const Shortlist *list = lineup->lists[kernel];
        LIST_EACH (trial, list->trials) {
            if (!takes_part(lineup, trial)) continue;
            double through = ways->before[kernel] + trial->microseconds + ways->after[kernel + trial->candidate.span];
            if (!isfinite(through)) continue;
            double deviation = ESTIMATE_ERROR * fmax(trial->microseconds, ways->stake[kernel]);
            double gain = weight * expected_gain(through - ways->after[0], deviation) / ways->after[0];
            for (const Trial *rival = list->trials.items; rival < trial; rival++)
                if (rival->candidate.span == trial->candidate.span) gain *= RIVAL_DISCOUNT;
            LIST_EACH (launch, trial->variant->launches) gains[launch->module] += gain;
        }
    }
}

static int by_falling_gain(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a < b) - (a > b);
}

static void admit_best(Arena *arena, double *gains, int count) {
    double least = LEAST_GAIN;
    if (count > USUAL_MODULES) {
        double *ranked = arena_copy(arena, gains, count * sizeof *gains);
        qsort(ranked, count, sizeof *ranked, by_falling_gain);
        least = fmin(fmax(ranked[USUAL_MODULES], LEAST_GAIN), SURE_GAIN);
    }
    for (int module = 0; module < count; module++)
        if (gains[module] > least) gains[module] = INFINITY;
}

static void drop_uncompiled(Shortlist *list, const double *gains) {
    Trial reserve = {0};
    int kept = 0;
    bool has_own = false;
    LIST_EACH (trial, list->trials) {
        bool is_own = trial->candidate.span == 1, stays = is_compiled(trial, gains);
        if (is_own && !reserve.variant) reserve = *trial;
        has_own |= is_own && stays;
        if (stays) list->trials.items[kept++] = *trial;
    }
    reserve.is_reserve = true;
    reserve.microseconds *= RESERVE_COST;
    if (!has_own && reserve.variant) list->trials.items[kept++] = reserve;
    list->trials.count = MAX(kept, 1);
}

void drop_unpromising(Arena *arena, const Lineup *lineups, int lineup_count, int module_count) {
    double *gains = NEW_ARRAY(arena, double, module_count);
    Ways *ways = NEW_ARRAY(arena, Ways, lineup_count);
    for (int guesses = 0; guesses < 2; guesses++)
        for (int i = 0; i < lineup_count; i++)
            if (lineups[i].is_guess == guesses) ways[i] = find_ways(arena, &lineups[i], gains);
    for (int i = 0; i < lineup_count; i++)
        add_gains(&lineups[i], &ways[i], (lineups[i].is_guess ? GUESS_WEIGHT : 1) / lineup_count, gains);
    admit_best(arena, gains, module_count);
    for (const Lineup *lineup = lineups; lineup < lineups + lineup_count; lineup++)
        for (int kernel = 0; kernel < lineup->count; kernel++) drop_uncompiled(lineup->lists[kernel], gains);
}
