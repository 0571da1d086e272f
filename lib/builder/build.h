// Takes a graph to an engine that runs it, or to a saved plan: compile, generate GPU code, fold the weights.
#pragma once
#include "compile/compile.h"
#include "runtime/engine.h"

typedef struct BuildOptions {
    CompileOptions compile;   // `sm` is set here, from the device or the target
    bool tune;                // time candidate kernels, when the target's GPU is present
    bool brief;               // it will run only a few hundred times, so a quick build matters most
    const char *timing_cache; // a file, or NULL for the default
    const char *nvrtc;        // "12", "13" or a library's path; NULL for the best that is installed
    const Program *former;    // to refit: an earlier plan's program for the same target, which outlives the new one
    bool dense_only;          // no kernel skips the zeros of 2:4 weights
} BuildOptions;

typedef struct Targets {
    int count;
    int sm[MAX_TARGETS]; // 0 for the CPU
} Targets;

// As device_resolve, but DEVICE_ANY is the CPU too when there is no NVRTC to build for the GPU with.
bool build_device_resolve(int *device, int *sm, Error *err);
// A list such as "sm_90,sm_80,cpu". NULL gives the target of DEVICE_ANY.
bool targets_parse(const char *text, Targets *targets, Error *err);

// The program lives in the graph's arena, with its GPU code and without its weights' data.
Program *build_program(Graph *g, int sm, const BuildOptions *options, Error *err);
// `device` may be DEVICE_ANY. The graph must outlive the engine.
Engine *build_engine(Graph *g, int device, const BuildOptions *options, Error *err);
// Writes programs of the graph to an open file, as a plan. They are then no longer fit to run.
bool build_write(Graph *g, Program *const *programs, int count, FILE *file, Error *err);
