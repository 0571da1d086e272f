// Times the heats that the cache does not know.
#include "cuda/tune/tuner.h"
#include "cuda/cache.h"
#include "cuda/tune/playground.h"
#include "cuda/tune/timings.h"

#include <fcntl.h>
#include <math.h>
#include <sys/file.h>
#include <unistd.h>

enum { YARDSTICK_MICROSECONDS = 1000 };

// A heat that the cache does not know.
typedef struct Pending {
    const Heat *heat;
    const char *key;
    const int64_t *values;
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

static void describe_launch(Tuner *tuner, Text *text, const Launch *launch, const int64_t *values) {
    const char **key = &tuner->module_keys[launch->module];
    if (!*key)
        *key = nvrtc_key(tuner->nvrtc, &tuner->arena, tuner->program->code->modules.items[launch->module].source);
    text_printf(text, " %s", *key);
    describe_dims(text, launch->grid, 3, values);
    describe_dims(text, &launch->shared_bytes, 1, values);
    LIST_EACH (argument, launch->arguments) {
        if (argument->kind != ARGUMENT_F32 && !argument_is_memory(argument))
            describe_dims(text, &argument->value, 1, values);
        if (argument->map) describe_dims(text, argument->map->sizes, argument->map->rank, values);
        if (argument->map) describe_dims(text, argument->map->strides, argument->map->rank, values);
    }
}

// Covers all that decides a heat's time: the card, the code and the sizes. Equal layers thus share one timing.
static const char *heat_key(Tuner *tuner, const Heat *heat, const int64_t *values) {
    Text text = {.arena = &tuner->arena};
    text_printf(&text, "%s", tuner->gpu.name);
    for (; heat; heat = heat->yardstick)
        LIST_EACH (trial, heat->trials)
            LIST_EACH (launch, (*trial)->variant->launches) describe_launch(tuner, &text, launch, values);
    return cache_key(&tuner->arena, text.chars, text.length);
}

static Compilation *compile_pending(Tuner *tuner) {
    Program *program = tuner->program;
    LIST(Module *) modules = {0};
    bool *listed = NEW_ARRAY(&tuner->arena, bool, program->code->modules.count);
    LIST_EACH (pending, tuner->pending) {
        for (const Heat *heat = pending->heat; heat; heat = heat->yardstick)
            LIST_EACH (trial, heat->trials)
                LIST_EACH (launch, (*trial)->variant->launches) listed[launch->module] = true;
    }
    LIST_EACH (module, program->code->modules)
        if (listed[module - program->code->modules.items]) LIST_PUSH(&tuner->arena, modules, module);
    return nvrtc_start(tuner->nvrtc, program->arena, modules.items, modules.count);
}

// Another process's turn on the card looks like a very slow kernel. So a time far past its estimate is taken again.
static bool time_undisturbed(const Playground *ground, const Calls *calls, double estimate, double *seconds,
                             Error *err) {
    enum { MOST_TRIES = 3, SUSPECT_RATIO = 2 };
    *seconds = INFINITY;
    for (int tries = 0; tries < MOST_TRIES && (!tries || *seconds * 1e6 > SUSPECT_RATIO * estimate); tries++) {
        double taken;
        if (!calls_time(ground->gpu, calls->items, calls->count, ground->stream, &taken, err)) return false;
        const double nearly = 0.9;
        bool agrees = taken > nearly * *seconds && nearly * taken < *seconds;
        *seconds = fmin(*seconds, taken);
        if (agrees) break;
    }
    return true;
}

static bool time_heat(Tuner *tuner, Playground *ground, const Heat *heat, const int64_t *values, double *seconds,
                      Error *err) {
    const Gpu *gpu = &tuner->gpu;
    Calls calls = {0};
    LIST_EACH (trial, heat->trials) {
        const Variant *variant = (*trial)->variant;
        LIST_EACH (launch, variant->launches)
            if (!module_load(gpu, tuner->program->code, launch, tuner->loaded, err)) return false;
        if (!calls_add(&calls, &tuner->arena, gpu, variant, tuner->loaded, values, err)) return false;
    }
    Addresses addresses;
    if (!playground_set_up(ground, heat, values, &addresses, err)) return false;
    LIST_EACH (call, calls)
        if (!call_place(gpu, call, &addresses, err)) return false;
    return time_undisturbed(ground, &calls, heat->microseconds, seconds, err);
}

// A heat with a yardstick is remembered as the microseconds that it takes for each millisecond of that one's.
static bool run_heat(Tuner *tuner, Playground *ground, const Pending *pending, json_t *times, Error *err) {
    const Heat *heat = pending->heat;
    double unit = YARDSTICK_MICROSECONDS * 1e-6, yardstick = unit, seconds;
    if ((heat->yardstick && !time_heat(tuner, ground, heat->yardstick, pending->values, &yardstick, err)) ||
        !time_heat(tuner, ground, heat, pending->values, &seconds, err))
        return error_context(err, "timing %s", heat->yardstick ? "a run" : heat->trials.items[0]->candidate.name);
    if (yardstick > 0)
        json_object_set_new(times, pending->key, json_real(round(seconds * unit / yardstick * 1e9) / 1e3));
    return true;
}

static bool run_heats(Tuner *tuner, Playground *ground, json_t *times, Error *err) {
    size_t available = 0, total = 0;
    tuner->gpu.memory_info(&available, &total);
    LIST_EACH (pending, tuner->pending)
        for (const Heat *heat = pending->heat; heat; heat = heat->yardstick)
            if (!playground_reserve(ground, heat, pending->values, available)) pending->heat = NULL;
    if (!playground_open(ground, err)) return false;
    LIST_EACH (pending, tuner->pending)
        if (pending->heat && !run_heat(tuner, ground, pending, times, err)) return false;
    return true;
}

// Builds that run side by side take turns to time, or each would time the others too. Gives a file to close, or -1.
static int await_turn(Arena *arena) {
    const char *folder = cache_folder(arena);
    int turn = folder ? open(folder, O_RDONLY | O_CLOEXEC) : -1;
    if (turn >= 0) flock(turn, LOCK_EX);
    return turn;
}

static bool run_in_turn(Tuner *tuner, json_t *times, Error *err) {
    const Gpu *gpu = &tuner->gpu;
    CuStream stream;
    if (!gpu_check(gpu, gpu->stream_create(&stream, CU_STREAM_NON_BLOCKING), "make a stream", err)) return false;
    Playground ground = playground_new(&tuner->arena, tuner->program, gpu, stream);
    int turn = await_turn(&tuner->arena);
    bool ok = run_heats(tuner, &ground, times, err);
    if (turn >= 0) close(turn);
    playground_close(&ground);
    gpu->stream_destroy(stream);
    return ok;
}

static bool measure(Tuner *tuner, json_t *times, Error *err) {
    Gpu *gpu = &tuner->gpu;
    int module_count = tuner->program->code->modules.count;
    Compilation *compilation = compile_pending(tuner);
    bool opened = gpu_open(gpu, err);
    if (!nvrtc_finish(compilation, err) || !opened) return false;
    tuner->loaded = NEW_ARRAY(&tuner->arena, Loaded, module_count);
    GpuVisit visit = gpu_enter(gpu);
    bool ok = run_in_turn(tuner, times, err);
    for (int i = 0; i < module_count; i++) module_unload(gpu, &tuner->loaded[i]);
    gpu_leave(visit);
    return ok;
}

// Gives each heat's key.
static const char **find_pending(Tuner *tuner, const Heats *heats, const json_t *times) {
    const char **keys = NEW_ARRAY(&tuner->arena, const char *, heats->count);
    Map seen = {.arena = &tuner->arena};
    for (int i = 0; i < heats->count; i++) {
        const int64_t *values = trial_values(tuner, heats->items[i]->trials.items[0]);
        keys[i] = heat_key(tuner, heats->items[i], values);
        if (json_is_number(json_object_get(times, keys[i])) || map_get(&seen, keys[i])) continue;
        map_put(&seen, keys[i], keys[i]);
        LIST_PUSH(&tuner->arena, tuner->pending, (Pending){heats->items[i], keys[i], values});
    }
    return keys;
}

bool tuner_time(const Timekeeper *timing, const Heats *heats, Error *err) {
    const char *cache = timing->cache;
    if (cache && !timings_check(cache, err)) return false;
    Tuner tuner = {.program = timing->program, .gpu = *timing->card, .nvrtc = timing->nvrtc};
    tuner.sizes.arena = &tuner.arena;
    tuner.module_keys = NEW_ARRAY(&tuner.arena, const char *, tuner.program->code->modules.count);
    const char *folder = cache_folder(&tuner.arena);
    const char *path = cache || !folder ? cache : arena_printf(&tuner.arena, "%s/timings.json", folder);
    json_t *times = timings_read(path);
    const char **keys = find_pending(&tuner, heats, times);
    bool ok = tuner.pending.count == 0 || measure(&tuner, times, err);
    // The default cache is only a convenience, but one that the user named has to be written.
    if (ok && tuner.pending.count && path) ok = timings_write(path, times, err) || !cache;
    for (int i = 0; i < heats->count; i++) {
        const json_t *time = json_object_get(times, keys[i]);
        Heat *heat = heats->items[i];
        if (heat->yardstick)
            heat->share = json_number_value(time) / YARDSTICK_MICROSECONDS;
        else if (json_is_number(time))
            heat->microseconds = json_number_value(time);
    }
    json_decref(times);
    arena_free(&tuner.arena);
    return ok;
}
