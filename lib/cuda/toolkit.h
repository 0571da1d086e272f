// Finds the NVRTC library among those that are installed.
#pragma once
#include "base/arena.h"

typedef struct NvrtcWish {
    const char *choice;  // the user's: "12", "13" or a library's path. NULL stands for $QUENCH_NVRTC, or else for any.
    int preferred_major; // taken wherever it is found, before any other; or 0
    int oldest;          // as CUDA numbers versions. An older one is taken only if there is nothing else.
} NvrtcWish;

// A handle for dlsym, which is never unloaded. Sets *version, such as 13000.
void *nvrtc_find(Arena *arena, NvrtcWish wish, int *version, Error *err);
bool nvrtc_is_installed(void);
