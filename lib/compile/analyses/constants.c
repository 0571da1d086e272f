// Reads each constant once, and keeps a summary of it.
#include "compile/analyses/constants.h"

#include "base/minifloat.h"
#include "fold/fold.h"

#include <math.h>
#include <string.h>

enum { LARGEST_KEPT = 1 << 20, PARALLEL_FROM = 1 << 18, CHUNK = 1024 }; // elements

// The types that weights come in are spelt apart, so that they are vectorized.
static void load_chunk(DType type, const void *data, int64_t first, int count, double *out) {
    union {
        float singles[CHUNK];
        uint16_t halves[CHUNK];
    } aligned;
    if (type != TYPE_F32 && type != TYPE_F16) {
        for (int i = 0; i < count; i++) out[i] = number_real(type, number_load(type, data, first + i));
        return;
    }
    memcpy(&aligned, (const char *)data + first * dtype_bytes(type), (size_t)count * dtype_bytes(type));
    if (type == TYPE_F32) {
#pragma omp simd
        for (int i = 0; i < count; i++) out[i] = aligned.singles[i];
    } else {
#pragma omp simd
        for (int i = 0; i < count; i++) out[i] = minifloat_decode(aligned.halves[i], FORMAT_F16);
    }
}

static ConstantSummary summarize(DType type, const void *data, int64_t count) {
    double low = INFINITY, high = -INFINITY, peak = 0, squares = 0, nans = 0;
#pragma omp parallel for reduction(min : low) reduction(max : high, peak)                                              \
    reduction(+ : squares, nans) if (count > PARALLEL_FROM)
    for (int64_t first = 0; first < count; first += CHUNK) {
        double elements[CHUNK];
        int length = (int)MIN(CHUNK, count - first);
        load_chunk(type, data, first, length, elements);
#pragma omp simd reduction(min : low) reduction(max : high, peak) reduction(+ : squares, nans)
        for (int i = 0; i < length; i++) {
            double element = elements[i], size = fabs(element) < INFINITY ? fabs(element) : 0;
            low = element < low ? element : low;
            high = element > high ? element : high;
            peak = size > peak ? size : peak;
            squares += size * size;
            nans += element != element ? 1 : 0;
        }
    }
    return (ConstantSummary){low, high, peak, fmin(peak, (float)sqrt(squares / (double)MAX(count, 1))), nans > 0};
}

typedef struct Reading {
    Value *table;
    ConstantSummary *summary;
    Arena arena;
} Reading;

// A large table is not kept, so memory follows the largest weight and not the model.
static void read_table(Graph *g, void *context) {
    Reading *reading = context;
    Value *table = reading->table;
    int64_t count = value_count(g, table)->value;
    const void *data = count <= LARGEST_KEPT ? fold(g, table) : table->data;
    if (!data) {
        void *folded = arena_alloc(&reading->arena, (size_t)(count * dtype_bytes(table->type)));
        if (!fold_into(g, table, folded, g->err)) graph_raise(g);
        data = folded;
    }
    *reading->summary = summarize(table->type, data, count);
}

const ConstantSummary *fixed_summary(Graph *g, Value *x) {
    Value *table = compact(g, x, varying_axes(x)), *base = value_base(x);
    if (!table->constant || value_count(g, table)->value >= value_count(g, base)->value) table = base;
    const void *key[] = {table, &table->data};
    ConstantSummary *known = map_find(&g->shared, key, sizeof key);
    if (known) return known;
    Reading reading = {table, NEW(&g->arena, ConstantSummary), {.out_of_memory = graph_out_of_memory, .owner = g}};
    bool is_read = graph_try(g, read_table, &reading, g->err);
    arena_free(&reading.arena);
    if (!is_read) graph_raise(g);
    return *map_slot(&g->shared, key, sizeof key) = reading.summary;
}

bool fixed_range(Graph *g, Value *x, double *low, double *high) {
    if (!is_fixed(x)) return false;
    const ConstantSummary *summary = fixed_summary(g, x);
    *low = summary->low;
    *high = summary->high;
    return !summary->has_nan && *low <= *high;
}

bool fixed_is_positive(Graph *g, Value *x) {
    double low, high;
    return fixed_range(g, x, &low, &high) && low > 0 && isfinite(high);
}

bool fixed_is_near(Graph *g, Value *x, double centre, double distance) {
    double low, high;
    return fixed_range(g, x, &low, &high) && low >= centre - distance && high <= centre + distance;
}
