// A hash table from byte strings to pointers, in an arena.
#pragma once
#include "base/arena.h"

// Starts as {.arena = arena}. Keys are copied.
typedef struct Map {
    Arena *arena;
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

void *map_find(const Map *map, const void *key, size_t key_bytes); // NULL when absent
// Where the key's value is kept, NULL at first. The place never moves.
void **map_slot(Map *map, const void *key, size_t key_bytes);

void *map_get(const Map *map, const char *name);
void map_put(Map *map, const char *name, const void *value);
