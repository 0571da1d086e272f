// Bump allocation from a chain of blocks.
#include "base/arena.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SMALL_BLOCK_BYTES = 64 << 10, LARGE_BLOCK_BYTES = 32 << 20, HUGE_PAGE_BYTES = 2 << 20, WIDE_ALIGNMENT = 64 };

struct ArenaBlock {
    struct ArenaBlock *next;
    size_t filled; // the bytes of the blocks up to this one that small allocations share
};

static char *align_up(char *address, size_t alignment) { return address + (-(uintptr_t)address & (alignment - 1)); }

// First touching memory costs more than filling it, and huge pages make that several times cheaper.
static void prefer_huge_pages(char *start, size_t bytes) {
    if (bytes < 2 * HUGE_PAGE_BYTES) return;
    char *first = align_up(start, HUGE_PAGE_BYTES);
    madvise(first, (size_t)(start + bytes - first) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
}

static char *try_block(Arena *arena, size_t bytes) {
    enum { HEADER = sizeof(struct ArenaBlock) + WIDE_ALIGNMENT };
    struct ArenaBlock *block = bytes < SIZE_MAX - HEADER ? calloc(1, bytes + HEADER) : NULL;
    if (!block) return NULL;
    prefer_huge_pages((char *)block, bytes);
    *block = (struct ArenaBlock){arena->blocks, arena->blocks ? arena->blocks->filled : 0};
    arena->blocks = block;
    return align_up((char *)(block + 1), WIDE_ALIGNMENT);
}

static bool add_shared_block(Arena *arena) {
    bool is_large = arena->blocks && arena->blocks->filled >= 2 * HUGE_PAGE_BYTES;
    size_t bytes = is_large ? LARGE_BLOCK_BYTES : SMALL_BLOCK_BYTES;
    if (!(arena->next = try_block(arena, bytes))) return false;
    arena->end = arena->next + bytes;
    arena->blocks->filled += bytes;
    return true;
}

static void *try_alloc(Arena *arena, size_t bytes) {
    if (bytes > SMALL_BLOCK_BYTES / 4) return try_block(arena, bytes);
    bool fits = arena->next && (size_t)(arena->end - arena->next) >= bytes + WIDE_ALIGNMENT;
    if (!fits && !add_shared_block(arena)) return NULL;
    char *start = align_up(arena->next, bytes >= 256 ? WIDE_ALIGNMENT : 16);
    arena->next = start + MAX(bytes, 1);
    return start;
}

void *arena_try_alloc(Arena *arena, size_t bytes, Error *err) {
    void *memory = try_alloc(arena, bytes);
    if (!memory) error_out_of_memory(err, bytes);
    return memory;
}

void *arena_alloc(Arena *arena, size_t bytes) {
    void *memory = try_alloc(arena, bytes);
    if (memory) return memory;
    if (arena->out_of_memory) arena->out_of_memory(arena->owner, bytes);
    fprintf(stderr, "quench: out of memory, with %zu more bytes needed\n", bytes);
    abort();
}

void *arena_copy(Arena *arena, const void *data, size_t bytes) {
    void *copy = arena_alloc(arena, bytes);
    return bytes ? memcpy(copy, data, bytes) : copy;
}

void arena_free(Arena *arena) {
    for (struct ArenaBlock *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (Arena){0};
}

void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_bytes) {
    if (items && count < *capacity) return items;
    *capacity = MAX(4, count * 2);
    void *grown = arena_alloc(arena, *capacity * item_bytes);
    return items ? memcpy(grown, items, count * item_bytes) : grown;
}

static void text_vprintf(Text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t needed = text->length + vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    if (!text->chars || needed > text->capacity) {
        text->capacity = MAX(needed, 2 * text->capacity);
        char *grown = arena_alloc(text->arena, text->capacity);
        text->chars = text->chars ? memcpy(grown, text->chars, text->length) : grown;
    }
    text->length += vsnprintf(text->chars + text->length, text->capacity - text->length, format, arguments);
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(text, format, arguments);
    va_end(arguments);
}

char *arena_vprintf(Arena *arena, const char *format, va_list arguments) {
    Text text = {.arena = arena};
    text_vprintf(&text, format, arguments);
    return text.chars;
}

char *arena_printf(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *chars = arena_vprintf(arena, format, arguments);
    va_end(arguments);
    return chars;
}
