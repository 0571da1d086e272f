// Progress through long work. The library counts, and whoever made the Progress shows it.
#pragma once
#include <stdint.h>

typedef struct Progress {
    void (*show)(const struct Progress *progress); // called at most ten times a second, and at the end
    const char *label;                             // NULL once the work has ended
    int64_t done, total;                           // a total of 0 is unknown
    double shown_at;
} Progress;

// Each does nothing when `progress` is NULL.
void progress_begin(Progress *progress, const char *label, int64_t total);
void progress_advance(Progress *progress, int64_t steps); // from any thread
void progress_end(Progress *progress);

double seconds_now(void); // on a clock that never steps back
