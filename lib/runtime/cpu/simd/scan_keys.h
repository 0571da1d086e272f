// Attention's two products for a few queries, over keys and values that are read where they lie.
#pragma once
#include "runtime/cpu/simd/vector.h"

enum { KEYS_AHEAD = 32, KEYS_IN_CACHE = 32, WEIGHED_VECTORS = 4 };

INLINE Floats key_vector(bool halves, const char *key, ptrdiff_t number) {
    const char *at = key + number * (halves ? VECTOR_BYTES / 2 : VECTOR_BYTES);
    return halves ? widen_halves(at) : *(const Floats *)at;
}

INLINE void fetch_key(const KeyScan *scan, bool halves, int64_t key) {
    for (int at = 0; at < scan->width * (halves ? 2 : 4); at += 4 * LANES)
        __builtin_prefetch(scan->keys + (key + KEYS_AHEAD) * scan->key_step + at);
}

// Lane k of the result is the sum of vector k.
INLINE Floats sum_each(Floats *vectors) {
    UNROLLED for (int half = VECTOR_LANES / 2; half; half /= 2) UNROLLED for (int i = 0; i < half; i++) vectors[i] =
        interleave(vectors[i], vectors[i + half], 0) + interleave(vectors[i], vectors[i + half], 1);
    return vectors[0];
}

INLINE void score_keys_of(const KeyScan *scan, bool halves) {
    for (int64_t first = 0; first < scan->key_count; first += VECTOR_LANES) {
        const char *keys[VECTOR_LANES];
        for (int k = 0; k < VECTOR_LANES; k++) {
            keys[k] = scan->keys + MIN(first + k, scan->key_count - 1) * scan->key_step;
            fetch_key(scan, halves, first + k);
        }
        for (int row = 0; row < scan->row_count; row++) {
            Floats products[VECTOR_LANES] = {0};
            for (int v = 0; v < scan->width / VECTOR_LANES; v++) {
                Floats query = ((const Floats *)scan->rows[row])[v];
                UNROLLED for (int k = 0; k < VECTOR_LANES; k++) products[k] += query * key_vector(halves, keys[k], v);
            }
            *(Floats *)(scan->sums + row * scan->sums_step + first * sizeof(float)) = sum_each(products);
        }
    }
}

INLINE void weigh_some(const KeyScan *scan, bool halves, int row, int64_t first, int first_vector, int vectors) {
    Floats *stored = (Floats *)(scan->sums + row * scan->sums_step) + first_vector, sums[WEIGHED_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = stored[v];
    for (int64_t key = first; key < MIN(first + KEYS_IN_CACHE, scan->key_count); key++) {
        if (!row && !first_vector) fetch_key(scan, halves, key);
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] +=
            ((const float *)scan->rows[row])[key] *
            key_vector(halves, scan->keys + key * scan->key_step, first_vector + v);
    }
    UNROLLED for (int v = 0; v < vectors; v++) stored[v] = sums[v];
}

INLINE void weigh_keys_of(const KeyScan *scan, bool halves) {
    for (int row = 0; row < scan->row_count; row++)
        memset(scan->sums + row * scan->sums_step, 0, scan->width * sizeof(float));
    for (int64_t first = 0; first < scan->key_count; first += KEYS_IN_CACHE)
        for (int row = 0; row < scan->row_count; row++) {
            int v = 0, vectors = scan->width / VECTOR_LANES;
            for (; v + WEIGHED_VECTORS <= vectors; v += WEIGHED_VECTORS)
                weigh_some(scan, halves, row, first, v, WEIGHED_VECTORS);
            for (; v < vectors; v++) weigh_some(scan, halves, row, first, v, 1);
        }
}

static void score_keys(const KeyScan *shared) {
    const KeyScan scan = *shared;
    scan.are_halves ? score_keys_of(&scan, true) : score_keys_of(&scan, false);
}

static void weigh_keys(const KeyScan *shared) {
    const KeyScan scan = *shared;
    scan.are_halves ? weigh_keys_of(&scan, true) : weigh_keys_of(&scan, false);
}
