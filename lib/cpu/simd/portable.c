// The inner loops for any processor.
#include "cpu/simd/table.h"

const Simd simd_portable = SIMD_TABLE("portable");
