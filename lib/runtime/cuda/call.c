// Evaluates launches into calls, and starts them.
#include "runtime/cuda/call.h"
#include "program/parameters.h"

#include <string.h>
#include <xxhash.h>

static bool load_image(const Gpu *gpu, const Module *module, Loaded *loaded, Error *err) {
    int static_bytes = 0;
    if (!gpu_check(gpu, gpu->module_load(&loaded->module, module->image), "load the GPU code", err) ||
        !gpu_check(gpu, gpu->module_function(&loaded->function, loaded->module, module->entry), "find a kernel", err) ||
        !gpu_check(gpu, gpu->function_get(&static_bytes, CU_FUNCTION_STATIC_SHARED_BYTES, loaded->function),
                   "inspect a kernel", err))
        return false;
    loaded->shared_limit = gpu_attribute(gpu, CU_DEVICE_SHARED_BYTES) - static_bytes;
    return gpu_check(gpu, gpu->function_set(loaded->function, CU_FUNCTION_SHARED_BYTES, loaded->shared_limit),
                     "give a kernel its shared memory", err);
}

bool module_load(const Gpu *gpu, const ProgramCode *code, const Launch *launch, Loaded *loaded, Error *err) {
    Loaded *module = &loaded[launch->module];
    if (!module->module && !load_image(gpu, &code->modules.items[launch->module], module, err)) return false;
    if (!launch->resident_blocks || module->blocks_each) return true;
    int threads = (int)launch->block[0]->high;
    return gpu_check(gpu, gpu->occupancy(&module->blocks_each, module->function, threads, launch->shared_bytes->high),
                     "inspect a kernel", err);
}

void module_unload(const Gpu *gpu, Loaded *loaded) {
    if (loaded->module) gpu->module_unload(loaded->module);
    *loaded = (Loaded){0};
}

static size_t launch_parameter_bytes(const Launch *launch) {
    size_t bytes = 0;
    LIST_EACH (argument, launch->arguments) parameter_place(argument->kind, &bytes);
    return ROUND_UP(bytes, TENSOR_MAP_ALIGNMENT);
}

const Variant *variant_for(const KernelCode *code, const int64_t *values) {
    LIST_EACH (variant, code->variants)
        if (values[variant->guard->id]) return variant;
    return NULL;
}

static bool evaluate_extents(const Dim dims[3], const int64_t *values, unsigned extents[3], Error *err) {
    for (int k = 0; k < 3; k++) {
        int64_t extent = values[dims[k]->id];
        if (extent < 0 || extent > INT32_MAX)
            return error_set(err, "a tensor is too large for the GPU: its kernel needs %lld blocks", (long long)extent);
        extents[k] = (unsigned)extent;
    }
    return true;
}

// Kernels share a multiprocessor only if they divide its memory alike between L1 and shared memory. The tuned ones take
// all that they can as shared memory, and one as short as this gains more by overlapping them than from L1.
static bool is_one_wave(const Gpu *gpu, const Call *call) {
    return (double)call->grid[0] * call->grid[1] * call->grid[2] * call->block[0] <= 1024.0 * gpu->multiprocessors;
}

// A launch with resident blocks may have a grid of any whole number of its groups, as its blocks share out the work
// themselves.
static void fit_groups(const Gpu *gpu, Call *call, const Loaded *module) {
    int group = call->launch->resident_blocks, groups = MAX(module_room(gpu, module) / group, 1);
    call->grid[0] = MIN(call->grid[0], (unsigned)(groups * group));
}

bool call_size(const Gpu *gpu, Call *call, const Loaded *modules, Error *err) {
    const Launch *launch = call->launch;
    if (!evaluate_extents(launch->grid, call->values, call->grid, err) ||
        !evaluate_extents(launch->block, call->values, call->block, err) ||
        !evaluate_extents(launch->cluster, call->values, call->cluster, err))
        return false;
    if (launch->resident_blocks) fit_groups(gpu, call, &modules[launch->module]);
    call->shared_bytes = (unsigned)call->values[launch->shared_bytes->id];
    return true;
}

bool calls_add(Calls *calls, Arena *arena, const Gpu *gpu, const Variant *variant, const Loaded *modules,
               const int64_t *values, Error *err) {
    LIST_EACH (launch, variant->launches) {
        Call call = {.launch = launch, .values = values, .function = modules[launch->module].function};
        if (!call_size(gpu, &call, modules, err)) return false;
        if (call_is_empty(&call)) continue;
        call.dependent = gpu->sm >= 90 && !launch->starts_late;
        call.forgoes_cache = gpu->sm >= 90 && gpu->driver_version >= 12050 && is_one_wave(gpu, &call);
        call.parameter_bytes = launch_parameter_bytes(launch);
        call.parameters = arena_alloc(arena, MAX(call.parameter_bytes, 256)); // aligned for tensor maps
        LIST_PUSH(arena, *calls, call);
    }
    return true;
}

// With shift = 31 + ceil(log2(value)), rounding the multiplier up is exact for every numerator below 2^31.
static Divisor divisor_of(int64_t value) {
    if (value <= 0 || value > INT32_MAX) return (Divisor){.value = value};
    uint32_t shift = 31;
    while (INT64_C(1) << (shift - 31) < value) shift++;
    return (Divisor){value, (uint32_t)CEIL_DIV(INT64_C(1) << shift, value), shift};
}

static CuAddress argument_address(const Argument *argument, const int64_t *values, const Addresses *addresses) {
    CuAddress offset = (CuAddress)values[argument->value->id];
    switch (argument->buffer) {
    case MEMORY_WORKSPACE: return (CuAddress)addresses->workspace + offset;
    case MEMORY_COUNTERS: return addresses->counters + offset;
    case MEMORY_FAULT: return addresses->fault;
    default: return (CuAddress)addresses->buffers[argument->buffer] + offset;
    }
}

// The driver numbers sizes by their logarithm, from `smallest`, with 0 for none.
static int size_code(int bytes, int smallest) { return bytes ? 1 + __builtin_ctz((unsigned)(bytes / smallest)) : 0; }

static CuResult encode_map(const Gpu *gpu, void *out, const TensorMap *map, CuAddress address, const int64_t *values) {
    uint64_t sizes[MAX_MAP_RANK], strides[MAX_MAP_RANK];
    unsigned box[MAX_MAP_RANK], steps[MAX_MAP_RANK], rank = (unsigned)map->rank;
    for (int k = 0; k < map->rank; k++) {
        sizes[k] = (uint64_t)values[map->sizes[k]->id];
        strides[k] = k ? (uint64_t)values[map->strides[k]->id] : 0;
        box[k] = (unsigned)map->box[k];
        steps[k] = (unsigned)MAX(map->steps[k], 1);
    }
    int type = map->element_bytes == 8 ? CU_MAP_U64 : map->element_bytes / 2;
    int swizzle = size_code(map->swizzle, 32), promotion = size_code(map->promotion, 64);
    if (!map->im2col)
        return gpu->encode_tiled(out, type, rank, address, sizes, strides + 1, box, steps, 0, swizzle, promotion, 0);
    int lower[MAX_MAP_RANK], upper[MAX_MAP_RANK];
    for (int k = 0; k < map->rank - 2; k++) {
        lower[k] = (int)values[map->lower[k]->id];
        upper[k] = (int)values[map->upper[k]->id];
    }
    return gpu->encode_im2col(out, type, rank, address, sizes, strides + 1, lower, upper, (unsigned)map->box[0],
                              (unsigned)map->box[1], steps, 0, swizzle, promotion, 0);
}

// Drivers up to CUDA 13.1 set a bit in every map that makes TMA read past a tensor smaller than 128 KiB.
static void mend_small_map(const Gpu *gpu, uint64_t *encoded, const TensorMap *map, const int64_t *values) {
    int64_t bytes = values[map->sizes[0]->id] * map->element_bytes;
    for (int k = 1; k < map->rank; k++) bytes += (values[map->sizes[k]->id] - 1) * values[map->strides[k]->id];
    if (gpu->driver_version <= 13010 && bytes < 128 << 10) encoded[1] &= ~(UINT64_C(1) << 21);
}

// A hash of all that a call's tensor maps are made from.
static uint64_t maps_key(const Call *call, const Addresses *addresses) {
    uint64_t key = 0;
    LIST_EACH (argument, call->launch->arguments) {
        if (argument->kind != ARGUMENT_TENSOR_MAP) continue;
        const TensorMap *map = argument->map;
        int64_t words[1 + 4 * MAX_MAP_RANK], *end = words;
        *end++ = (int64_t)argument_address(argument, call->values, addresses);
        for (int k = 0; k < map->rank; k++) {
            *end++ = call->values[map->sizes[k]->id];
            if (k) *end++ = call->values[map->strides[k]->id];
            if (!map->im2col || k >= map->rank - 2) continue;
            *end++ = call->values[map->lower[k]->id];
            *end++ = call->values[map->upper[k]->id];
        }
        key = XXH3_64bits_withSeed(words, (end - words) * sizeof *words, key);
    }
    return key;
}

bool call_place(const Gpu *gpu, Call *call, const Addresses *addresses, Error *err) {
    size_t at = 0;
    uint64_t maps = maps_key(call, addresses);
    bool has_maps = maps == call->maps;
    call->maps = 0;
    LIST_EACH (argument, call->launch->arguments) {
        void *field = call->parameters + parameter_place(argument->kind, &at);
        int64_t value = call->values[argument->value->id];
        if (argument->kind == ARGUMENT_I32 || argument->kind == ARGUMENT_F32) *(int32_t *)field = (int32_t)value;
        if (argument->kind == ARGUMENT_I64) *(int64_t *)field = value;
        if (argument->kind == ARGUMENT_DIVISOR) *(Divisor *)field = divisor_of(value);
        if (!argument_is_memory(argument) || (argument->kind == ARGUMENT_TENSOR_MAP && has_maps)) continue;
        CuAddress address = argument_address(argument, call->values, addresses);
        if (argument->kind == ARGUMENT_ADDRESS)
            *(CuAddress *)field = address;
        else if (!gpu_check(gpu, encode_map(gpu, field, argument->map, address, call->values),
                            "describe a tensor to TMA", err))
            return false;
        else
            mend_small_map(gpu, field, argument->map, call->values);
    }
    call->maps = maps;
    return true;
}

// Blocks that wait for each other start all together, or they could fill the GPU with halves of groups.
int call_attributes(const Call *call, CuLaunchAttribute *attributes) {
    enum { ALL_SHARED = 100 }; // per cent
    const unsigned *cluster = call->cluster;
    int count = 0;
    if (call->forgoes_cache) attributes[count++] = (CuLaunchAttribute){CU_LAUNCH_SHARED_CARVEOUT, {ALL_SHARED}};
    if (cluster[0] * cluster[1] * cluster[2] > 1)
        attributes[count++] = (CuLaunchAttribute){CU_LAUNCH_CLUSTER, {cluster[0], cluster[1], cluster[2]}};
    if (call->launch->resident_blocks) attributes[count++] = (CuLaunchAttribute){CU_LAUNCH_COOPERATIVE, {1}};
    return count;
}

bool call_start(const Gpu *gpu, const Call *call, CuStream stream, Error *err) {
    CuLaunchAttribute attributes[MOST_CALL_ATTRIBUTES];
    CuLaunchConfig config = {.shared_bytes = call->shared_bytes, .stream = stream, .attributes = attributes};
    memcpy(config.grid, call->grid, sizeof config.grid);
    memcpy(config.block, call->block, sizeof config.block);
    config.attribute_count = call_attributes(call, attributes);
    if (call->dependent) attributes[config.attribute_count++] = (CuLaunchAttribute){CU_LAUNCH_DEPENDENT, {1}};
    void *parameters = call->parameters;
    return gpu_check(gpu, gpu->launch(&config, call->function, &parameters, NULL), "launch a kernel", err);
}
