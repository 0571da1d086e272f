// What the rewrites and the tactics both do to fit a product to tensor cores.
#pragma once
#include "graph/build.h"

enum { STEP_BYTES = 32 }; // the part of a sum that one tensor-core instruction does

enum { MAX_HEAD_SIZE = 512 }; // of an attention on the tensor cores

// In cycles of a Hopper multiprocessor, fitted as wgmma_cost.c says: what TMA takes for a pixel of up to 128 bytes, and
// one instruction, which waits for the tensor cores or, when it is narrow, for A and B to leave shared memory.
static const double CYCLES_A_PIXEL = 3.5;
static inline double wgmma_step_cycles(double width) { return MAX(width / 2, 16 + width / 4); }

// The limits of the kernel for 2-D convolutions over a few channels, and the instructions that it takes for a window.
enum { STEM_CHANNEL_BYTES = 8, STEM_STEPS = 16, STEM_COLUMNS = 128 };
static inline int stem_row_quads(int64_t taps, int64_t bytes) { return (int)CEIL_DIV(taps * CEIL_DIV(bytes, 4), 4); }
static inline int stem_steps(int64_t rows, int64_t taps, int64_t bytes) {
    return (int)CEIL_DIV(stem_row_quads(taps, bytes) * rows, 2);
}

// Spreads weights over a larger shape, in blocks along the diagonal of its first and last axes, with zeros elsewhere.
// A block has `block_rows` rows and all of the weights' last axis. The rows repeat, and so does the diagonal, as
// needed.
Value *block_diagonal(Graph *g, Value *w, Shape shape, int64_t block_rows);
// The weights with 0 for each -0, which is then free to mark gaps: see Conv.has_gaps.
Value *without_negative_zeros(Graph *g, Value *w);
