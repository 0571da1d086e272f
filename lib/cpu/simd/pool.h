// The inner loop of max pools, which keeps each maximum in a register across a window.
#pragma once
#include "cpu/simd/vector.h"

INLINE ptrdiff_t element_bytes(DType type) { return type == TYPE_F32 ? 4 : type == TYPE_F16 ? 2 : 1; }

// Reads no further than `lanes` elements.
INLINE Words load_as_class(DType type, const char *from, int lanes) {
    Words part = {0};
    if (lanes < VECTOR_LANES) {
        part = load_part(from, lanes * element_bytes(type));
        from = (const char *)&part;
    }
    if (type == TYPE_F32) return *(const Words *)from;
    return type == TYPE_F16 ? (Words)widen_halves(from) : widen_bytes(from, type == TYPE_I8);
}

INLINE Words larger(DType type, Words a, Words b) {
    if (type == TYPE_F32 || type == TYPE_F16) return (Words)vector_max((Floats)a, (Floats)b);
    Words below = (Words)((Ints)a < (Ints)b);
    return (below & b) | (~below & a);
}

// The last vector of a row is moved back to fit.
INLINE void pool_rows(DType type, const View *totals, const PoolWindow *windows, int steps, int rows, int lanes,
                      int width) {
    ptrdiff_t bytes = element_bytes(type);
    for (ptrdiff_t row = 0; row < rows; row++)
        for (int next = 0; next < lanes; next += VECTOR_LANES) {
            ptrdiff_t lane = MIN(next, lanes - width);
            Words *total = (Words *)(totals->data + row * totals->row_step + 4 * lane), most = *total;
            for (int step = 0; step < steps; step++)
                most = larger(type, most, load_as_class(type, windows[row].taps[step] + lane * bytes, width));
            *total = most;
        }
}

#define POOL(TYPE)                                                                                                     \
    static void pool_##TYPE(const View *totals, const PoolWindow *windows, int steps, int rows, int lanes) {           \
        if (lanes >= VECTOR_LANES)                                                                                     \
            pool_rows(TYPE_##TYPE, totals, windows, steps, rows, lanes, VECTOR_LANES);                                 \
        else                                                                                                           \
            pool_rows(TYPE_##TYPE, totals, windows, steps, rows, lanes, lanes);                                        \
    }
POOL(F32)
POOL(F16)
POOL(I8)
POOL(U8)
