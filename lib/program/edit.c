// Edits a kernel's body.
#include "program/edit.h"

#include <string.h>

// Moves `count` instructions from number `first` on by so many places. The body has room for that.
static void shift(Kernel *kernel, int first, int count, int places) {
    Instruction *moved = kernel->body.items + first + places;
    memmove(moved, moved - places, count * sizeof *moved);
    for (Instruction *each = moved; each < moved + count; each++)
        for (int k = 0; k < instruction_arity(each); k++) each->operands[k] += each->operands[k] >= first ? places : 0;
}

void kernel_insert(Arena *arena, Kernel *kernel, int place, Instruction added) {
    int later = kernel->body.count - place;
    LIST_PUSH(arena, kernel->body, added);
    shift(kernel, place, later, 1);
    kernel->body.items[place] = added;
}

void kernel_remove(Kernel *kernel, int place) {
    kernel->body.count--;
    shift(kernel, place + 1, kernel->body.count - place, -1);
}
