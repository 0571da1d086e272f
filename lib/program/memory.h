// Plans a segment's scratch memory: buffers whose lifetimes do not meet may share addresses.
#pragma once
#include "program/program.h"

void *host_allocate(size_t bytes, Error *err); // memory that suits any buffer; give it back with free

typedef struct Lifetime {
    int buffer;
    int first, last; // kernels
    int home;        // for an alias: the number of the lifetime whose memory it shares, which covers its own
} Lifetime;

typedef LIST(Lifetime) Lifetimes;

// Every buffer that a segment uses but for weights, in order of first use. `places` has an int of zero for each of
// the program's buffers, and is left so.
Lifetimes segment_lifetimes(Arena *arena, const Program *program, const Step *segment, int *places);

// Sets the offset of each scratch buffer among the lifetimes, and returns the bytes that they span.
// The arena is only for running out of memory as it would.
size_t plan_scratch(const Arena *owner, const Program *program, const Lifetimes *lifetimes, const int64_t *values,
                    size_t *offsets);
