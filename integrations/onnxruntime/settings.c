// Reads the provider's options, and finds its device and plan-build.
#include "onnxruntime/settings.h"

#include "base/file.h"
#include "base/words.h"
#include "cuda/cache.h"
#include "runtime/device.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static bool parse_switch(const char *value, bool *is_on, Error *err) {
    int chosen;
    if (!choice_parse("false|true|0|1", value, &chosen, err)) return false;
    *is_on = chosen % 2;
    return true;
}

static bool set_option(ProviderSettings *settings, const char *name, const char *value, Error *err) {
    enum { DEVICE, FP16, TUNE, MIN_SHAPES, OPT_SHAPES, MAX_SHAPES };
    int option;
    if (!choice_parse("device|fp16|tune|min_shapes|opt_shapes|max_shapes", name, &option, err)) return false;
    switch (option) {
    case DEVICE: return device_parse(value, &settings->device, err);
    case FP16: return parse_switch(value, &settings->fp16, err);
    case TUNE: return parse_switch(value, &settings->tune, err);
    case MIN_SHAPES: return shapes_parse(settings->arena, value, &settings->ranges.min, err);
    case OPT_SHAPES: return shapes_parse(settings->arena, value, &settings->ranges.opt, err);
    default: return shapes_parse(settings->arena, value, &settings->ranges.max, err);
    }
}

// ONNX Runtime keeps a provider's options among the session's, under a prefix.
static bool read_options(ProviderSettings *settings, const OrtSessionOptions *options, Error *err) {
    static const char prefix[] = "ep." PROVIDER_NAME ".";
    const Ort *ort = settings->ort;
    OrtPairs *pairs;
    if (!ort_check(ort, ort->GetSessionOptionsConfigEntries(options, &pairs), err)) return false;
    const char *const *keys, *const *values;
    size_t count;
    bool done = true;
    ort->GetKeyValuePairs(pairs, &keys, &values, &count);
    for (size_t i = 0; done && i < count; i++) {
        if (strncasecmp(keys[i], prefix, strlen(prefix)) != 0) continue;
        const char *name = keys[i] + strlen(prefix);
        done = set_option(settings, name, values[i], err) || error_context(err, "the option %s", name);
    }
    ort->ReleaseKeyValuePairs(pairs);
    return done;
}

// It must be of this library's own release, so PATH is not searched.
static const char *find_builder(Arena *arena, Error *err) {
    enum { FOLDERS_UP = 3 }; // as from /usr/lib/x86_64-linux-gnu/ to /usr/
    Dl_info library;
    char path[PATH_MAX];
    if (!dladdr((void *)find_builder, &library) || !realpath(library.dli_fname, path)) {
        error_errno(err, "cannot find the provider's own file");
        return NULL;
    }
    const char *folder = path;
    for (int i = 0; i < FOLDERS_UP; i++) {
        folder = path_folder(arena, folder);
        const char *builder = arena_printf(arena, "%s/bin/plan-build", folder);
        if (!access(builder, X_OK)) return builder;
    }
    error_set(err, "there is no bin/plan-build beside the folder of %s", path);
    error_hint(err, "load the provider from where it was installed or built, and not a copy of it");
    return NULL;
}

bool settings_read(ProviderSettings *settings, const OrtSessionOptions *options, Error *err) {
    settings->device = DEVICE_ANY;
    settings->tune = true;
    Mapping builder;
    if (!read_options(settings, options, err) || !device_resolve(&settings->device, &settings->sm, err) ||
        !(settings->builder = find_builder(settings->arena, err)) || !file_map(settings->builder, &builder, err))
        return false;
    settings->builder_key = cache_key(settings->arena, builder.data, builder.bytes);
    file_unmap(&builder);
    const char *cache = cache_folder(settings->arena);
    settings->cache = cache ? arena_printf(settings->arena, "%s", cache) : NULL;
    return true;
}
