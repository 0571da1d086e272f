// Runs tasks on OpenMP's threads.
#include "cpu/parallel.h"

#include <inttypes.h>
#include <omp.h>

enum { WAKING_CYCLES = 20000 };

int threads_for(double cycles, int64_t tasks) {
    return cycles > WAKING_CYCLES && tasks > 1 ? omp_get_max_threads() : 1;
}

bool fault_note(Fault *fault, int64_t position, int64_t limit) {
    if (!__atomic_exchange_n(&fault->met, true, __ATOMIC_RELAXED)) {
        fault->position = position;
        fault->limit = limit;
    }
    return false;
}

bool fault_check(const Fault *fault, Error *err) {
    if (!fault->met) return true;
    return error_set(err, "index %" PRId64 " is out of range for an axis of size %" PRId64, fault->position,
                     fault->limit);
}

void run_tasks(Tasks *tasks, const void *kernel, const Run *run, int threads, int64_t count) {
    if (threads == 1) {
        if (count) tasks(kernel, run, 0, 0, count);
        return;
    }
#pragma omp parallel num_threads(threads)
    {
        int thread = omp_get_thread_num(), team = omp_get_num_threads();
        int64_t first = count * thread / team, end = count * (thread + 1) / team;
        if (first < end) tasks(kernel, run, thread, first, end);
    }
}
