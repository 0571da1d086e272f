// What a program's kernels and steps use: buffers, and sizes.
#pragma once
#include "program/program.h"

typedef void BufferVisitor(void *context, int buffer, bool written);
void kernel_buffers(const Kernel *kernel, BufferVisitor *visit, void *context); // on its own device
bool *program_used_buffers(Arena *arena, const Program *program);               // a flag for each

// Some Dims and all that they are made of, each after its operands.
typedef struct Needs {
    LIST(Dim) nodes;
    LIST(int) symbols;
    int end; // one past the largest id
} Needs;

// Fills one Needs after another. Starts as {arena, an int of zero for each node of the pool}.
typedef struct NeedsFinder {
    Arena *arena;
    int *found_in;
    int number;
    Needs *needs;
} NeedsFinder;

void needs_begin(NeedsFinder *finder, Needs *needs);
void needs_add(void *context, Dim size); // `context` is the finder, and `size` may be NULL
void needs_evaluate(const Needs *needs, const int64_t *symbols, int64_t *values);
