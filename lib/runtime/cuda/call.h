// Calls: launches at known sizes and addresses, ready to hand to the driver.
#pragma once
#include "program/launch.h"
#include "runtime/cuda/driver.h"

enum { LANE_COUNT = 4 }; // the most branches that run side by side
enum { MOST_CALL_ATTRIBUTES = 4 };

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
    size_t parameter_bytes;
    uint64_t maps;                      // a hash of what the tensor maps among them were made from
    int after[LANE_COUNT], after_count; // in a graph: the earlier calls that it waits for
} Call;

typedef LIST(Call) Calls;

// A module on the GPU.
typedef struct Loaded {
    CuModule module;
    CuFunction function;
    int shared_limit; // for a launch, beside what the code itself declares
    int blocks_each;  // that fit one multiprocessor, once a launch with resident blocks has been met
} Loaded;

// Readies the launch's module, among the program's `loaded` ones, unless it is ready.
bool module_load(const Gpu *gpu, const ProgramCode *code, const Launch *launch, Loaded *loaded, Error *err);
void module_unload(const Gpu *gpu, Loaded *loaded); // harmless on a zeroed one

const Variant *variant_for(const KernelCode *code, const int64_t *values); // NULL when none applies
// How many of a module's blocks can be on the GPU's multiprocessors at once.
static inline int module_room(const Gpu *gpu, const Loaded *module) {
    return module->blocks_each * gpu->multiprocessors;
}
// Adds the variant's launches, but for those with an empty grid. `values` must outlive the calls.
bool calls_add(Calls *calls, Arena *arena, const Gpu *gpu, const Variant *variant, const Loaded *modules,
               const int64_t *values, Error *err);
bool call_size(const Gpu *gpu, Call *call, const Loaded *modules, Error *err); // evaluates its launch's sizes
static inline bool call_is_empty(const Call *call) { return !call->grid[0] || !call->grid[1] || !call->grid[2]; }
bool call_place(const Gpu *gpu, Call *call, const Addresses *addresses, Error *err); // fills in its parameters
// Those that hold both for a launch and for a graph's node. Returns their number.
int call_attributes(const Call *call, CuLaunchAttribute *attributes);
bool call_start(const Gpu *gpu, const Call *call, CuStream stream, Error *err);

// The time that the calls take when they run again and again in a graph, on a stream that nothing else uses.
bool calls_time(const Gpu *gpu, const Call *calls, int count, CuStream stream, double *seconds, Error *err);
