// Loads NVRTC and compiles sources, with the tactics' templates as their headers.
#include "cuda/nvrtc.h"
#include "base/file.h"
#include "cuda/cache.h"
#include "cuda/toolkit.h"
#include "cuda/workers.h"
#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name, *text;
} embedded[] = {
#include "cuda/kernels.inc"
};

typedef struct NvrtcProgram *NvrtcProgram;

struct Nvrtc {
    int (*create)(NvrtcProgram *, const char *source, const char *name, int count, const char *const *headers,
                  const char *const *names);
    int (*compile)(NvrtcProgram, int count, const char *const *options);
    int (*log_bytes)(NvrtcProgram, size_t *), (*log)(NvrtcProgram, char *);
    int (*image_bytes)(NvrtcProgram, size_t *), (*image)(NvrtcProgram, char *);
    int (*destroy)(NvrtcProgram *);
    int version; // such as 13000
    bool portable;
    LIST(const char *) options;
    const char *cache, *dump;
};

static bool find_functions(Nvrtc *nvrtc, void *library) {
    const struct {
        void *function;
        const char *name;
    } wanted[] = {{&nvrtc->create, "nvrtcCreateProgram"},
                  {&nvrtc->compile, "nvrtcCompileProgram"},
                  {&nvrtc->log_bytes, "nvrtcGetProgramLogSize"},
                  {&nvrtc->log, "nvrtcGetProgramLog"},
                  {&nvrtc->image_bytes, nvrtc->portable ? "nvrtcGetPTXSize" : "nvrtcGetCUBINSize"},
                  {&nvrtc->image, nvrtc->portable ? "nvrtcGetPTX" : "nvrtcGetCUBIN"},
                  {&nvrtc->destroy, "nvrtcDestroyProgram"}};
    for (int i = 0; i < COUNT_OF(wanted); i++)
        if (!(*(void **)wanted[i].function = dlsym(library, wanted[i].name))) return false;
    return true;
}

Nvrtc *nvrtc_open(Arena *arena, const Target *target, NvrtcWish wish, Error *err) {
    Nvrtc *nvrtc = NEW(arena, Nvrtc);
    nvrtc->portable = target->sm > NEWEST_NATIVE_SM || (target->sm < NEWEST_NATIVE_SM && getenv("QUENCH_OLDER_SM"));
    void *library = nvrtc_find(arena, wish, &nvrtc->version, err);
    if (!library) return NULL;
    if (!find_functions(nvrtc, library)) {
        error_set(err, "NVRTC %d.%d lacks a function: %s", cuda_major(nvrtc->version), cuda_minor(nvrtc->version),
                  dlerror());
        return NULL;
    }
    // PTX is assembled as well, or nothing would check its inline statements before the user's driver does.
    LIST_PUSH(arena, nvrtc->options,
              arena_printf(arena, "--gpu-architecture=sm_%d%s", MIN(target->sm, NEWEST_NATIVE_SM),
                           target->hopper ? "a" : ""));
    LIST_PUSH(arena, nvrtc->options, "-std=c++17");
    LIST_PUSH(arena, nvrtc->options, "-default-device");
    if (nvrtc->version >= 12040) LIST_PUSH(arena, nvrtc->options, "--minimal");
    if (nvrtc->version >= 12090) LIST_PUSH(arena, nvrtc->options, "--no-cache");
    nvrtc->cache = cache_folder(arena);
    nvrtc->dump = getenv("QUENCH_DUMP");
    return nvrtc;
}

int nvrtc_version(const Nvrtc *nvrtc) { return nvrtc->version; }

// Machine code loads on any driver of the same major version; PTX needs one at least as new as its compiler.
int nvrtc_driver_version(const Nvrtc *nvrtc) { return nvrtc->portable ? nvrtc->version : nvrtc->version / 1000 * 1000; }

typedef struct Headers {
    int count;
    const char *names[COUNT_OF(embedded)], *texts[COUNT_OF(embedded)];
    bool taken[COUNT_OF(embedded)];
} Headers;

// Adds the embedded files that a text includes, directly or not.
static void find_headers(const char *text, Headers *headers) {
    static const char directive[] = "#include \"";
    while ((text = strstr(text, directive))) {
        text += strlen(directive);
        size_t length = strcspn(text, "\"");
        for (int i = 0; i < COUNT_OF(embedded); i++) {
            if (headers->taken[i] || strncmp(embedded[i].name, text, length) != 0 || embedded[i].name[length]) continue;
            headers->taken[i] = true;
            headers->names[headers->count] = embedded[i].name;
            headers->texts[headers->count++] = embedded[i].text;
            find_headers(embedded[i].text, headers);
        }
    }
}

const char *source_key(Arena *arena, const char *source) {
    Headers headers = {0};
    find_headers(source, &headers);
    Text all = {.arena = arena};
    text_printf(&all, "%s", cache_key(arena, source, strlen(source)));
    for (int i = 0; i < headers.count; i++)
        text_printf(&all, " %s", cache_key(arena, headers.texts[i], strlen(headers.texts[i])));
    return cache_key(arena, all.chars, all.length);
}

const char *nvrtc_key(const Nvrtc *nvrtc, Arena *arena, const char *source) {
    Text all = {.arena = arena};
    text_printf(&all, "%d%s %s", nvrtc->version, nvrtc->portable ? " ptx" : "", source_key(arena, source));
    LIST_EACH (option, nvrtc->options) text_printf(&all, " %s", *option);
    return cache_key(arena, all.chars, all.length);
}

static bool report_failure(const Nvrtc *nvrtc, Arena *arena, NvrtcProgram program, const Module *module, Error *err) {
    size_t bytes = 0;
    nvrtc->log_bytes(program, &bytes);
    char *log = arena_alloc(arena, bytes + 1);
    nvrtc->log(program, log);
    const char *first = strstr(log, "error");
    while (first && first > log && first[-1] != '\n') first--;
    error_set(err, "NVRTC cannot compile the %s kernel: %s", module->entry, first ? first : log);
    return error_hint(err, "QUENCH_DUMP=folder keeps each kernel's source");
}

static const void *run_compiler(const Nvrtc *nvrtc, Arena *arena, const Module *module, size_t *bytes, Error *err) {
    Headers headers = {0};
    find_headers(module->source, &headers);
    NvrtcProgram program;
    if (nvrtc->create(&program, module->source, "generated.cu", headers.count, headers.texts, headers.names) != 0) {
        error_set(err, "NVRTC cannot start on the %s kernel", module->entry);
        return NULL;
    }
    char *image = NULL;
    if (nvrtc->compile(program, nvrtc->options.count, nvrtc->options.items) == 0 &&
        nvrtc->image_bytes(program, bytes) == 0)
        nvrtc->image(program, image = arena_alloc(arena, *bytes));
    else
        report_failure(nvrtc, arena, program, module, err);
    nvrtc->destroy(&program);
    return image;
}

struct Compilation {
    const Nvrtc *nvrtc;
    Arena arena, *images;
    LIST(Module *) all, missing;
    Workers *workers;
};

// What a job gives in place of an image, so that the other jobs go on. No image starts with a zero.
typedef struct Refusal {
    char zero;
    Error err;
} Refusal;

static const void *compile_missing(void *context, int number, Arena *arena, size_t *bytes, Error *err) {
    const Compilation *compilation = context;
    const Nvrtc *nvrtc = compilation->nvrtc;
    const Module *module = compilation->missing.items[number];
    Refusal *refusal = NEW(arena, Refusal);
    (void)err;
    const void *image = run_compiler(nvrtc, arena, module, bytes, &refusal->err);
    if (image)
        cache_write(nvrtc->cache, nvrtc_key(nvrtc, arena, module->source), image, *bytes);
    else
        *bytes = sizeof *refusal;
    return image ?: refusal;
}

// The longest go first, so that no core is left waiting for one at the end.
static int by_length(const void *a, const void *b) {
    return (int)strlen((*(Module *const *)b)->source) - (int)strlen((*(Module *const *)a)->source);
}

Compilation *nvrtc_start(const Nvrtc *nvrtc, Arena *images, Module *const *modules, int count) {
    Arena own = {0};
    Compilation *compilation = NEW(&own, Compilation);
    *compilation = (Compilation){.nvrtc = nvrtc, .arena = own, .images = images};
    Arena *arena = &compilation->arena;
    for (int i = 0; i < count; i++) {
        Module *module = modules[i];
        LIST_PUSH(arena, compilation->all, module);
        if (!module->image)
            module->image =
                cache_read(images, nvrtc->cache, nvrtc_key(nvrtc, arena, module->source), &module->image_bytes);
        if (!module->image) LIST_PUSH(arena, compilation->missing, module);
    }
    if (compilation->missing.count)
        qsort(compilation->missing.items, compilation->missing.count, sizeof(Module *), by_length);
    compilation->workers = workers_start(arena, compilation->missing.count, compile_missing, compilation);
    return compilation;
}

static bool dump(const Nvrtc *nvrtc, Arena *arena, const Module *module, Error *err) {
    const char *stem =
        arena_printf(arena, "%s/%s-%.8s", nvrtc->dump, module->entry, nvrtc_key(nvrtc, arena, module->source));
    const char *image = arena_printf(arena, "%s.%s", stem, nvrtc->portable ? "ptx" : "cubin");
    return file_write(arena_printf(arena, "%s.cu", stem), module->source, strlen(module->source), err) &&
           (!module->image || file_write(image, module->image, module->image_bytes, err));
}

bool nvrtc_finish(Compilation *compilation, Error *err) {
    Arena arena = compilation->arena;
    WorkResult *results = NEW_ARRAY(&arena, WorkResult, compilation->missing.count);
    bool ok = workers_finish(compilation->workers, compilation->images, results, err);
    for (int i = 0; i < compilation->missing.count; i++) {
        Module *module = compilation->missing.items[i];
        const Refusal *refusal = results[i].data;
        module->is_refused = refusal && !*(const char *)results[i].data;
        if (module->is_refused && ok) *err = refusal->err;
        ok &= !module->is_refused;
        module->image = module->is_refused ? NULL : results[i].data;
        module->image_bytes = results[i].bytes;
    }
    if (compilation->missing.count) cache_trim(compilation->nvrtc->cache);
    LIST_EACH (module, compilation->all)
        if (compilation->nvrtc->dump) ok &= dump(compilation->nvrtc, &arena, *module, err);
    arena_free(&arena);
    return ok;
}
