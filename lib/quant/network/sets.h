// Disjoint sets of the numbers below a count: each entry names another of its set, and a root names itself.
#pragma once
#include "base/arena.h"

static inline int *sets_new(Arena *arena, int count) {
    int *sets = NEW_ARRAY(arena, int, count);
    for (int i = 0; i < count; i++) sets[i] = i;
    return sets;
}

static inline int sets_root(int *sets, int at) {
    while (sets[at] != at) at = sets[at] = sets[sets[at]];
    return at;
}

static inline void sets_join(int *sets, int a, int b) {
    int root = sets_root(sets, b);
    sets[sets_root(sets, a)] = root;
}
