// Size classes: the few sets of sizes at which a dynamic program is made fast.
#pragma once
#include "cuda/tactic.h"

enum { MAX_CLASSES = 4 };

typedef struct SizeClass {
    int64_t *symbols;
    bool guessed; // it is above any size that the user gave, so it is not worth timing
} SizeClass;

// From the smallest to the largest. A program of fixed sizes has one.
int size_classes(Arena *arena, const Program *program, SizeClass classes[MAX_CLASSES]);
// A measure of the kernel's size, by which a run picks its class.
Dim kernel_work(DimPool *pool, const Kernel *kernel);
