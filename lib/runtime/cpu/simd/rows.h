// Loops over rows of floats and of plain memory: folds, softmax, copies and transposes.
#pragma once
#include "runtime/cpu/simd/functions.h"

#include <math.h>

INLINE Floats combine(Scalar op, Floats a, Floats b) {
    if (op == SCALAR_ADD) return a + b;
    return op == SCALAR_MAX ? vector_max(a, b) : vector_min(a, b);
}
INLINE float identity_of(Scalar op) { return op == SCALAR_ADD ? 0 : op == SCALAR_MAX ? -INFINITY : INFINITY; }

// Interleaving a vector's halves again and again brings every pair of lanes together.
INLINE float across(Scalar op, Floats x) {
    UNROLLED for (int lanes = VECTOR_LANES; lanes > 1; lanes /= 2) x =
        combine(op, interleave(x, x, 0), interleave(x, x, 1));
    return x[0];
}

// The lanes from number `count` on are replaced.
INLINE Floats first_lanes(Floats x, int count, float filler) {
    return if_below(__builtin_convertvector(lane_numbers(), Floats), repeat((float)count), x, repeat(filler));
}

INLINE void fold_floats(Scalar op, float *totals, const View *rows, int row_count, int width) {
    for (ptrdiff_t row = 0; row < row_count; row++) {
        const char *from = rows->data + row * rows->row_step;
        Floats parts[2] = {repeat(identity_of(op)), repeat(identity_of(op))};
        int left = width;
        for (; left >= 2 * LANES; left -= 2 * LANES)
            UNROLLED for (int i = 0; i < 2; i++, from += rows->block_step)
                UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) parts[i] =
                    combine(op, parts[i], ((const Floats *)from)[v]);
        for (; left > 0; left -= LANES, from += rows->block_step)
            UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) parts[0] =
                combine(op, parts[0], first_lanes(((const Floats *)from)[v], left - v * VECTOR_LANES, identity_of(op)));
        totals[row] = combine(op, repeat(totals[row]), repeat(across(op, combine(op, parts[0], parts[1]))))[0];
    }
}

#define FLOAT_FOLD(NAME)                                                                                               \
    static void fold_##NAME##_F32(void *totals, const View *rows, int row_count, int width) {                          \
        fold_floats(SCALAR_##NAME, totals, rows, row_count, width);                                                    \
    }
FLOAT_FOLD(ADD)
FLOAT_FOLD(MIN)
FLOAT_FOLD(MAX)

INLINE Floats masked_scores(const Softmax *row, Floats scores, const float *bias, const uint8_t *keep) {
    scores *= row->scale;
    if (row->cap) scores = vector_tanh(scores / row->cap) * row->cap;
    if (row->bias) scores += *(const Floats *)bias;
    if (!row->keep) return scores;
    return if_below(repeat(0), __builtin_convertvector((Ints)widen_bytes((const char *)keep, false), Floats), scores,
                    repeat(row->fill));
}

// A NaN passes the search for the largest by, and spoils the sum.
static float softmax_row(const Softmax *shared) {
    const Softmax row = *shared;
    Floats *scores = (Floats *)row.scores, largest = repeat(-INFINITY), sum = {0};
    int whole = row.count / VECTOR_LANES, left = row.count % VECTOR_LANES;
    for (ptrdiff_t i = 0, at = 0; i < whole; i++, at += VECTOR_LANES) {
        scores[i] = masked_scores(&row, scores[i], row.bias ? row.bias + at : NULL, row.keep ? row.keep + at : NULL);
        largest = at_least(largest, scores[i]);
    }
    if (left) {
        float bias[VECTOR_LANES] = {0};
        uint8_t keep[VECTOR_LANES] = {0};
        if (row.bias) copy_part((char *)bias, (const char *)(row.bias + row.count - left), left * sizeof(float));
        if (row.keep) copy_part((char *)keep, (const char *)(row.keep + row.count - left), left);
        scores[whole] = first_lanes(masked_scores(&row, scores[whole], bias, keep), left, -INFINITY);
        largest = at_least(largest, scores[whole]);
    }
    float top = across(SCALAR_MAX, largest);
    largest = repeat(top == -INFINITY ? 0 : top);
    for (int i = 0; i < whole + (left > 0); i++) { // what would be subnormal, and slow, is 0
        Floats below = scores[i] - largest;
        sum += scores[i] = if_below(below, repeat(-87), repeat(0), exp_within(at_least(below, repeat(-87))));
    }
    return across(SCALAR_ADD, sum);
}

static void copy_rows(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, int rows, ptrdiff_t bytes) {
    for (ptrdiff_t row = 0, whole = bytes / VECTOR_BYTES * VECTOR_BYTES; row < rows;
         row++, to += to_step, from += from_step) {
        for (ptrdiff_t at = 0; at < whole; at += VECTOR_BYTES) *(Words *)(to + at) = *(const Words *)(from + at);
        if (whole < bytes) copy_part(to + whole, from + whole, bytes - whole);
    }
}

INLINE void transpose_vectors(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step) {
    Floats rows[2][VECTOR_LANES];
    int now = 0;
    UNROLLED for (int i = 0; i < VECTOR_LANES; i++) rows[now][i] = *(const Floats *)(from + i * from_step);
    UNROLLED for (int lanes = VECTOR_LANES; lanes > 1; lanes /= 2, now = !now)
        UNROLLED for (int i = 0; i < VECTOR_LANES; i++) rows[!now][i] =
            interleave(rows[now][i / 2], rows[now][i / 2 + VECTOR_LANES / 2], i % 2);
    UNROLLED for (int i = 0; i < VECTOR_LANES; i++) * (Floats *)(to + i * to_step) = rows[now][i];
}

// The last square in each direction is moved back to fit.
static void transpose_words(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, int rows, int columns) {
    for (int next_row = 0; next_row < rows; next_row += VECTOR_LANES)
        for (int next_column = 0; next_column < columns; next_column += VECTOR_LANES) {
            ptrdiff_t row = MIN(next_row, rows - VECTOR_LANES), column = MIN(next_column, columns - VECTOR_LANES);
            transpose_vectors(to + column * to_step + 4 * row, to_step, from + row * from_step + 4 * column, from_step);
        }
}
