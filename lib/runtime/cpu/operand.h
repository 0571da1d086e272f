// The operands of anchors. One that a micro-kernel cannot read where it lies is first copied to the workspace.
#pragma once
#include "runtime/cpu/body.h"

enum { IN_WORKSPACE = -1 };

// Offsets and strides count elements.
typedef struct Strided {
    int buffer; // or IN_WORKSPACE
    DType type;
    int rank;
    const int64_t *offset; // among the values, so it may change between runs; NULL for 0
    int64_t extents[MAX_RANK], strides[MAX_RANK];
} Strided;

Strided strided_of(const Access *access, const int64_t *values);
char *strided_data(const Strided *x, const Run *run);    // of one in a buffer
void strided_split(Strided *x, int axis, int64_t outer); // into [outer, the rest]
void strided_move_last(Strided *x, int axis);
int64_t strided_count(const Strided *x, int first_axis, int end_axis);
// The offset of position number `index`, in row-major order over those axes.
int64_t strided_offset(const Strided *x, int first_axis, int end_axis, int64_t index);

// What a kernel is being bound with. Its workspace is handed out from the start.
typedef struct Binder {
    Arena *arena;
    const int64_t *values;
    int threads; // the most that a run has
    size_t workspace_bytes;
} Binder;

size_t binder_reserve(Binder *binder, int64_t count, size_t item_bytes); // gives the place

// The form of a copy. Axis k gains before[k] zeros, and as many as it takes to reach padded[k], unless that is 0:
// then an axis along which the operand repeats may go on doing so.
typedef struct Staging {
    DType type;
    bool read_past_end; // by up to a block, which only a copy allows
    int64_t before[MAX_RANK], padded[MAX_RANK];
} Staging;

typedef struct Operand {
    Strided at;
    Body *copy;     // or NULL
    Strided source; // what it copies
    Staging staging;
    int last_padded;             // axis, or -1
    size_t states, home, origin; // in the workspace: the copy starts at `home`, and its first element at `origin`
} Operand;

// Makes the operand a dense copy, which a block may be read past the end of. `at` leaves the padding out.
void operand_stage(Binder *binder, Operand *operand, const Staging *staging);
// The same, unless it already has the type, needs no padding, and is contiguous along its last axis.
void operand_require(Binder *binder, Operand *operand, const Staging *staging);
void operand_prepare(const Operand *operand, const Run *run); // makes the copy
const char *operand_data(const Operand *operand, const Run *run);
