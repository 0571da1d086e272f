// A body's space at known sizes, and how it is cut into tiles of rows and columns.
#pragma once
#include "program/program.h"
#include "runtime/cpu/simd.h"

typedef struct OffsetTerm {
    Dim node;
    int64_t factor;
} OffsetTerm;

// An index expression as constant + the sum of strides[k] * axis k + the terms that are not of that form.
typedef struct Offset {
    int64_t constant, strides[MAX_RANK];
    LIST(OffsetTerm) terms;
    unsigned irregular; // the axes that the terms mention
} Offset;

Offset offset_of(Arena *arena, Dim expression, const int64_t *values);

typedef struct Nest {
    int rank;
    int64_t extents[MAX_RANK];
    unsigned reduced;
    const Instruction *body;
    const Offset *offsets; // one for each instruction
    int count;
    const int64_t *values;
} Nest;

Nest nest_of(Arena *arena, const Kernel *kernel, const int64_t *values);

// Each axis belongs to a group, whose axes are numbered together. A tile spans some rows and some columns, at one
// position of the other two groups. The columns are one axis, along which loops are vectorized.
typedef enum AxisGroup { ROWS, COLUMNS, OUTER, STEPS, GROUP_COUNT } AxisGroup;
enum { BY_ROW = 1 << ROWS, BY_COLUMN = 1 << COLUMNS, BY_BOTH = BY_ROW | BY_COLUMN };

typedef struct CpuTiling {
    int64_t extents[MAX_RANK]; // an axis that merged into the next has extent 1
    AxisGroup groups[MAX_RANK];
    int64_t divisors[MAX_RANK]; // an axis is at (its group's position / divisor) % extent
    int column_axis;
    int64_t counts[GROUP_COUNT];
    int tile[GROUP_COUNT];
    unsigned reduced; // bit g for group g: always STEPS, and never OUTER
} CpuTiling;

CpuTiling tiling_choose(const Nest *nest);
void tiling_favour_rows(CpuTiling *tiling); // makes tiles tall and narrow, where each row has much address work
// For an anchor's epilogue: the axes in `order` number the rows, but for the last, which gives the columns.
// NULL is the space's own order.
CpuTiling tiling_for_anchor(const Nest *nest, const int *order, int width);
