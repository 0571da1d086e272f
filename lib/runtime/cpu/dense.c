// The anchors with dense operands and no epilogue: scan, sort, scatter and histogram.
#include "runtime/cpu/anchors.h"

#include <math.h>
#include <string.h>

// An element to sort. Keys order as unsigned integers, first to last.
typedef struct SortElement {
    uint64_t key;
    int64_t position;
} SortElement;

typedef struct Dense {
    Attributes attributes;
    Strided operands[3], result;
    Tasks *work;
    int64_t tasks;
    size_t home, thread_bytes;
    int threads;
} Dense;

// Some neighbouring lines of a scan. Offsets count elements.
typedef struct ScanLines {
    const char *from;
    char *to;
    int64_t start, length, step, count;
} ScanLines;

#define RUNNING_SUMS(name, Element, Sum)                                                                               \
    static void name(ScanLines lines) {                                                                                \
        const Element *from = (const Element *)lines.from + lines.start;                                               \
        Element *to = (Element *)lines.to + lines.start;                                                               \
        Sum sums[LANES], sum = -(Sum)0;                                                                                \
        for (int64_t i = 0; lines.step == 1 && i < lines.length; i++) to[i] = (Element)(sum += from[i]);               \
        for (int line = 0; line < LANES; line++) sums[line] = sum;                                                     \
        for (int64_t i = 0; lines.step > 1 && i < lines.length; i++, from += lines.step, to += lines.step)             \
            for (int line = 0; line < lines.count; line++) to[line] = (Element)(sums[line] += from[line]);             \
    }
RUNNING_SUMS(sum_floats, float, double)
RUNNING_SUMS(sum_32_bits, uint32_t, uint32_t)
RUNNING_SUMS(sum_64_bits, uint64_t, uint64_t)

// Floats keep a double's precision between elements.
static void scan_any(ScanLines lines, DType type, Scalar op) {
    DType wide = dtype_is_float(type) ? TYPE_F64 : type;
    for (int64_t line = 0; line < lines.count; line++) {
        Number pair[2];
        for (int64_t i = 0, at = lines.start + line; i < lines.length; i++, at += lines.step) {
            pair[i > 0] = number_load(type, lines.from, at);
            if (i > 0) pair[0] = scalar_apply(op, wide, wide, pair);
            number_store(type, lines.to, at, pair[0]);
        }
    }
}

// A task is up to LANES neighbouring lines along n.
static void scan_lines(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    static void (*const sums[TYPE_COUNT])(ScanLines) = {
        [TYPE_F32] = sum_floats, [TYPE_I32] = sum_32_bits, [TYPE_I64] = sum_64_bits};
    const Dense *dense = kernel;
    const Strided *x = &dense->operands[0];
    int64_t length = x->extents[1], inner = x->extents[2], across = CEIL_DIV(inner, LANES);
    for (int64_t task = first; task < end; task++) {
        int64_t line = task % across * LANES;
        ScanLines lines = {strided_data(x, run),
                           strided_data(&dense->result, run),
                           task / across * length * inner + line,
                           length,
                           inner,
                           MIN(LANES, inner - line)};
        if (dense->attributes.scalar == SCALAR_ADD && sums[x->type])
            sums[x->type](lines);
        else
            scan_any(lines, x->type, dense->attributes.scalar);
    }
    (void)thread;
}

static uint64_t sort_key(DType type, const char *data, int64_t index) {
    const uint64_t top = (uint64_t)1 << 63;
    Number number = type == TYPE_F32 ? (Number){.real = ((const float *)data)[index]} : number_load(type, data, index);
    uint64_t bits = number.integer;
    if (!dtype_is_float(type)) return type == TYPE_U64 ? bits : bits ^ top;
    if (isnan(number.real)) return UINT64_MAX;
    return number.real < 0 ? ~bits : bits | top;
}

static bool precedes(SortElement a, SortElement b) {
    return a.key < b.key || (a.key == b.key && a.position < b.position);
}

// Puts an entry at or below `at`, in a heap whose root comes last in order.
static void sift_down(SortElement *heap, int64_t count, int64_t at, SortElement entry) {
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && precedes(heap[child], heap[child + 1]);
        if (!precedes(entry, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

// Most elements of a long row are no better than the worst that is kept. Gives the first from `i` on that may be.
static int64_t skip_worse(const float *row, int64_t i, int64_t length, float worst, bool descending) {
    while (i < length && (descending ? row[i] <= worst : row[i] >= worst)) i++;
    return i;
}

static void sort_rows(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Dense *dense = kernel;
    const Strided *x = &dense->operands[0];
    const char *from = strided_data(x, run);
    SortElement *heap = (SortElement *)(run->workspace + dense->home + thread * dense->thread_bytes);
    int64_t length = x->extents[1], kept = dense->result.extents[1], *to = (int64_t *)strided_data(&dense->result, run);
    uint64_t flip = dense->attributes.descending ? UINT64_MAX : 0;
    for (int64_t row = first; row < end; row++) {
        const float *floats = x->type == TYPE_F32 ? (const float *)from + row * length : NULL;
        for (int64_t i = 0; i < length; i++) {
            if (floats && i >= kept && (i = skip_worse(floats, i, length, floats[heap[0].position], flip)) == length)
                break;
            SortElement entry = {sort_key(x->type, from, row * length + i) ^ flip, i};
            if (i < kept)
                sift_down(heap, kept, kept - 1 - i, entry);
            else if (precedes(entry, heap[0]))
                sift_down(heap, kept, 0, entry);
        }
        for (int64_t count = MIN(kept, length) - 1; count >= 0; count--) {
            to[row * kept + count] = heap[0].position;
            sift_down(heap, count, 0, heap[count]);
        }
    }
}

static bool all_equal(const int64_t *positions, int64_t count) {
    return count >= LANES && !memcmp(positions, positions + 1, (count - 1) * sizeof *positions);
}

// One position along `outer`. `bytes` is the size of an element, or 0 to combine the elements. A row of updates that
// all have one position, as ScatterND's do, is copied whole.
static inline __attribute__((always_inline)) bool scatter_slab(const Dense *dense, const Run *run, int64_t slab,
                                                               int64_t bytes) {
    const Strided *x = &dense->operands[0];
    const int64_t *positions = (const int64_t *)strided_data(&dense->operands[1], run);
    const char *updates = strided_data(&dense->operands[2], run);
    char *to = strided_data(&dense->result, run);
    int64_t length = x->extents[1], inner = x->extents[2], count = dense->operands[1].extents[1] * inner;
    for (int64_t from = slab * count, end = from + count, i = 0; from < end; from++, i = i + 1 < inner ? i + 1 : 0) {
        if (positions[from] < 0 || positions[from] >= length) return fault_note(run->fault, positions[from], length);
        int64_t at = (slab * length + positions[from]) * inner + i;
        if (bytes && !i && all_equal(positions + from, inner)) {
            memcpy(to + at * bytes, updates + from * bytes, inner * bytes);
            from += i = inner - 1;
        } else if (bytes) {
            memcpy(to + at * bytes, updates + from * bytes, bytes);
        } else if (x->type == TYPE_F32 && dense->attributes.scalar == SCALAR_ADD) {
            ((float *)to)[at] += ((const float *)updates)[from];
        } else {
            Number pair[] = {number_load(x->type, to, at), number_load(x->type, updates, from)};
            number_store(x->type, to, at, scalar_apply(dense->attributes.scalar, x->type, x->type, pair));
        }
    }
    return true;
}

static void scatter_slabs(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Dense *dense = kernel;
    const Strided *x = &dense->operands[0];
    int64_t bytes = dtype_bytes(x->type), size = x->extents[1] * x->extents[2] * bytes;
    if (size && x->buffer != dense->result.buffer)
        memcpy(strided_data(&dense->result, run) + first * size, strided_data(x, run) + first * size,
               (end - first) * size);
    if (dense->attributes.scalar != SCALAR_CAST) bytes = 0;
    for (int64_t slab = first; slab < end; slab++)
        if (!(bytes == 4 ? scatter_slab(dense, run, slab, 4) : scatter_slab(dense, run, slab, bytes))) return;
    (void)thread;
}

// Counts are exact in any order, so here a task is a thread's share. Zeros, the commonest value, are counted apart:
// adding to one bin again and again waits on memory.
static void count_values(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Dense *dense = kernel;
    const uint16_t *halves = (const uint16_t *)strided_data(&dense->operands[0], run);
    int64_t length = dense->operands[0].extents[0], *bins = (int64_t *)strided_data(&dense->result, run);
    int64_t *counts = memset(run->workspace + dense->home + thread * dense->thread_bytes, 0, dense->thread_bytes);
    for (int64_t i = length * first / dense->tasks, stop = length * end / dense->tasks; i < stop; i++) {
        int64_t bin = halves[2 * i + 1];
        counts[bin | (-(int64_t)!bin & (HISTOGRAM_BINS | (i & (LANES - 1))))]++;
    }
    for (int lane = 0; lane < LANES; lane++) counts[0] += counts[HISTOGRAM_BINS + lane];
    for (int bin = 0; bin < HISTOGRAM_BINS; bin++)
        if (counts[bin]) __atomic_fetch_add(&bins[bin], counts[bin], __ATOMIC_RELAXED);
}

void *dense_bind(Binder *binder, const Kernel *kernel) {
    Dense *dense = NEW(binder->arena, Dense);
    dense->attributes = kernel->attributes;
    dense->result = strided_of(&kernel->result, binder->values);
    for (int i = 0; i < kernel->operand_count; i++)
        dense->operands[i] = strided_of(&kernel->operands[i], binder->values);
    const Strided *x = &dense->operands[0];
    double elements = (double)strided_count(x, 0, x->rank);
    dense->tasks = x->extents[0];
    switch (kernel->op) {
    case OP_SCAN:
        dense->work = scan_lines;
        dense->tasks *= CEIL_DIV(x->extents[2], LANES);
        break;
    case OP_SORT:
        dense->work = sort_rows;
        dense->thread_bytes = sizeof(SortElement) * dense->result.extents[1];
        if (!dense->thread_bytes) dense->tasks = 0;
        break;
    case OP_SCATTER: dense->work = scatter_slabs; break;
    default:
        dense->work = count_values;
        dense->thread_bytes = sizeof(int64_t) * (HISTOGRAM_BINS + LANES);
        dense->tasks = threads_for(binder->threads, elements / 8, binder->threads);
    }
    dense->threads = threads_for(binder->threads, 8 * elements, dense->tasks);
    dense->home = binder_reserve(binder, dense->threads, dense->thread_bytes);
    return dense;
}

void dense_run(const void *kernel, const Run *run) {
    const Dense *dense = kernel;
    if (dense->work == count_values) memset(strided_data(&dense->result, run), 0, sizeof(int64_t) * HISTOGRAM_BINS);
    run_tasks(dense->work, dense, run, dense->threads, dense->tasks);
}
