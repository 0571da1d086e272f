// Gives a program its GPU code: picks each kernel's tactic for a few size classes, and compiles the sources.
#pragma once
#include "graph/graph.h"
#include "program/program.h"

// Fills in Kernel.code and Program.code, and may add weights. With `tune`, and the target's GPU present, the best few
// candidates are timed. `timing_cache` is the file that remembers their times, or NULL for the default.
// A `brief` program runs too few times to repay much compiling, and gets as few kernels as will serve.
bool cuda_generate(Graph *g, Program *program, bool tune, bool brief, const char *timing_cache, Error *err);
