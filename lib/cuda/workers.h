// Runs jobs in child processes. NVRTC holds one lock for most of a compilation, so threads would gain little.
#pragma once
#include "base/arena.h"

// Runs in a child, which has a copy of the caller's memory. Gives bytes that live in `arena`, or NULL with the cause.
typedef const void *Work(void *context, int number, Arena *arena, size_t *bytes, Error *err);

typedef struct WorkResult {
    const void *data;
    size_t bytes;
} WorkResult;

typedef struct Workers Workers;

// Starts on jobs 0 to below `count`, with a process for each core, and returns at once.
Workers *workers_start(Arena *arena, int count, Work *job, void *context);
// Waits, and copies each job's bytes to `arena`. Jobs for which no process could be started run here.
bool workers_finish(Workers *workers, Arena *arena, WorkResult *results, Error *err);
