// Open addressing with linear probing.
#include "base/map.h"

#include <stdint.h>
#include <string.h>
#include <xxhash.h>

typedef struct MapEntry {
    const void *key;
    size_t key_bytes;
    uint64_t hash;
    void *value;
} MapEntry;

static MapEntry *probe(const Map *map, const void *key, size_t key_bytes, uint64_t hash) {
    for (size_t at = hash;; at++) {
        MapEntry *entry = &map->entries[at & (map->capacity - 1)];
        if (!entry->key) return entry;
        if (entry->hash == hash && entry->key_bytes == key_bytes && !memcmp(entry->key, key, key_bytes)) return entry;
    }
}

static void grow(Map *map) {
    Map old = *map;
    map->capacity = MAX(16, old.capacity * 2);
    map->entries = NEW_ARRAY(map->arena, MapEntry, map->capacity);
    for (size_t i = 0; i < old.capacity; i++) {
        const MapEntry *entry = &old.entries[i];
        if (entry->key) *probe(map, entry->key, entry->key_bytes, entry->hash) = *entry;
    }
}

void *map_find(const Map *map, const void *key, size_t key_bytes) {
    return map->count ? probe(map, key, key_bytes, XXH3_64bits(key, key_bytes))->value : NULL;
}

void **map_slot(Map *map, const void *key, size_t key_bytes) {
    if (map->count * 4 >= map->capacity * 3) grow(map);
    uint64_t hash = XXH3_64bits(key, key_bytes);
    MapEntry *entry = probe(map, key, key_bytes, hash);
    if (!entry->key) {
        *entry = (MapEntry){arena_copy(map->arena, key, key_bytes), key_bytes, hash, NULL};
        map->count++;
    }
    return &entry->value;
}

void *map_get(const Map *map, const char *name) { return map_find(map, name, strlen(name)); }

void map_put(Map *map, const char *name, const void *value) { *map_slot(map, name, strlen(name)) = (void *)value; }
