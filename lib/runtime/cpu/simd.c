// Chooses an instruction set.
#include "runtime/cpu/simd.h"

#include <stdlib.h>
#include <string.h>

const Simd *simd_best(void) {
#ifdef __x86_64__
    const char *limit = getenv("QUENCH_SIMD");
    if (limit && !strcmp(limit, simd_portable.name)) return &simd_portable;
    bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool has_avx512 = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (has_avx512 && !(limit && !strcmp(limit, simd_avx2.name))) return &simd_avx512;
    if (has_avx2) return &simd_avx2;
#endif
    return &simd_portable;
}
