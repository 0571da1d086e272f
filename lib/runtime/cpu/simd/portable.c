// The inner loops for any processor.
#include "runtime/cpu/simd/table.h"

const Simd simd_portable = SIMD_TABLE("portable");
