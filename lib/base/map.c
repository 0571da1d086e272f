// Open addressing with linear probing. The table holds only hashes and pointers, so that much of it fits in a cache.
#include "base/map.h"

#include <stdint.h>
#include <string.h>
#define XXH_INLINE_ALL // most keys are a few words long, and take less to hash than to pass to a shared library
#include <xxhash.h>

typedef struct Pair {
    void *value;
    size_t key_bytes;
    char key[];
} Pair;

typedef struct MapEntry {
    uint64_t hash;
    Pair *pair;
} MapEntry;

static bool has_key(const Pair *pair, const void *key, size_t key_bytes) {
    return pair->key_bytes == key_bytes && !memcmp(pair->key, key, key_bytes);
}

// The key's entry, or the empty one where it belongs. A NULL key matches none.
static MapEntry *probe(const Map *map, const void *key, size_t key_bytes, uint64_t hash) {
    for (size_t at = hash;; at++) {
        MapEntry *entry = &map->entries[at & (map->capacity - 1)];
        if (!entry->pair || (key && entry->hash == hash && has_key(entry->pair, key, key_bytes))) return entry;
    }
}

static void grow(Map *map) {
    Map old = *map;
    size_t capacity = MAX(16, old.capacity * 2);
    map->entries = NEW_ARRAY(map->arena, MapEntry, capacity);
    map->capacity = capacity;
    for (const MapEntry *entry = old.entries; entry && entry < old.entries + old.capacity; entry++)
        if (entry->pair) *probe(map, NULL, 0, entry->hash) = *entry;
}

void *map_find(const Map *map, const void *key, size_t key_bytes) {
    const Pair *pair = map->count ? probe(map, key, key_bytes, XXH3_64bits(key, key_bytes))->pair : NULL;
    return pair ? pair->value : NULL;
}

void **map_slot(Map *map, const void *key, size_t key_bytes) {
    if (map->count * 4 >= map->capacity * 3) grow(map);
    uint64_t hash = XXH3_64bits(key, key_bytes);
    MapEntry *entry = probe(map, key, key_bytes, hash);
    if (!entry->pair) {
        *entry = (MapEntry){hash, arena_alloc(map->arena, sizeof(Pair) + key_bytes)};
        entry->pair->key_bytes = key_bytes;
        memcpy(entry->pair->key, key, key_bytes);
        map->count++;
    }
    return &entry->pair->value;
}

void *map_get(const Map *map, const char *name) { return map_find(map, name, strlen(name)); }

void map_put(Map *map, const char *name, const void *value) { *map_slot(map, name, strlen(name)) = (void *)value; }
