// Asks L2 for rows of the dense tensors that a kernel's threads will read for themselves.
#pragma once
#include "hopper.cuh"

DEVICE void prefetch_dense_rows(const Parameters &p, int first, int end) {
#define PREFETCH_ROWS(name, row_bytes)                                                                                 \
    if (end > first) bulk_prefetch(p.name + (i64)first * row_bytes, (end - first) * row_bytes);
    EACH_DENSE_INPUT(PREFETCH_ROWS)
}
