// Trained networks hold subnormal weights, and on Intel processors each multiplication by one takes a hundred times as
// long. So on x86-64 the sums of a product take subnormal numbers as 0. Nothing else does.
#pragma once

#ifdef __x86_64__
#include <pmmintrin.h>

// Returns the mode to restore.
static inline unsigned flush_subnormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    return mode;
}

static inline void restore_subnormals(unsigned mode) { _mm_setcsr(mode); }
#else
static inline unsigned flush_subnormals(void) { return 0; }
static inline void restore_subnormals(unsigned mode) { (void)mode; }
#endif
