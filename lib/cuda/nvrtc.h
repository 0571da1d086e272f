// Compiles modules with NVRTC, in parallel, behind a cache on disk that is keyed by content.
#pragma once
#include "cuda/tactics/tactic.h"
#include "cuda/toolkit.h"

typedef struct Nvrtc Nvrtc;

Nvrtc *nvrtc_open(Arena *arena, const Target *target, NvrtcWish wish, Error *err);
int nvrtc_version(const Nvrtc *nvrtc);
int nvrtc_driver_version(const Nvrtc *nvrtc);             // the oldest driver that loads what it makes
const char *source_key(Arena *arena, const char *source); // names it together with its headers
// Names a source's compiled form: it covers the headers, the options and the compiler's version.
const char *nvrtc_key(const Nvrtc *nvrtc, Arena *arena, const char *source);

// Between them these give an image, in the arena, to each module that has none. The caller is free in the meantime.
// Each that does not compile is marked as refused, and the error is that of the first.
typedef struct Compilation Compilation;
Compilation *nvrtc_start(const Nvrtc *nvrtc, Arena *images, Module *const *modules, int count);
bool nvrtc_finish(Compilation *compilation, Error *err);
