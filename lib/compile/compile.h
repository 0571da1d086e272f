// Compiles a graph to a program: rewrite, lay out, fuse.
#pragma once
#include "compile/analyses/ranges.h"
#include "program/program.h"

typedef struct CompileOptions {
    int sm;               // the GPU's compute capability, or 0 for the CPU
    DType half;           // F16 or BF16 for float products and the activations between them, or TYPE_NONE
    Peaks peaks;          // what calibration saw, which tells where `half` is safe
    bool allow_fallback;  // a quantized layer that cannot run quantized runs in float, with a note, and is no error
    bool zero_padding;    // outputs hold zeros for masked tokens, which lets the plan skip them
    bool unfused;         // no rewrites and one kernel a primitive: the reference that tests compare with
    const char **listing; // when set, receives the rewritten graph as text
} CompileOptions;

// The program lives in the graph's arena, and its weights are not folded yet. The graph's outputs are left as they
// were, so it can be compiled again for another target.
Program *compile(Graph *g, const CompileOptions *options, Error *err);
