// Gives each scratch buffer the lowest address that is free for its whole life. The same few addresses are then used
// again and again, which keeps them in the cache.
#include "program/memory.h"

#include "base/attempt.h"
#include "program/uses.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// Placing the largest first packs best, but takes quadratic time.
enum { MOST_PLACED_BY_SIZE = 2000, LATE_REUSE = 8, NO_REUSE = 1 << 28 };

typedef struct LifetimeFinder {
    Arena *arena;
    const Program *program;
    Lifetimes lifetimes;
    int *places; // by buffer: its lifetime's number + 1
    int kernel;
} LifetimeFinder;

static void note_use(void *context, int buffer, bool written) {
    LifetimeFinder *finder = context;
    const Buffer *used = &finder->program->buffers.items[buffer];
    if (used->kind == BUFFER_WEIGHT) return;
    if (used->is_alias) note_use(finder, used->home, written);
    if (!finder->places[buffer]) {
        LIST_PUSH(finder->arena, finder->lifetimes,
                  (Lifetime){buffer, finder->kernel, 0, finder->places[used->home] - 1});
        finder->places[buffer] = finder->lifetimes.count;
    }
    finder->lifetimes.items[finder->places[buffer] - 1].last = finder->kernel;
}

Lifetimes segment_lifetimes(Arena *arena, const Program *program, const Step *segment, int *places) {
    LifetimeFinder finder = {arena, program, {0}, places, segment->first};
    for (; finder.kernel < segment->first + segment->count; finder.kernel++)
        kernel_buffers(&program->kernels.items[finder.kernel], note_use, &finder);
    LIST_EACH (lifetime, finder.lifetimes) places[lifetime->buffer] = 0;
    return finder.lifetimes;
}

typedef struct ArenaPiece {
    int number, first, last;
    size_t bytes, offset;
    struct ArenaPiece *above; // the next by offset
} ArenaPiece;

// Places the pieces in order. When that is the order of time, those that have died drop out of the search.
static size_t place(ArenaPiece *pieces, int count, int delay, bool by_time) {
    ArenaPiece *lowest = NULL;
    size_t total = 0;
    for (ArenaPiece *piece = pieces; piece < pieces + count; piece++) {
        piece->offset = 0;
        for (ArenaPiece **link = &lowest, *other; (other = *link) && other->offset < piece->offset + piece->bytes;) {
            bool over = other->last + delay < piece->first;
            if (!over && other->first <= piece->last + delay)
                piece->offset = MAX(piece->offset, other->offset + other->bytes);
            if (over && by_time)
                *link = other->above;
            else
                link = &other->above;
        }
        ArenaPiece **link = &lowest;
        while (*link && (*link)->offset < piece->offset) link = &(*link)->above;
        piece->above = *link;
        *link = piece;
        total = MAX(total, piece->offset + piece->bytes);
    }
    return total;
}

static int largest_first(const void *left, const void *right) {
    const ArenaPiece *a = left, *b = right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : a->number - b->number;
}

size_t plan_scratch(const Arena *owner, const Program *program, const Lifetimes *lifetimes, const int64_t *values,
                    size_t *offsets) {
    Arena arena;
    temporary_open(&arena, owner);
    ArenaPiece *pieces = NEW_ARRAY(&arena, ArenaPiece, lifetimes->count);
    int count = 0;
    for (int i = 0; i < lifetimes->count; i++) {
        const Lifetime *lifetime = &lifetimes->items[i];
        const Buffer *buffer = &program->buffers.items[lifetime->buffer];
        size_t bytes = ROUND_UP((size_t)values[buffer->bytes->id], BUFFER_ALIGNMENT);
        if (buffer->kind == BUFFER_SCRATCH && !buffer->is_alias)
            pieces[count++] = (ArenaPiece){i, lifetime->first, lifetime->last, bytes, 0, NULL};
    }
    // Below this total a GPU reuses memory late or not at all, which leaves branches free to run side by side.
    const size_t slack = program->sm ? 16 << 20 : 0;
    bool few = count <= MOST_PLACED_BY_SIZE;
    size_t total = slack && few ? place(pieces, count, NO_REUSE, true) : SIZE_MAX;
    if (slack && total > slack) total = place(pieces, count, LATE_REUSE, true);
    if (total > slack) total = place(pieces, count, 0, true);
    if (total > slack && few) {
        ArenaPiece *by_size = arena_copy(&arena, pieces, count * sizeof(ArenaPiece));
        qsort(by_size, count, sizeof(ArenaPiece), largest_first);
        size_t packed = place(by_size, count, 0, false);
        if (packed < total) pieces = by_size;
        total = MIN(total, packed);
    }
    for (int i = 0; i < count; i++) offsets[pieces[i].number] = pieces[i].offset;
    for (int i = 0; i < lifetimes->count; i++)
        if (program->buffers.items[lifetimes->items[i].buffer].is_alias) offsets[i] = offsets[lifetimes->items[i].home];
    temporary_close(&arena);
    return total;
}

void *host_allocate(size_t bytes, Error *err) {
    enum { HUGE_PAGE = 2 << 20 };
    void *memory = NULL;
    if (posix_memalign(&memory, bytes >= HUGE_PAGE ? HUGE_PAGE : BUFFER_ALIGNMENT, MAX(bytes, 1))) {
        error_set(err, "out of memory: %zu more bytes are needed", bytes);
        return NULL;
    }
    if (bytes >= HUGE_PAGE) madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}
