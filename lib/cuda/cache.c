// Cache entries: one file each, named by its key, which ends with a checksum of its key and contents.
#include "cuda/cache.h"
#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { KEY_LENGTH = 32, MOST_BYTES = 512 << 20 };

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const char *cache_folder(Arena *arena) {
    if (variable("QUENCH_CACHE")) return variable("QUENCH_CACHE");
    if (variable("XDG_CACHE_HOME")) return arena_printf(arena, "%s/quench", variable("XDG_CACHE_HOME"));
    return variable("HOME") ? arena_printf(arena, "%s/.cache/quench", variable("HOME")) : NULL;
}

const char *cache_key(Arena *arena, const void *data, size_t bytes) {
    XXH128_hash_t hash = XXH3_128bits(data, bytes);
    return arena_printf(arena, "%016llx%016llx", (unsigned long long)hash.high64, (unsigned long long)hash.low64);
}

static uint64_t checksum(const char *key, const void *data, size_t bytes) {
    return XXH3_64bits_withSeed(data, bytes, XXH3_64bits(key, strlen(key)));
}

static const char *entry_path(Arena *arena, const char *folder, const char *key) {
    return arena_printf(arena, "%s/kernels/%s", folder, key);
}

const void *cache_read(Arena *arena, const char *folder, const char *key, size_t *bytes) {
    Mapping entry;
    Error ignored;
    if (!folder || !file_map(entry_path(arena, folder, key), &entry, &ignored)) return NULL;
    const void *data = NULL;
    if (entry.bytes > sizeof(uint64_t)) {
        *bytes = entry.bytes - sizeof(uint64_t);
        uint64_t sum = checksum(key, entry.data, *bytes);
        if (memcmp(&sum, entry.data + *bytes, sizeof sum) == 0) data = arena_copy(arena, entry.data, *bytes);
    }
    file_unmap(&entry);
    return data;
}

void cache_write(const char *folder, const char *key, const void *data, size_t bytes) {
    if (!folder) return;
    Arena arena = {0};
    Error ignored;
    uint64_t sum = checksum(key, data, bytes);
    char *entry = arena_alloc(&arena, bytes + sizeof sum);
    memcpy(mempcpy(entry, data, bytes), &sum, sizeof sum);
    file_write(entry_path(&arena, folder, key), entry, bytes + sizeof sum, &ignored);
    arena_free(&arena);
}

typedef struct CacheFile {
    const char *name;
    time_t last_use;
    off_t bytes;
} CacheFile;

static int latest_first(const void *left, const void *right) {
    const CacheFile *a = left, *b = right;
    return (a->last_use < b->last_use) - (a->last_use > b->last_use);
}

static bool is_key(const char *name) { return strspn(name, "0123456789abcdef") == KEY_LENGTH && !name[KEY_LENGTH]; }

void cache_trim_entries(const char *path, int64_t most_bytes) {
    Arena arena = {0};
    DIR *listing = opendir(path);
    LIST(CacheFile) entries = {0};
    struct stat status;
    for (const struct dirent *file; listing && (file = readdir(listing));)
        if (is_key(file->d_name) && fstatat(dirfd(listing), file->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            LIST_PUSH(&arena, entries,
                      (CacheFile){arena_printf(&arena, "%s", file->d_name), MAX(status.st_atime, status.st_mtime),
                                  status.st_size});
    if (entries.count) qsort(entries.items, entries.count, sizeof(CacheFile), latest_first);
    off_t bytes = 0;
    LIST_EACH (entry, entries)
        if ((bytes += entry->bytes) > most_bytes && entry > entries.items) unlinkat(dirfd(listing), entry->name, 0);
    if (listing) closedir(listing);
    arena_free(&arena);
}

void cache_trim(const char *folder) {
    Arena arena = {0};
    if (folder) cache_trim_entries(entry_path(&arena, folder, ""), MOST_BYTES);
    arena_free(&arena);
}
