// Spreads a segment's kernels over a few lanes, so that independent branches run side by side.
#pragma once
#include "runtime/cuda/queue.h"

// One kernel of a bound segment.
typedef struct Task {
    int kernel, pass;
    const Variant *variant;
    int first_call, call_count;
    int lane;              // which has a workspace and counters of its own
    int after[LANE_COUNT]; // the task on each lane that it must wait for, or -1
} Task;

// Sets each task's lane, below the limit, and its waits. Two tasks depend on each other when one writes memory that the
// other uses. `buffers` has the addresses for even passes and for odd ones.
void lanes_assign(Arena *scratch, Task *tasks, int count, int lane_limit, const Program *program, const int64_t *values,
                  void *const *const buffers[2]);
