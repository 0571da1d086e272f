// A matrix product or a convolution at known sizes. Both are the same loop: each row of the result multiplies some
// stretches of the first operand, at fixed offsets from the row's own address, by panels of the second.
#pragma once
#include "runtime/cpu/anchors.h"
#include "runtime/cpu/panels.h"

enum { BLOCK_ROWS = 96, WIDEST_BLOCK = 16 * TILE_COLUMNS, CHUNK_STEPS = 512, FEW_ROWS = 12 };

// Position p along an axis of the rows is at q = p * step + shift, and so at address (q / spread) * stride.
typedef struct RowAxis {
    int64_t extent, step, shift, spread;
    ptrdiff_t stride; // bytes
} RowAxis;

// In a transposed convolution, the taps that a row uses depend on each q % spread. Other products have one phase.
typedef struct Phase {
    int64_t number;
    LIST(Stretch) stretches;
} Phase;

typedef struct CpuProduct {
    const Simd *simd;
    Arithmetic arithmetic;
    uint32_t flip;
    Operand first;
    Panels panels;

    int axis_count;
    RowAxis axes[MAX_RANK];
    bool transposed;
    LIST(Phase) phases;
    int64_t batches, rows, groups, columns; // rows of one batch, and columns of one group
    ptrdiff_t group_step;                   // bytes of the first operand

    int block_rows, block_columns; // no more elements than BLOCK_ROWS by TILE_COLUMNS
    bool rows_inner;               // of the tasks' order, so that the larger operand is read once
    Body *epilogue;
    size_t home, thread_bytes;
    int threads;
} CpuProduct;

enum { SUMS_BYTES = BLOCK_ROWS * TILE_COLUMNS * sizeof(int64_t) };
