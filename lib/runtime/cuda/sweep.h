// The sizes and addresses of each pass of a segment that repeats. Any other segment has one pass.
#pragma once
#include "program/launch.h"
#include "program/uses.h"
#include "runtime/backend.h"

typedef struct Sweep {
    int passes;
    const int64_t *values;   // of the pass that was last entered
    void *const *buffers[2]; // of even and of odd passes, once they are placed

    const Repeat *repeat; // NULL, and the rest unused, when the segment does not repeat
    Needs needs;
    int64_t first, *symbols, *changing;
    void **swapped;
} Sweep;

Sweep sweep_new(Arena *arena, const Program *program, const Segment *segment);
void sweep_enter(const Sweep *sweep, int pass);
void sweep_place(Sweep *sweep, const Program *program, void *const *buffers);
