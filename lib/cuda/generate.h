// Gives a program its GPU code: picks each kernel's tactic for a few size classes, and compiles the sources.
#pragma once
#include "cuda/rejects.h"

typedef struct GenerateOptions {
    bool tune;  // time the best few candidates, if the target's GPU is present
    bool brief; // the program runs too few times to repay much compiling, and gets as few kernels as serve
    const char *timing_cache; // the file that remembers the times, or NULL for the default
    const char *nvrtc;        // the user's choice, or NULL
    const Program *former;    // for a refit: the choices and the code are its, and nothing is timed or compiled
    bool dense_only;          // no kernel skips the zeros of 2:4 weights
} GenerateOptions;

// Fills in Kernel.code and Program.code, and may add weights. It leaves out the `rejects`. When it fails and has added
// to them, it may yet succeed with a program that is compiled anew from the same graph.
bool cuda_generate(Graph *g, Program *program, const GenerateOptions *options, Rejects *rejects, Error *err);
