// Calls: launches at known sizes and addresses, ready to hand to the driver.
#pragma once
#include "program/launch.h"
#include "runtime/cuda/driver.h"

// Where a launch's memory is.
typedef struct Addresses {
    void *const *buffers;
    char *workspace;
    CuAddress counters, fault;
} Addresses;

typedef struct Call {
    const Launch *launch;
    const int64_t *values; // by Dim id
    CuFunction function;
    unsigned grid[3], block[3], cluster[3], shared_bytes;
    bool dependent, forgoes_cache;
    char *parameters;
} Call;

typedef LIST(Call) Calls;

// A module on the GPU.
typedef struct Loaded {
    CuModule module;
    CuFunction function;
} Loaded;

bool module_load(const Gpu *gpu, const Module *module, Loaded *loaded, Error *err);
void module_unload(const Gpu *gpu, Loaded *loaded); // harmless on a zeroed one

const Variant *variant_for(const KernelCode *code, const int64_t *values); // NULL when none applies
// Adds the variant's launches, but for those with an empty grid. `values` must outlive the calls.
bool calls_add(Calls *calls, Arena *arena, const Gpu *gpu, const Variant *variant, const Loaded *modules,
               const int64_t *values, Error *err);
bool call_place(const Gpu *gpu, Call *call, const Addresses *addresses, Error *err); // fills in its parameters
bool call_start(const Gpu *gpu, const Call *call, CuStream stream, Error *err);

// Ends the stream's capture, whether or not it went well, and on success gives the graph.
bool capture_finish(const Gpu *gpu, CuStream stream, bool captured, CuGraphExec *graph, Error *err);
// The time that the calls take when they run again and again in a graph, on a stream that nothing else uses.
bool calls_time(const Gpu *gpu, const Call *calls, int count, CuStream stream, double *seconds, Error *err);
