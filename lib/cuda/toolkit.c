// Looks for NVRTC on the loader's path, in CUDA Toolkits, and where pip and conda put it.
#include "cuda/toolkit.h"

#include "base/file.h"
#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#ifndef CUDA_HOME
#define CUDA_HOME "/usr/local/cuda"
#endif

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

typedef struct LibrarySearch {
    Arena *arena;
    Strings folders; // each ends with a slash, but "" for the loader's path
    int oldest;
    void *library; // the best so far
    int version;
} LibrarySearch;

// The pattern follows a folder, whose own name is none. Higher numbers come first.
static void add_matches(LibrarySearch *search, const char *folder, const char *pattern) {
    Text text = {.arena = search->arena};
    for (const char *c = folder; *c; c++) text_printf(&text, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    text_printf(&text, "/%s/", pattern);
    glob_t found;
    if (folder[0] != '/' || glob(text.chars, 0, NULL, &found) != 0) return;
    for (size_t i = found.gl_pathc; i--;)
        LIST_PUSH(search->arena, search->folders, arena_printf(search->arena, "%s", found.gl_pathv[i]));
    globfree(&found);
}

static void add_packages(LibrarySearch *search, const char *folder) { add_matches(search, folder, "nvidia/cu*/lib"); }

static void add_prefix(LibrarySearch *search, const char *prefix) {
    add_matches(search, prefix, "lib/python3*/*-packages/nvidia/cu*/lib");
}

static void add_beside_programs(LibrarySearch *search, const char *folder) {
    add_prefix(search, arena_printf(search->arena, "%s/..", folder));
}

static void add_each(LibrarySearch *search, const char *variable,
                     void (*add)(LibrarySearch *search, const char *folder)) {
    char *list = arena_printf(search->arena, "%s", getenv(variable) ?: "");
    for (const char *folder; (folder = strsep(&list, ":"));)
        if (*folder) add(search, folder);
}

// When pip has installed Quench itself, an extra may have brought the NVRTC that the user wants.
static void add_own_packages(LibrarySearch *search) {
    static const char ending[] = "-packages/";
    Dl_info self;
    const char *paths[] = {dladdr((void *)nvrtc_find, &self) ? self.dli_fname : "", "/proc/self/exe"};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        char *path = realpath(paths[i], NULL), *end = path ? strstr(path, ending) : NULL;
        if (end)
            add_packages(search, arena_printf(search->arena, "%.*s", (int)(end - path + strlen(ending) - 1), path));
        free(path);
    }
}

static void list_folders(LibrarySearch *search) {
    const char *home = getenv("CUDA_HOME"), *conda = getenv("CONDA_PREFIX"), *user = getenv("HOME");
    add_own_packages(search);
    LIST_PUSH(search->arena, search->folders, "");
    LIST_PUSH(search->arena, search->folders, arena_printf(search->arena, "%s/lib64/", home ?: CUDA_HOME));
    add_each(search, "VIRTUAL_ENV", add_prefix);
    if (conda) add_matches(search, conda, "lib");
    add_each(search, "PYTHONPATH", add_packages);
    add_each(search, "PATH", add_beside_programs);
    if (user) add_prefix(search, arena_printf(search->arena, "%s/.local", user));
    if (!home) add_matches(search, path_folder(search->arena, CUDA_HOME), "cuda-*/lib64");
}

// NVRTC opens a second library by name alone, which the loader finds outside its path only if it is already loaded.
static void load_builtins(LibrarySearch *search, const char *path, int version) {
    if (!strchr(path, '/')) return;
    const char *builtins = arena_printf(search->arena, "%s/libnvrtc-builtins.so.%d.%d",
                                        path_folder(search->arena, path), cuda_major(version), cuda_minor(version));
    void *library = dlopen(builtins, RTLD_LAZY | RTLD_NODELETE);
    if (library) dlclose(library);
}

// Returns whether the search is over.
static bool try_library(LibrarySearch *search, const char *path) {
    int (*read_version)(int *, int *), major, minor;
    void *library = dlopen(path, RTLD_LAZY | RTLD_NODELETE);
    if (!library) return false;
    *(void **)&read_version = dlsym(library, "nvrtcVersion");
    int version = read_version && read_version(&major, &minor) == 0 ? 1000 * major + 10 * minor : 0;
    dlclose(library);
    if (version <= search->version) return false;
    search->library = library;
    search->version = version;
    load_builtins(search, path, version);
    return version >= search->oldest;
}

static bool try_majors(LibrarySearch *search, int highest, int lowest) {
    LIST_EACH (folder, search->folders)
        for (int major = highest; major >= lowest; major--)
            if (try_library(search, arena_printf(search->arena, "%slibnvrtc.so.%d", *folder, major))) return true;
    return false;
}

static bool report_none(int major, Error *err) {
    if (!major) {
        error_set(err, "building for a GPU needs NVRTC 12 or 13, and no libnvrtc.so was found");
        return error_hint(err, "pip install nvidia-cuda-nvrtc, or install the CUDA Toolkit and set CUDA_HOME to where "
                               "it is, or use the CPU (--target cpu)");
    }
    error_set(err, "NVRTC %d was asked for, and no libnvrtc.so.%d was found", major, major);
    return error_hint(err, "pip install %s, or give the library's path",
                      major == OLDEST_MAJOR ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc");
}

static bool take_choice(LibrarySearch *search, const char *choice, Error *err) {
    char *end;
    long major = strtol(choice, &end, 10);
    if (strchr(choice, '/')) {
        try_library(search, choice);
        return search->library || error_set(err, "%s cannot be loaded as NVRTC", choice);
    }
    if (*end || major < OLDEST_MAJOR || major > NEWEST_MAJOR) {
        error_set(err, "\"%s\" is no choice of NVRTC", choice);
        error_hint(err, "12, 13, or the path of a libnvrtc.so");
        return error_misused(err);
    }
    try_majors(search, (int)major, (int)major);
    return search->library || report_none((int)major, err);
}

void *nvrtc_find(Arena *arena, NvrtcWish wish, int *version, Error *err) {
    LibrarySearch search = {arena, .oldest = wish.oldest};
    const char *choice = wish.choice ?: getenv("QUENCH_NVRTC");
    list_folders(&search);
    if (choice && *choice) {
        if (!take_choice(&search, choice, err)) return NULL;
    } else if (!wish.preferred_major || !try_majors(&search, wish.preferred_major, wish.preferred_major)) {
        try_majors(&search, NEWEST_MAJOR, OLDEST_MAJOR);
        if (!search.library) report_none(0, err);
    }
    *version = search.version;
    return search.library;
}

// A choice that cannot be met counts, so that it is reported and not passed over.
bool nvrtc_is_installed(void) {
    Arena arena = {0};
    const char *choice = getenv("QUENCH_NVRTC");
    bool found = (choice && *choice) || nvrtc_find(&arena, (NvrtcWish){0}, &(int){0}, &(Error){0});
    arena_free(&arena);
    return found;
}
