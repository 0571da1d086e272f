// What a program computes, moves and holds, at given sizes.
#pragma once
#include "program/program.h"

// Every size of the program, by Dim id. `symbols` is NULL for their typical values.
const int64_t *program_sizes(Arena *arena, const Program *program, const int64_t *symbols);

bool kernel_has_negative_size(const Kernel *kernel, const int64_t *sizes);

typedef struct KernelCost {
    const char *precision; // of a product's operands: int8, fp8, int4, fp16, bf16, fp32, fp64 or other; else NULL
    double multiply_adds;  // of products and attention
    double bytes;          // read and written, counting each element once
} KernelCost;

KernelCost kernel_cost(const Program *program, const Kernel *kernel, const int64_t *sizes);
// What one of its loads, gathers or stores moves.
double instruction_bytes(const Program *program, const Kernel *kernel, const Instruction *instruction,
                         const int64_t *sizes);

enum { MAX_PRECISIONS = 8 };

typedef struct ProgramCost {
    double multiply_adds; // counting each kernel once
    int share_count;
    struct {
        const char *precision;
        double fraction;
    } shares[MAX_PRECISIONS];        // of the multiply-adds of products and convolutions, largest first
    double attention;                // its fraction of all multiply-adds, which the shares leave out
    const char *attention_precision; // of its largest kernel
    size_t weight_bytes;
    size_t activation_bytes; // scratch as planned, and kept buffers
    size_t port_bytes;       // inputs and outputs
} ProgramCost;

ProgramCost program_cost(const Program *program, const int64_t *sizes);
