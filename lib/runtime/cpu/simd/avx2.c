// The inner loops for AVX2 and FMA.
#ifdef __x86_64__
#include "runtime/cpu/simd/table.h"

const Simd simd_avx2 = SIMD_TABLE("avx2");
#endif
