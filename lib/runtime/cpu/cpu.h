// The CPU back end: runs one kernel at a time, on all cores.
#pragma once
#include "program/program.h"
#include "runtime/cpu/parallel.h"

typedef struct CpuKernel CpuKernel;

// Prepares a kernel for given sizes and a team; `values` comes from dim_evaluate_all. Each run reads the axis-free
// terms of offsets from it again.
CpuKernel *cpu_bind(Arena *arena, const Kernel *kernel, const int64_t *values, const Team *team);
size_t cpu_workspace_bytes(const CpuKernel *kernel);
void cpu_note_tiny_weights(CpuKernel *kernel); // lets a product take subnormal numbers as 0
// `buffers` has an address for each of the program's buffers. Fails on an index out of range.
bool cpu_run(Team *team, CpuKernel *kernel, void *const *buffers, void *workspace, Error *err);
