// Jumps out of work whose arena has run out, and frees the temporaries that are left behind.
#include "base/attempt.h"

#include <setjmp.h>

enum { MOST_TEMPORARIES = 8 }; // open at once; one past them is not freed by a jump

typedef struct Attempt {
    jmp_buf escape;
    Error *err;
    int open;
    Arena *temporaries[MOST_TEMPORARIES];
} Attempt;

static void give_up(void *owner, size_t bytes) {
    Attempt *current = owner;
    for (int i = 0; i < MIN(current->open, MOST_TEMPORARIES); i++) arena_free(current->temporaries[i]);
    error_out_of_memory(current->err, bytes);
    longjmp(current->escape, 1);
}

static bool run(Attempt *current, Attempted *work, void *context) {
    if (setjmp(current->escape)) return false;
    return work(context, current->err);
}

bool attempt(Arena *arena, Attempted *work, void *context, Error *err) {
    Attempt current = {.err = err};
    Arena before = *arena;
    arena->out_of_memory = give_up;
    arena->owner = &current;
    bool done = run(&current, work, context);
    arena->out_of_memory = before.out_of_memory;
    arena->owner = before.owner;
    return done;
}

void temporary_open(Arena *temporary, const Arena *arena) {
    *temporary = (Arena){.out_of_memory = arena->out_of_memory, .owner = arena->owner};
    if (arena->out_of_memory != give_up) return;
    Attempt *current = arena->owner;
    if (current->open < MOST_TEMPORARIES) current->temporaries[current->open] = temporary;
    current->open++;
}

void temporary_close(Arena *temporary) {
    if (temporary->out_of_memory == give_up) ((Attempt *)temporary->owner)->open--;
    arena_free(temporary);
}
