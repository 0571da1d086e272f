// Arenas, whose memory is freed at once, and the lists and strings that grow in them.
#pragma once
#include "base/error.h"

#include <stdarg.h>
#include <stddef.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

// Starts as {0}. Not safe to share between threads.
typedef struct Arena {
    struct ArenaBlock *blocks;
    char *next, *end;
    void (*out_of_memory)(void *owner, size_t bytes); // may jump out; if it is NULL or returns, the process aborts
    void *owner;
} Arena;

// Zeroed and never NULL. Allocations of 256 bytes or more are aligned to 64, the others to 16.
void *arena_alloc(Arena *arena, size_t bytes) __attribute__((returns_nonnull));
void *arena_try_alloc(Arena *arena, size_t bytes, Error *err); // for a size that a file gives: may be NULL
void *arena_copy(Arena *arena, const void *data, size_t bytes) __attribute__((returns_nonnull));
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2) __attribute__((returns_nonnull));
char *arena_vprintf(Arena *arena, const char *format, va_list arguments) __attribute__((returns_nonnull));
void arena_free(Arena *arena); // leaves it empty and usable

#define NEW(arena, Type) ((Type *)arena_alloc(arena, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) ((Type *)arena_alloc(arena, sizeof(Type) * (size_t)(count)))

// A growing array that starts as {0}. A push may move the items.
#define LIST(Type)                                                                                                     \
    struct {                                                                                                           \
        Type *items;                                                                                                   \
        int count, capacity;                                                                                           \
    }
#define LIST_PUSH(arena, list, ...)                                                                                    \
    do {                                                                                                               \
        __typeof__(*(list).items) pushed_ = __VA_ARGS__;                                                               \
        (list).items = arena_grow(arena, (list).items, (list).count, &(list).capacity, sizeof pushed_);                \
        (list).items[(list).count++] = pushed_;                                                                        \
    } while (0)
// `item` points at each element in turn.
#define LIST_EACH(item, list) for (__auto_type item = (list).items; item && item < (list).items + (list).count; item++)

typedef LIST(const char *) Strings;

void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_bytes)
    __attribute__((returns_nonnull));

// A growing string that starts as {.arena = arena}. `chars` is NULL until something is added.
typedef struct Text {
    Arena *arena;
    char *chars;
    size_t length, capacity;
} Text;

void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
