// The cache on disk. Entries appear whole, and one that is damaged or cannot be written is simply a miss.
#pragma once
#include "base/arena.h"

#include <stdint.h>

// $QUENCH_CACHE, else quench in $XDG_CACHE_HOME or ~/.cache; NULL when there is no such place.
const char *cache_folder(Arena *arena);
const void *cache_read(Arena *arena, const char *folder, const char *key, size_t *bytes); // NULL on a miss
void cache_write(const char *folder, const char *key, const void *data, size_t bytes);
void cache_trim(const char *folder); // deletes the entries that have been unused longest, down to a fixed total size
// The same for any folder of files that are named by keys. The one used last stays, whatever its size.
void cache_trim_entries(const char *path, int64_t most_bytes);
const char *cache_key(Arena *arena, const void *data, size_t bytes); // a hash of the data, in hex
