// The scheduler, which turns a graph into kernels, buffers and steps.
#pragma once
#include "graph/graph.h"
#include "program/program.h"

// What the rewrites leave for the scheduler, beside the graph.
typedef struct ScheduleOptions {
    int sm;           // the GPU's compute capability, or 0 for the CPU
    bool unfused;     // one kernel a primitive
    Map notes;        // by the name of the model's node: why it does not run in the precision that it asks for
    Map packed;       // by id, the values whose rows are packed tokens
    Value *live_rows; // I32 [1]: how many of those rows are in use
    Dim token_count;  // and how many there is room for
} ScheduleOptions;

// These fail the graph.
Program *schedule_graph(Graph *g, const ScheduleOptions *options);
// A program with no inputs whose one output is the constant.
Program *schedule_constant(Graph *g, Value *constant, Arena *arena);

// Whether the kernel that reduces these axes can go over each row again, as a norm or a softmax does.
bool reduction_is_row_wise(const Shape *space, unsigned reduced);

// Whether a GPU multiplies weights [rows, depth] by a matrix [depth, columns] as that lies, with its columns adjacent.
bool can_sum_down(DType weights, DType matrix, Dim rows, Dim depth, Dim columns);
bool sums_down(const Value *product); // it is such a matmul

// The weight buffer that holds a constant value, dense; added if need be.
int program_weight(Program *program, Value *constant);
// The own_copy whose first elements x views in their order, or NULL. As weights, the two are one buffer.
Value *copy_that_starts_with(DimPool *pool, Value *x);
