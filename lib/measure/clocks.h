// Reads a GPU's clocks while it works, through NVML, which comes with the driver and is loaded with dlopen.
#pragma once
#include "runtime/cuda/driver.h"

typedef struct ClockReader ClockReader;

// In MHz. Starts as {0}.
typedef struct ClockReadings {
    int count;
    double mean, lowest, memory_mean; // the first two are the multiprocessors'
} ClockReadings;

ClockReader *clock_reader_open(Arena *arena, const Gpu *gpu); // NULL where there is no NVML, or it lacks the GPU
// Each takes NULL.
void clock_reader_add(const ClockReader *reader, ClockReadings *readings);
void clock_reader_close(ClockReader *reader);
