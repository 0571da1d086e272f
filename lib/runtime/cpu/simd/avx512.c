// The inner loops for AVX-512 with VNNI.
#ifdef __x86_64__
#include "runtime/cpu/simd/table.h"

const Simd simd_avx512 = SIMD_TABLE("avx512");
#endif
