// Spreads tasks over threads. Each element is computed the same way in any task, so results never depend on the
// threads.
#pragma once
#include "base/arena.h"

#include <stdint.h>

// The threads worth waking for work of about this many cycles.
int threads_for(int most, double cycles, int64_t tasks);

// The first index out of range that any thread met. Starts as {0}.
typedef struct Fault {
    bool met;
    int64_t position, limit;
} Fault;

bool fault_note(Fault *fault, int64_t position, int64_t limit); // returns false
bool fault_check(const Fault *fault, Error *err);

// The threads that help one caller. Starts as {size}, and starts them when there is first work for them.
typedef struct Team {
    int size; // with the caller
    struct Crew *crew;
} Team;

void team_close(Team *team);

// What a kernel's threads share in one run.
typedef struct Run {
    void *const *buffers;
    char *workspace;
    Fault *fault;
    Team *team;
    const int32_t *live_rows; // as Kernel has it, or NULL
    bool is_odd;              // among the kernel's runs
    bool has_tiny_weights;    // see subnormals.h
} Run;

static inline int64_t rows_needed(const Run *run, int64_t rows) {
    return run->live_rows ? MAX(MIN(*run->live_rows, rows), 0) : rows;
}

// A thread may be given several ranges, one after another.
typedef void Tasks(const void *kernel, const Run *run, int thread, int64_t first, int64_t end);
void run_tasks(Tasks *tasks, const void *kernel, const Run *run, int threads, int64_t count);
