// Checks the tuner's finals against a made-up card, on which a kernel's time depends on the one before it.
#include "cuda/tune/finals.h"

#include <stdio.h>

// A layer is two kernels. Each has its best alone, and a rival; the first also has one that does both.
enum { LAYERS = 6, KERNELS = 2 * LAYERS };
enum { FIRST, FIRST_RIVAL, BOTH, SECOND, SECOND_RIVAL, KINDS };

typedef struct Case {
    const char *name;
    double alone[KINDS];
    double after[KINDS][KINDS]; // what the second takes besides, when it follows the first
    int first, second;          // that should win
    Op op;                      // of the second kernel
} Case;

static const Case cases[] = {
    {"no rival gains", {4, 4.2, 8.5, 4, 4.3}, {{0}}, FIRST, SECOND, OP_POINTWISE},
    {"a slower rival lets its neighbour start",
     {4, 4.2, 20, 4, 9},
     {[FIRST][SECOND] = 1},
     FIRST_RIVAL,
     SECOND,
     OP_POINTWISE},
    {"a gain within the noise", {4, 4.2, 20, 4, 9}, {[FIRST][SECOND] = 0.25}, FIRST, SECOND, OP_POINTWISE},
    {"a rival too slow to try", {4, 7, 20, 4, 9}, {[FIRST][SECOND] = 9}, FIRST, SECOND, OP_POINTWISE},
    {"one launch for both", {4, 9, 8.5, 4, 9}, {[FIRST][SECOND] = 1}, BOTH, SECOND, OP_POINTWISE},
    {"gains that add up",
     {4, 4.1, 20, 4, 4.1},
     {[FIRST][SECOND] = 2, [FIRST][SECOND_RIVAL] = 1, [FIRST_RIVAL][SECOND] = 1},
     FIRST_RIVAL,
     SECOND_RIVAL,
     OP_POINTWISE},
    {"gains that clash",
     {4, 4.1, 20, 4, 4.1},
     {[FIRST][SECOND] = 2, [FIRST][SECOND_RIVAL] = 1, [FIRST_RIVAL][SECOND_RIVAL] = 3},
     FIRST_RIVAL,
     SECOND,
     OP_POINTWISE},
    {"a run with a sort has none", {4, 9, 8.5, 4, 4.1}, {[FIRST][SECOND] = 2}, FIRST, SECOND, OP_SORT},
};

static const Case *card;

static int kind_of(const Trial *trial) { return trial->variant->launches.items[0].module; }

static double run_time(const Heat *heat) {
    double time = 0;
    LIST_EACH (trial, heat->trials) {
        time += card->alone[kind_of(*trial)];
        if (trial > heat->trials.items) time += card->after[kind_of(trial[-1])][kind_of(*trial)];
    }
    return time;
}

// Stands in for the library's.
bool tuner_time(const Timekeeper *timing, const Heats *heats, Error *err) {
    (void)timing;
    (void)err;
    LIST_EACH (heat, *heats) (*heat)->share = run_time(*heat) / run_time((*heat)->yardstick);
    return true;
}

static Shortlist *make_list(Arena *arena, int kernel) {
    Shortlist *list = NEW(arena, Shortlist);
    for (int kind = kernel % 2 ? SECOND : FIRST; kind < (kernel % 2 ? KINDS : SECOND); kind++) {
        Trial trial = {{.span = kind == BOTH ? 2 : 1}, kernel, .variant = NEW(arena, Variant), card->alone[kind]};
        LIST_PUSH(arena, trial.variant->launches, (Launch){.module = kind});
        LIST_PUSH(arena, list->trials, trial);
    }
    list->best = list->trials.items;
    return list;
}

static bool passes(Arena *arena) {
    Program program = {0};
    Shortlist *lists[KERNELS];
    Error err;
    for (int kernel = 0; kernel < KERNELS; kernel++) {
        LIST_PUSH(arena, program.kernels, (Kernel){.op = kernel % 2 ? card->op : OP_POINTWISE});
        lists[kernel] = make_list(arena, kernel);
    }
    bool right = run_finals(&(Timekeeper){.program = &program}, &(Lineup){KERNELS, lists, false}, &err);
    for (int kernel = 0; kernel < KERNELS; kernel++)
        right &= kind_of(lists[kernel]->best) == (kernel % 2 ? card->second : card->first);
    return right;
}

int main(void) {
    int failed = 0;
    for (card = cases; card < cases + COUNT_OF(cases); card++) {
        Arena arena = {0};
        if (!passes(&arena)) failed += printf("wrong winners: %s\n", card->name) > 0;
        arena_free(&arena);
    }
    return failed;
}
