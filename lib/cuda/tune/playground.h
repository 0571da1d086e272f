// The memory in which heats run: noise to read, and room to write.
#pragma once
#include "cuda/tune/trial.h"
#include "runtime/cuda/call.h"

typedef struct PoolSize {
    size_t read_bytes, written_bytes;
} PoolSize;

typedef struct Playground {
    Arena *arena;
    const Program *program;
    const Gpu *gpu;
    CuStream stream;
    // The counters and the fault word, then what heats read, which stays random, then what they write.
    CuAddress pool;
    PoolSize size;
    void **buffers;
    int *last_users; // by buffer: the last of a heat's trials to use it
} Playground;

// Whether the kernel may be timed on what others have made of noise, and they on what it makes.
bool playground_chains(const Kernel *kernel);

Playground playground_new(Arena *arena, const Program *program, const Gpu *gpu, CuStream stream);
// Asks for room for a heat, at these values of the Dims. False if it would take too much of the GPU's free memory.
bool playground_reserve(Playground *ground, const Heat *heat, const int64_t *values, size_t free_bytes);
bool playground_open(Playground *ground, Error *err);
// Readies the memory for a heat that has room. The addresses hold until the next.
bool playground_set_up(Playground *ground, const Heat *heat, const int64_t *values, Addresses *addresses, Error *err);
void playground_close(Playground *ground);
