// Trained networks may hold subnormal weights, and on Intel processors each multiplication that takes or gives such a
// number is a hundred times as slow. So on x86-64 the sums of a product with tiny weights take them as 0.
#pragma once
#include "runtime/cpu/parallel.h"

#ifdef __x86_64__
#include <pmmintrin.h>

// Returns the mode to restore.
static inline unsigned flush_subnormals(const Run *run) {
    if (!run->has_tiny_weights) return 0;
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    return mode;
}

static inline void restore_subnormals(const Run *run, unsigned mode) {
    if (run->has_tiny_weights) _mm_setcsr(mode);
}
#else
static inline unsigned flush_subnormals(const Run *run) {
    (void)run;
    return 0;
}
static inline void restore_subnormals(const Run *run, unsigned mode) {
    (void)run;
    (void)mode;
}
#endif
