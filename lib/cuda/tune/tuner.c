// Runs trials on random data.
#include "cuda/tune/tuner.h"
#include "cuda/cache.h"
#include "cuda/tune/timings.h"
#include "runtime/cuda/call.h"

#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { PATTERN_BYTES = 1 << 20, RESERVED_BYTES = MAX_COUNTERS * sizeof(uint32_t) + BUFFER_ALIGNMENT };

// A trial that the cache does not know.
typedef struct Pending {
    const Trial *trial;
    const char *key;
    const int64_t *values;
    size_t read_bytes, written_bytes;
} Pending;

typedef struct Tuner {
    Arena arena;
    Program *program;
    Gpu gpu;
    const Nvrtc *nvrtc;
    Map sizes;                // every Dim's value, by size class
    const char **module_keys; // as they are needed
    LIST(Pending) pending;
    Loaded *loaded;
    CuStream stream;
    // The counters and the fault word, then what trials read, which stays random, then what they write.
    CuAddress pool;
    size_t read_bytes, written_bytes;
    void **buffers;
} Tuner;

static const int64_t *trial_values(Tuner *tuner, const Trial *trial) {
    const DimPool *pool = tuner->program->dims;
    void **slot = map_slot(&tuner->sizes, &trial->symbols, sizeof trial->symbols);
    if (!*slot)
        dim_evaluate_all(pool, pool->nodes.count, trial->symbols,
                         *slot = NEW_ARRAY(&tuner->arena, int64_t, pool->nodes.count));
    return *slot;
}

static void describe_dims(Text *text, const Dim *dims, int count, const int64_t *values) {
    for (int k = 0; k < count; k++) text_printf(text, " %lld", dims[k] ? (long long)values[dims[k]->id] : 0);
}

// Covers all that decides a trial's time: the card, the code and the sizes. Equal layers thus share one timing.
static const char *trial_key(Tuner *tuner, const Trial *trial, const int64_t *values) {
    Text text = {.arena = &tuner->arena};
    text_printf(&text, "%s", tuner->gpu.name);
    LIST_EACH (launch, trial->variant->launches) {
        const char **key = &tuner->module_keys[launch->module];
        if (!*key)
            *key = nvrtc_key(tuner->nvrtc, &tuner->arena, tuner->program->code->modules.items[launch->module].source);
        text_printf(&text, " %s", *key);
        describe_dims(&text, launch->grid, 3, values);
        describe_dims(&text, &launch->shared_bytes, 1, values);
        LIST_EACH (argument, launch->arguments) {
            if (argument->kind != ARGUMENT_F32 && !argument_is_memory(argument))
                describe_dims(&text, &argument->value, 1, values);
            if (argument->map) describe_dims(&text, argument->map->sizes, argument->map->rank, values);
            if (argument->map) describe_dims(&text, argument->map->strides, argument->map->rank, values);
        }
    }
    return cache_key(&tuner->arena, text.chars, text.length);
}

static size_t take(size_t *used, int64_t bytes) {
    size_t start = *used;
    *used += ROUND_UP((size_t)bytes, 1024);
    return start;
}

// The buffer that counts a trial's packed tokens, or -1. It cannot hold noise, nor can the one that maps its masks.
static int counts_buffer(const Tuner *tuner, const Trial *trial) {
    const Kernel *kernel = &tuner->program->kernels.items[trial->kernel];
    const Access *counts = kernel_counts(kernel) ?: kernel->live_rows;
    return counts ? counts->buffer : -1;
}

static int map_buffer(const Tuner *tuner, const Trial *trial) {
    return trial->variant->trial_map ? tuner->program->kernels.items[trial->kernel].operands[ATTENTION_MAP].buffer : -1;
}

// Whether the weight may be a table of positions, which a kernel need not check. It cannot hold noise either.
static bool may_hold_positions(const Tuner *tuner, int buffer) {
    const Value *constant = tuner->program->buffers.items[buffer].constant;
    return constant && (constant->type == TYPE_I32 || constant->type == TYPE_I64);
}

// Gives each of the trial's buffers a place in the pool, and counts their bytes. The workspace comes first.
static void lay_out(Tuner *tuner, Pending *pending) {
    const Variant *variant = pending->trial->variant;
    char *read = (char *)tuner->pool + RESERVED_BYTES, *written = read + tuner->read_bytes; // NOLINT(*-int-to-ptr)
    pending->read_bytes = pending->written_bytes = 0;
    take(&pending->written_bytes, pending->values[variant->workspace_bytes->id]);
    int counts = counts_buffer(tuner, pending->trial), map = map_buffer(tuner, pending->trial);
    if (counts >= 0) tuner->buffers[counts] = NULL;
    if (map >= 0) tuner->buffers[map] = NULL;
    for (int placing = 0; placing < 2; placing++) {
        LIST_EACH (launch, variant->launches) {
            LIST_EACH (argument, launch->arguments) {
                if (!argument_names_buffer(argument)) continue;
                void **address = &tuner->buffers[argument->buffer];
                int64_t bytes = pending->values[tuner->program->buffers.items[argument->buffer].bytes->id];
                if (!placing)
                    *address = NULL;
                else if (!*address && (argument->written || argument->buffer == counts || argument->buffer == map ||
                                       may_hold_positions(tuner, argument->buffer) ||
                                       (variant->sparse_weights && argument->buffer == *variant->sparse_weights)))
                    *address = written + take(&pending->written_bytes, bytes);
                else if (!*address)
                    *address = read + take(&pending->read_bytes, bytes);
            }
        }
    }
}

static CuResult repeat(Tuner *tuner, CuAddress start, const uint8_t *pattern, size_t pattern_bytes, size_t bytes) {
    const Gpu *gpu = &tuner->gpu;
    CuResult result = gpu->copy(start, (CuAddress)pattern, MIN(bytes, pattern_bytes), tuner->stream);
    for (size_t done = pattern_bytes; !result && done < bytes; done *= 2)
        result = gpu->copy(start + done, start, MIN(done, bytes - done), tuner->stream);
    return result ?: gpu->stream_synchronize(tuner->stream);
}

// Zeros would run faster than real data. With the top bit of each exponent clear, the bytes are small numbers in
// every float format.
static CuResult randomize(Tuner *tuner, size_t bytes) {
    uint8_t *pattern = arena_alloc(&tuner->arena, PATTERN_BYTES);
    uint32_t state = 1;
    for (int i = 0; i < PATTERN_BYTES; i++) pattern[i] = (state = state * 1664525 + 1013904223) >> 24 & 0xbf;
    return tuner->gpu.fill(tuner->pool, 0, RESERVED_BYTES, tuner->stream)
               ?: repeat(tuner, tuner->pool + RESERVED_BYTES, pattern, PATTERN_BYTES, bytes);
}

static bool make_pool(Tuner *tuner, Error *err) {
    size_t available = 0, total = 0;
    tuner->gpu.memory_info(&available, &total);
    LIST_EACH (pending, tuner->pending) {
        lay_out(tuner, pending);
        if (MAX(pending->read_bytes, pending->written_bytes) > available / 3) {
            pending->trial = NULL;
            continue;
        }
        tuner->read_bytes = MAX(tuner->read_bytes, pending->read_bytes);
        tuner->written_bytes = MAX(tuner->written_bytes, pending->written_bytes);
    }
    size_t bytes = tuner->read_bytes + tuner->written_bytes;
    return gpu_allocate(&tuner->gpu, &tuner->pool, RESERVED_BYTES + bytes, err) &&
           gpu_check(&tuner->gpu, randomize(tuner, bytes), "fill GPU memory", err);
}

static Compilation *compile_pending(Tuner *tuner) {
    Program *program = tuner->program;
    LIST(Module *) modules = {0};
    bool *listed = NEW_ARRAY(&tuner->arena, bool, program->code->modules.count);
    LIST_EACH (pending, tuner->pending) {
        LIST_EACH (launch, pending->trial->variant->launches) {
            if (!listed[launch->module])
                LIST_PUSH(&tuner->arena, modules, &program->code->modules.items[launch->module]);
            listed[launch->module] = true;
        }
    }
    return nvrtc_start(tuner->nvrtc, program->arena, modules.items, modules.count);
}

// Says that no token is padding, and hides only the keys that positions do.
static CuResult fill_counts(Tuner *tuner, const Pending *pending, int buffer, const void *map) {
    if (buffer < 0 || !tuner->buffers[buffer]) return 0;
    size_t bytes = pending->values[tuner->program->buffers.items[buffer].bytes->id];
    int32_t *counts = arena_alloc(&tuner->arena, bytes);
    for (size_t i = 0; i < bytes / sizeof *counts; i++) counts[i] = (int32_t)i + 1;
    if (map) memcpy(counts, map, bytes);
    return tuner->gpu.copy((CuAddress)tuner->buffers[buffer], (CuAddress)counts, bytes, tuner->stream);
}

static CuResult count_all_tokens(Tuner *tuner, const Pending *pending) {
    const Trial *trial = pending->trial;
    return fill_counts(tuner, pending, counts_buffer(tuner, trial), NULL)
               ?: fill_counts(tuner, pending, map_buffer(tuner, trial), trial->variant->trial_map);
}

static CuResult zero_positions(Tuner *tuner, const Pending *pending) {
    CuResult result = 0;
    LIST_EACH (launch, pending->trial->variant->launches) {
        LIST_EACH (argument, launch->arguments) {
            if (result || !argument_names_buffer(argument) || !may_hold_positions(tuner, argument->buffer)) continue;
            size_t bytes = pending->values[tuner->program->buffers.items[argument->buffer].bytes->id];
            result = tuner->gpu.fill((CuAddress)tuner->buffers[argument->buffer], 0, bytes, tuner->stream);
        }
    }
    return result;
}

// Another process's turn on the card looks like a very slow kernel. So a time far past its estimate is taken again.
static bool time_undisturbed(const Tuner *tuner, const Calls *calls, double estimate, double *seconds, Error *err) {
    enum { MOST_TRIES = 3, SUSPECT_RATIO = 2 };
    *seconds = INFINITY;
    for (int tries = 0; tries < MOST_TRIES && (!tries || *seconds * 1e6 > SUSPECT_RATIO * estimate); tries++) {
        double taken;
        if (!calls_time(&tuner->gpu, calls->items, calls->count, tuner->stream, &taken, err)) return false;
        const double nearly = 0.9;
        bool agrees = taken > nearly * *seconds && nearly * taken < *seconds;
        *seconds = fmin(*seconds, taken);
        if (agrees) break;
    }
    return true;
}

// Sparse weights lie among their places, and any four bits of those must name two of a group in rising order.
static CuResult fill_sparse_weights(Tuner *tuner, const Pending *pending) {
    static const uint8_t places[] = {0x4, 0x8, 0x9, 0xc, 0xd, 0xe};
    const int *buffer = pending->trial->variant->sparse_weights;
    if (!buffer) return 0;
    uint8_t pattern[4093]; // a prime, so that no two rows are alike
    for (uint32_t i = 0, state = 1; i < sizeof pattern; i++) {
        state = state * 1664525 + 1013904223;
        pattern[i] = places[(state >> 16) % COUNT_OF(places)] | places[(state >> 24) % COUNT_OF(places)] << 4;
    }
    return repeat(tuner, (CuAddress)tuner->buffers[*buffer], pattern, sizeof pattern,
                  pending->values[tuner->program->buffers.items[*buffer].bytes->id]);
}

static bool run_trial(Tuner *tuner, Pending *pending, double *seconds, Error *err) {
    const Gpu *gpu = &tuner->gpu;
    const Variant *variant = pending->trial->variant;
    LIST_EACH (launch, variant->launches)
        if (!module_load(gpu, tuner->program->code, launch, tuner->loaded, err)) return false;
    lay_out(tuner, pending);
    if (!gpu_check(gpu, zero_positions(tuner, pending) ?: count_all_tokens(tuner, pending) ?: fill_sparse_weights(tuner, pending), "fill GPU memory", err))
        return false;
    Addresses addresses = {.buffers = tuner->buffers,
                           .workspace =
                               (char *)tuner->pool + RESERVED_BYTES + tuner->read_bytes, // NOLINT(*-int-to-ptr)
                           .counters = tuner->pool + BUFFER_ALIGNMENT,
                           .fault = tuner->pool};
    Calls calls = {0};
    if (!calls_add(&calls, &tuner->arena, gpu, variant, tuner->loaded, pending->values, err)) return false;
    LIST_EACH (call, calls)
        if (!call_place(gpu, call, &addresses, err)) return false;
    return time_undisturbed(tuner, &calls, pending->trial->microseconds, seconds, err);
}

static bool run_trials(Tuner *tuner, json_t *times, Error *err) {
    const Gpu *gpu = &tuner->gpu;
    if (!gpu_check(gpu, gpu->stream_create(&tuner->stream, CU_STREAM_NON_BLOCKING), "make a stream", err) ||
        !make_pool(tuner, err))
        return false;
    LIST_EACH (pending, tuner->pending) {
        double seconds;
        if (!pending->trial) continue;
        if (!run_trial(tuner, pending, &seconds, err))
            return error_context(err, "timing %s", pending->trial->candidate.name);
        json_object_set_new(times, pending->key, json_real(round(seconds * 1e9) / 1e3));
    }
    return true;
}

// Builds that run side by side take turns to time, or each would time the others too. Gives a file to close, or -1.
static int await_turn(Arena *arena) {
    const char *folder = cache_folder(arena);
    int turn = folder ? open(folder, O_RDONLY | O_CLOEXEC) : -1;
    if (turn >= 0) flock(turn, LOCK_EX);
    return turn;
}

static bool measure(Tuner *tuner, json_t *times, Error *err) {
    Gpu *gpu = &tuner->gpu;
    int module_count = tuner->program->code->modules.count;
    Compilation *compilation = compile_pending(tuner);
    bool opened = gpu_open(gpu, err);
    if (!nvrtc_finish(compilation, err) || !opened) return false;
    tuner->loaded = NEW_ARRAY(&tuner->arena, Loaded, module_count);
    tuner->buffers = NEW_ARRAY(&tuner->arena, void *, tuner->program->buffers.count);
    GpuVisit visit = gpu_enter(gpu);
    int turn = await_turn(&tuner->arena);
    bool ok = run_trials(tuner, times, err);
    if (turn >= 0) close(turn);
    for (int i = 0; i < module_count; i++) module_unload(gpu, &tuner->loaded[i]);
    if (tuner->pool) gpu->release(tuner->pool);
    if (tuner->stream) gpu->stream_destroy(tuner->stream);
    gpu_leave(visit);
    return ok;
}

// Gives each trial's key.
static const char **find_pending(Tuner *tuner, const Trials *trials, const json_t *times) {
    const char **keys = NEW_ARRAY(&tuner->arena, const char *, trials->count);
    Map seen = {.arena = &tuner->arena};
    for (int i = 0; i < trials->count; i++) {
        const int64_t *values = trial_values(tuner, trials->items[i]);
        keys[i] = trial_key(tuner, trials->items[i], values);
        if (json_is_number(json_object_get(times, keys[i])) || map_get(&seen, keys[i])) continue;
        map_put(&seen, keys[i], keys[i]);
        LIST_PUSH(&tuner->arena, tuner->pending,
                  (Pending){.trial = trials->items[i], .key = keys[i], .values = values});
    }
    return keys;
}

bool tuner_time(Program *program, const Gpu *card, const Nvrtc *nvrtc, const Trials *trials, const char *cache,
                Error *err) {
    if (cache && !timings_check(cache, err)) return false;
    Tuner tuner = {.program = program, .gpu = *card, .nvrtc = nvrtc};
    tuner.sizes.arena = &tuner.arena;
    tuner.module_keys = NEW_ARRAY(&tuner.arena, const char *, program->code->modules.count);
    const char *folder = cache_folder(&tuner.arena);
    const char *path = cache || !folder ? cache : arena_printf(&tuner.arena, "%s/timings.json", folder);
    json_t *times = timings_read(path);
    const char **keys = find_pending(&tuner, trials, times);
    bool ok = tuner.pending.count == 0 || measure(&tuner, times, err);
    // The default cache is only a convenience, but one that the user named has to be written.
    if (ok && tuner.pending.count && path) ok = timings_write(path, times, err) || !cache;
    for (int i = 0; i < trials->count; i++) {
        const json_t *time = json_object_get(times, keys[i]);
        if (json_is_number(time)) trials->items[i]->microseconds = json_number_value(time);
    }
    json_decref(times);
    arena_free(&tuner.arena);
    return ok;
}
