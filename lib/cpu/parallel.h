// Spreads tasks over threads. How work is cut into tasks never depends on the threads, so neither do results.
#pragma once
#include "base/error.h"

#include <stdint.h>

// The threads worth waking for work of about this many cycles: all, or one.
int threads_for(double cycles, int64_t tasks);

// The first index out of range that any thread met. Starts as {0}.
typedef struct Fault {
    bool met;
    int64_t position, limit;
} Fault;

bool fault_note(Fault *fault, int64_t position, int64_t limit); // returns false
bool fault_check(const Fault *fault, Error *err);

// The threads that help one caller. Starts as {0}, and starts them when there is first work for them.
typedef struct Team {
    struct Crew *crew;
} Team;

void team_close(Team *team);

// What a kernel's threads share in one run.
typedef struct Run {
    void *const *buffers;
    char *workspace;
    Fault *fault;
    Team *team;
} Run;

// A thread may be given several ranges, one after another.
typedef void Tasks(const void *kernel, const Run *run, int thread, int64_t first, int64_t end);
void run_tasks(Tasks *tasks, const void *kernel, const Run *run, int threads, int64_t count);
