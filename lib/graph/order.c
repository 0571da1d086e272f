// Lists the values that others need, in order of execution.
#include "graph/graph.h"

#include <string.h>

// A heap of values that have yet to be visited, with the latest on top. Ids are kept beside them, to stay in the cache.
typedef struct Waiting {
    int id;
    Value *value;
} Waiting;
typedef LIST(Waiting) Heap;

static void heap_push(Arena *arena, Heap *heap, Value *value) {
    Waiting added = {value->id, value};
    LIST_PUSH(arena, *heap, added);
    int at = heap->count - 1;
    for (; at && heap->items[(at - 1) / 2].id < added.id; at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = added;
}

static Value *heap_pop(Heap *heap) {
    Waiting *items = heap->items, top = items[0], last = items[--heap->count];
    int at = 0;
    for (int child; (child = 2 * at + 1) < heap->count; at = child) {
        child += child + 1 < heap->count && items[child + 1].id > items[child].id;
        if (items[child].id <= last.id) break;
        items[at] = items[child];
    }
    items[at] = last;
    return top.value;
}

// A value comes after all that it reads, so going from the latest down meets its repeats one after another.
Values values_needed(Value *const *roots, int count, bool (*wanted)(const Value *, const void *), const void *context,
                     Arena *arena) {
    Heap heap = {0};
    Values found = {0};
    for (int i = 0; i < count; i++)
        if (roots[i] && wanted(roots[i], context)) heap_push(arena, &heap, roots[i]);
    while (heap.count) {
        Value *value = heap_pop(&heap);
        if (found.count && found.items[found.count - 1] == value) continue;
        LIST_PUSH(arena, found, value);
        for (int i = 0; i < value->input_count; i++)
            if (value->inputs[i] && wanted(value->inputs[i], context)) heap_push(arena, &heap, value->inputs[i]);
    }
    for (int first = 0, last = found.count - 1; first < last; first++, last--) {
        Value *moved = found.items[first];
        found.items[first] = found.items[last];
        found.items[last] = moved;
    }
    return found;
}

static bool belongs_to(const Value *value, const void *block) { return value->block == block; }

static Values copy_of(Arena *arena, Values values) {
    return (Values){arena_copy(arena, values.items, values.count * sizeof(Value *)), values.count, values.count};
}

Values block_values(const Block *block, Arena *arena) {
    Listing *listing = block->listing;
    Values roots = copy_of(arena, block->results);
    LIST_EACH (value, block->steps) LIST_PUSH(arena, roots, *value);
    bool is_known = listing->roots.items && listing->roots.count == roots.count &&
                    !memcmp(listing->roots.items, roots.items, roots.count * sizeof(Value *));
    if (!is_known) {
        listing->values = values_needed(roots.items, roots.count, belongs_to, block, listing->arena);
        listing->roots = copy_of(listing->arena, roots);
    }
    return copy_of(arena, listing->values);
}
