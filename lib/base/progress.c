// Counts progress, and limits how often it is shown.
#include "base/progress.h"

#include <time.h>

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

void progress_begin(Progress *progress, const char *label, int64_t total) {
    if (progress) *progress = (Progress){progress->show, label, 0, total, seconds_now()};
}

void progress_advance(Progress *progress, int64_t steps) {
    if (!progress) return;
#pragma omp critical(progress)
    {
        progress->done += steps;
        double now = seconds_now();
        if (now - progress->shown_at >= 0.1) {
            progress->shown_at = now;
            progress->show(progress);
        }
    }
}

void progress_end(Progress *progress) {
    if (!progress || !progress->label) return;
    progress->label = NULL;
    progress->show(progress);
}
