// A kernel that is timed alone starts beside itself, and finds its inputs and weights in L2. In a plan it has to find
// room beside its neighbours, and reads what they have just written. For a short kernel that can outweigh a rival's
// lead.
#include "cuda/tune/finals.h"
#include "cuda/handover.h"
#include "cuda/tune/playground.h"

#include <stdlib.h>

enum { MOST_DETOUR_TRIALS = 6, MOST_JOINED = 6, MOST_ROUNDS = 2 };
static const double LONGEST_MICROSECONDS = 1500;                // of a run; in longer ones neighbours change little
static const double CLOSE_RATIO = 1.15, CLOSE_MICROSECONDS = 1; // a rival within both together has a chance
// As shares of a run's time. Two graphs of the same launches differ by up to the last, so a winner has to gain more.
static const double LEAST_STAKE = 0.03, LEAST_GAIN = 0.003, LEAST_WIN = 0.015;

// A rival's way, from its kernel to where it meets the best way again.
typedef struct Detour {
    Trial *rival;
    int end;
} Detour;

// The same detour in each of several equal layers, or several of those together.
typedef struct Change {
    LIST(Detour) detours;
    double stake; // the time of what they replace
    Heat heat;
} Change;

typedef LIST(Change *) Changes;

typedef struct Round {
    Arena *arena;
    const Timekeeper *timing;
    const Lineup *lineup;
    Change none;
    Changes changes;
} Round;

static Trial *best_at(const Round *round, int kernel) { return round->lineup->lists[kernel]->best; }
static int end_of(const Trial *trial) { return trial->kernel + trial->candidate.span; }

// With launches of its own, which `hand_over` may change.
static Trial *copy_of(Arena *arena, const Trial *trial) {
    Trial *copy = arena_copy(arena, trial, sizeof *trial);
    Variant *variant = copy->variant = arena_copy(arena, trial->variant, sizeof *variant);
    variant->launches.items = arena_copy(arena, variant->launches.items, variant->launches.count * sizeof(Launch));
    LIST_EACH (launch, variant->launches)
        launch->arguments.items =
            arena_copy(arena, launch->arguments.items, launch->arguments.count * sizeof(Argument));
    return copy;
}

static void make_heat(const Round *round, Change *change) {
    Heat *heat = &change->heat;
    for (int kernel = 0; kernel < round->lineup->count;) {
        Trial *trial = best_at(round, kernel);
        LIST_EACH (detour, change->detours)
            if (detour->rival->kernel == kernel) trial = detour->rival;
        kernel = end_of(trial);
        LIST_PUSH(round->arena, heat->trials, copy_of(round->arena, trial));
        heat->microseconds += trial->microseconds;
    }
    hand_over(round->arena, round->timing->program, &heat->trials);
}

// Follows both ways, the one that is behind first. Gives the time of the best way's part, or 0 if the rival has no
// chance.
static double follow(const Round *round, Detour *detour) {
    int held_end = detour->rival->kernel;
    double held = 0, taken = detour->rival->microseconds;
    if (detour->rival->is_reserve) return 0;
    for (int count = 0; held_end != detour->end; count++) {
        bool is_held = held_end < detour->end;
        int *end = is_held ? &held_end : &detour->end;
        const Trial *next = best_at(round, *end);
        if (count == MOST_DETOUR_TRIALS || next->is_reserve) return 0;
        *(is_held ? &held : &taken) += next->microseconds;
        *end = end_of(next);
    }
    return taken <= CLOSE_RATIO * held + CLOSE_MICROSECONDS ? held : 0;
}

// Equal layers share their code and their timings.
static bool are_alike(const Trial *a, const Trial *b) {
    const Variant *first = a->variant, *second = b->variant;
    return a->microseconds == b->microseconds && first->launches.count == second->launches.count &&
           (!first->launches.count || first->launches.items[0].module == second->launches.items[0].module);
}

static Change *change_for(Round *round, const Trial *rival) {
    LIST_EACH (change, round->changes) {
        const Trial *first = (*change)->detours.items[0].rival;
        if (are_alike(first, rival) && are_alike(best_at(round, first->kernel), best_at(round, rival->kernel)))
            return *change;
    }
    LIST_PUSH(round->arena, round->changes, NEW(round->arena, Change));
    return round->changes.items[round->changes.count - 1];
}

static bool overlaps(const Change *change, const Detour *added) {
    LIST_EACH (detour, change->detours)
        if (detour->rival->kernel < added->end && added->rival->kernel < detour->end) return true;
    return false;
}

static void find_changes(Round *round) {
    for (int kernel = 0; kernel < round->lineup->count; kernel = end_of(best_at(round, kernel))) {
        LIST_EACH (rival, round->lineup->lists[kernel]->trials) {
            Detour detour = {rival, end_of(rival)};
            double held = rival == best_at(round, kernel) ? 0 : follow(round, &detour);
            Change *change = held > 0 ? change_for(round, rival) : NULL;
            if (!change || overlaps(change, &detour)) continue;
            LIST_PUSH(round->arena, change->detours, detour);
            change->stake += held;
        }
    }
    int kept = 0;
    LIST_EACH (change, round->changes)
        if ((*change)->stake >= LEAST_STAKE * round->none.heat.microseconds) round->changes.items[kept++] = *change;
    round->changes.count = kept;
}

static int by_time(const void *left, const void *right) {
    const Change *a = *(Change *const *)left, *b = *(Change *const *)right;
    if (a->heat.share != b->heat.share) return a->heat.share < b->heat.share ? -1 : 1;
    const Trial *first = a->detours.items[0].rival, *second = b->detours.items[0].rival;
    return first->kernel != second->kernel ? first->kernel - second->kernel : (int)(first - second);
}

static double gain(const Change *change) { return change->heat.share > 0 ? 1 - change->heat.share : 0; }

// Leaves those that gain, the best first.
static bool race(Round *round, Changes *changes, Error *err) {
    if (changes->count == 0) return true;
    Heats heats = {0};
    LIST_EACH (change, *changes) {
        make_heat(round, *change);
        (*change)->heat.yardstick = &round->none.heat;
        LIST_PUSH(round->arena, heats, &(*change)->heat);
    }
    if (!tuner_time(round->timing, &heats, err)) return false;
    int kept = 0;
    LIST_EACH (change, *changes)
        if (gain(*change) > LEAST_GAIN) changes->items[kept++] = *change;
    changes->count = kept;
    qsort(changes->items, kept, sizeof(Change *), by_time);
    return true;
}

// The best two changes that touch no common kernel, the best three, and so on. Their gains need not add up.
static Changes join_best(const Round *round) {
    Changes joined = {0};
    const Change *last = round->changes.items[0];
    LIST_EACH (change, round->changes) {
        bool is_free = joined.count < MOST_JOINED;
        LIST_EACH (detour, (*change)->detours) is_free &= !overlaps(last, detour);
        if (!is_free) continue;
        Change *both = NEW(round->arena, Change);
        LIST_EACH (detour, last->detours) LIST_PUSH(round->arena, both->detours, *detour);
        LIST_EACH (detour, (*change)->detours) LIST_PUSH(round->arena, both->detours, *detour);
        LIST_PUSH(round->arena, joined, both);
        last = both;
    }
    return joined;
}

static bool run_round(Round *round, bool *has_changed, Error *err) {
    make_heat(round, &round->none);
    find_changes(round);
    if (!race(round, &round->changes, err)) return false;
    *has_changed = false;
    if (round->changes.count == 0) return true;
    Changes joined = join_best(round);
    if (!race(round, &joined, err)) return false;
    const Change *winner = round->changes.items[0];
    if (joined.count && gain(joined.items[0]) > gain(winner)) winner = joined.items[0];
    *has_changed = gain(winner) > LEAST_WIN;
    if (!*has_changed) return true;
    LIST_EACH (detour, winner->detours) round->lineup->lists[detour->rival->kernel]->best = detour->rival;
    return true;
}

// Where a launch's blocks land depends on all the launches before it, so a run with some left out would mislead.
// Of several segments, some may never run.
static bool suits_finals(const Program *program, const Lineup *lineup) {
    if (lineup->is_guess || lineup->count < 2 || lineup->count < program->kernels.count) return false;
    LIST_EACH (step, program->steps)
        if (step->kind == STEP_SEGMENT && step->count && step->count < program->kernels.count) return false;
    LIST_EACH (kernel, program->kernels)
        if (!playground_chains(kernel)) return false;
    double microseconds = 0;
    for (int kernel = 0; kernel < lineup->count; kernel = end_of(lineup->lists[kernel]->best))
        microseconds += lineup->lists[kernel]->best->microseconds;
    return microseconds <= LONGEST_MICROSECONDS;
}

bool run_finals(const Timekeeper *timing, const Lineup *lineup, Error *err) {
    bool ok = true, has_changed = suits_finals(timing->program, lineup);
    for (int number = 0; ok && has_changed && number < MOST_ROUNDS; number++) {
        Arena arena = {0};
        ok = run_round(&(Round){&arena, timing, .lineup = lineup}, &has_changed, err);
        arena_free(&arena);
    }
    return ok;
}
