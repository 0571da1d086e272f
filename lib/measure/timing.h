// Times an engine on one set of inputs, from one stream or several at once.
#pragma once
#include "base/progress.h"
#include "measure/clocks.h"
#include "runtime/engine.h"

typedef struct TimingSettings {
    double warm_up_ms, duration; // the duration is in seconds
    int64_t iterations;          // the fewest measurements on each stream
    int64_t repeats;             // runs back to back in each; 0 picks enough to hide the start of the first
    int64_t streams;
    int64_t cached;    // the positions that appended states hold
    bool transfers;    // every measurement copies the inputs in and the outputs out
    bool no_transfers; // copies are not even timed apart
    bool no_graph;
    bool profile; // afterwards, time each kernel alone
} TimingSettings;

// In seconds. With several repeats, `enqueue` and `compute` are their means.
typedef struct Measurement {
    int stream;
    double start, enqueue, to_device, compute, to_host;
} Measurement;

typedef LIST(Measurement) Measurements;

typedef struct Timings {
    Measurements measured;
    Measurements copies; // the same with `transfers`; else a few made apart, or none
    int repeats;
    double seconds; // on the wall, from the first measurement to the last
    ClockReadings clocks;
    size_t context_bytes;   // of all streams
    const int64_t *sizes;   // the program's, in these runs
    double *kernel_seconds; // with `profile`: the mean of each kernel
} Timings;

// `clocks` may be NULL.
bool timings_measure(Arena *arena, const Engine *engine, const Tensor *inputs, const TimingSettings *settings,
                     const ClockReader *clocks, Progress *progress, Timings *timings, Error *err);
