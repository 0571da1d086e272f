// Reads the CPU quota of the process's control groups, in either version of their files.
#include "base/cores.h"

#include "base/attempt.h"

#include <limits.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Empty if the file cannot be read.
static char *start_of_file(Arena *arena, const char *folder, const char *name) {
    enum { MOST_BYTES = 4096 };
    char *text = arena_alloc(arena, MOST_BYTES + 1);
    FILE *file = fopen(arena_printf(arena, "%s/%s", folder, name), "re");
    if (!file) return text;
    text[fread(text, 1, MOST_BYTES, file)] = '\0';
    fclose(file);
    return text;
}

// A group with no quota has "max" or -1 for it.
static int group_quota(Arena *arena, const char *folder, bool unified) {
    char *rest;
    long long quota = strtoll(start_of_file(arena, folder, unified ? "cpu.max" : "cpu.cfs_quota_us"), &rest, 10);
    if (quota <= 0) return INT_MAX;
    long long period = strtoll(unified ? rest : start_of_file(arena, folder, "cpu.cfs_period_us"), NULL, 10);
    return period > 0 ? (int)MIN((quota - 1) / period + 1, INT_MAX) : INT_MAX;
}

// Each group above the process's own limits it too. In a container only the top one may be there.
static int least_quota(Arena *arena, const char *root, char *group, bool unified) {
    for (int least = INT_MAX;; *strrchr(group, '/') = '\0') {
        const char *folder = arena_printf(arena, "%s/sys/fs/cgroup%s%s", root, unified ? "" : "/cpu", group);
        int quota = group_quota(arena, folder, unified);
        least = MIN(least, quota);
        if (!strchr(group, '/')) return least;
    }
}

typedef struct QuotaSearch {
    Arena arena;
    const char *root;
    int least;
} QuotaSearch;

// A line of the list is NUMBER:CONTROLLER,..:GROUP, with no controllers for the unified hierarchy.
static bool search_groups(void *context, Error *err) {
    QuotaSearch *search = context;
    Arena *arena = &search->arena;
    (void)err;
    for (char *lines = start_of_file(arena, search->root, "proc/self/cgroup"), *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (!line || (*controllers && !strstr(arena_printf(arena, ",%s,", controllers), ",cpu,"))) continue;
        int quota = least_quota(arena, search->root, line, !*controllers);
        search->least = MIN(search->least, quota);
    }
    return true;
}

// A process with no memory to find out gets one thread.
int cpu_quota(const char *root) {
    QuotaSearch search = {.root = root, .least = INT_MAX};
    bool searched = attempt(&search.arena, search_groups, &search, &(Error){0});
    arena_free(&search.arena);
    return searched ? search.least : 1;
}

int usable_threads(void) {
    int threads = omp_get_max_threads(), quota = threads == 1 || getenv("OMP_NUM_THREADS") ? INT_MAX : cpu_quota("");
    return MIN(threads, quota);
}
