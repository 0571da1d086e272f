// Size classes: the few sets of sizes at which a dynamic program is made fast.
#pragma once
#include "cuda/tactics/tactic.h"

enum { MAX_CLASSES = 7 };

typedef struct SizeClass {
    int64_t *symbols;
    // The kernels before this one can be timed. It is 0 for a guess that needs much memory, and stops short where
    // the model would refuse these sizes, as kernels may then stray out of their memory.
    int timed_end;
    bool is_guess; // at what will be run, where the user set no limit
} SizeClass;

// From the smallest to the largest. A program of fixed sizes has one, and so has any with `only_typical`.
int size_classes(Arena *arena, const Program *program, bool only_typical, SizeClass classes[MAX_CLASSES]);
// Symbols that stand for the runs past the largest class, where sizes have no limit.
const int64_t *sizes_beyond(Arena *arena, const Program *program, const SizeClass *largest);
// A measure of the kernel's size, by which a run picks its class.
Dim kernel_work(DimPool *pool, const Kernel *kernel);
