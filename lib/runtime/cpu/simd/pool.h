// The inner loop of pools, which keeps each maximum or sum in a register across a window.
#pragma once
#include "runtime/cpu/simd/rows.h"

enum { POOL_VECTORS = 4 };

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

INLINE Words pooled(Scalar op, DType type, Words a, Words b) {
    if (type == TYPE_F32 || type == TYPE_F16) return (Words)combine(op, (Floats)a, (Floats)b);
    Words below = (Words)((Ints)a < (Ints)b);
    return op == SCALAR_ADD ? a + b : (below & b) | (~below & a);
}

INLINE Words real_sums(const Affine *affine, Words sums, float taps) {
    Floats reals = __builtin_convertvector((Ints)sums, Floats);
    return (Words)((reals - taps * affine->zero) * affine->scale + taps * affine->shift);
}

// Some neighbouring vectors of one row, each of `width` lanes.
INLINE void pool_vectors(Scalar op, DType type, const Pooling *job, ptrdiff_t row, ptrdiff_t lane, int vectors,
                         int width) {
    const int64_t *window = job->windows + row * job->window_step;
    Words totals[POOL_VECTORS], *to = (Words *)(job->results.data + row * job->results.row_step + 4 * lane);
    UNROLLED for (int v = 0; v < vectors; v++) totals[v] = job->identity + (Words){0};
    for (int64_t tap = 1; tap <= window[0]; tap++) {
        const char *from = job->input + (window[tap] + lane) * element_bytes(type);
        UNROLLED for (int v = 0; v < vectors; v++, from += VECTOR_LANES * element_bytes(type)) totals[v] =
            pooled(op, type, totals[v], load_as_class(type, from, width));
    }
    bool is_affine = op == SCALAR_ADD && element_bytes(type) == 1 && job->affine;
    UNROLLED for (int v = 0; v < vectors; v++) to[v] =
        is_affine ? real_sums(job->affine, totals[v], (float)window[0]) : totals[v];
}

// The last vector of a row is moved back to fit.
INLINE void pool_rows(Scalar op, DType type, const Pooling *shared) {
    const Pooling job = *shared; // which stores cannot change
    for (int row = 0; row < job.rows; row++) {
        int lane = 0;
        for (; lane + POOL_VECTORS * VECTOR_LANES <= job.lanes; lane += POOL_VECTORS * VECTOR_LANES)
            pool_vectors(op, type, &job, row, lane, POOL_VECTORS, VECTOR_LANES);
        for (; lane < job.lanes && job.lanes >= VECTOR_LANES; lane += VECTOR_LANES)
            pool_vectors(op, type, &job, row, MIN(lane, job.lanes - VECTOR_LANES), 1, VECTOR_LANES);
        if (job.lanes < VECTOR_LANES) pool_vectors(op, type, &job, row, 0, 1, job.lanes);
    }
}

#define POOLED_TYPES(X, OP) X(OP, F32) X(OP, F16) X(OP, I8) X(OP, U8)
#define POOLS(X) POOLED_TYPES(X, ADD) POOLED_TYPES(X, MAX)
#define POOL(OP, TYPE)                                                                                                 \
    static void pool_##OP##_##TYPE(const Pooling *job) { pool_rows(SCALAR_##OP, TYPE_##TYPE, job); }
POOLS(POOL)
