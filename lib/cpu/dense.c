// The anchors with dense operands and no epilogue: scan, sort, scatter and histogram.
#include "cpu/anchors.h"

#include <math.h>
#include <string.h>

// An element to sort. Keys order as unsigned integers, first to last.
typedef struct Entry {
    uint64_t key;
    int64_t position;
} Entry;

typedef struct Dense {
    Attributes attributes;
    Strided operands[3], result;
    Tasks *work;
    int64_t tasks;
    size_t home, thread_bytes;
    int threads;
} Dense;

// A task is one line along n. Sums keep their class's precision between elements.
static void scan_lines(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Dense *dense = kernel;
    const Strided *x = &dense->operands[0];
    const char *from = strided_data(x, run);
    char *to = strided_data(&dense->result, run);
    int64_t length = x->extents[1], inner = x->extents[2];
    DType wide = dtype_is_float(x->type) ? TYPE_F64 : x->type;
    for (int64_t line = first; line < end; line++) {
        Number pair[2];
        for (int64_t i = 0, at = line / inner * length * inner + line % inner; i < length; i++, at += inner) {
            pair[i > 0] = number_load(x->type, from, at);
            if (i > 0) pair[0] = scalar_apply(dense->attributes.scalar, wide, wide, pair);
            number_store(x->type, to, at, pair[0]);
        }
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

static bool precedes(Entry a, Entry b) { return a.key < b.key || (a.key == b.key && a.position < b.position); }

// Puts an entry at or below `at`, in a heap whose root comes last in order.
static void sift_down(Entry *heap, int64_t count, int64_t at, Entry entry) {
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && precedes(heap[child], heap[child + 1]);
        if (!precedes(entry, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

static void sort_rows(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Dense *dense = kernel;
    const Strided *x = &dense->operands[0];
    const char *from = strided_data(x, run);
    Entry *heap = (Entry *)(run->workspace + dense->home + thread * dense->thread_bytes);
    int64_t length = x->extents[1], kept = dense->result.extents[1], *to = (int64_t *)strided_data(&dense->result, run);
    uint64_t flip = dense->attributes.descending ? UINT64_MAX : 0;
    for (int64_t row = first; row < end; row++) {
        for (int64_t i = 0; i < length; i++) {
            Entry entry = {sort_key(x->type, from, row * length + i) ^ flip, i};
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

// A task is one position along `outer`.
static void scatter_slabs(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Dense *dense = kernel;
    const Strided *x = &dense->operands[0];
    const int64_t *positions = (const int64_t *)strided_data(&dense->operands[1], run);
    const char *updates = strided_data(&dense->operands[2], run);
    char *to = strided_data(&dense->result, run);
    int64_t length = x->extents[1], inner = x->extents[2], count = dense->operands[1].extents[1];
    int64_t bytes = dtype_bytes(x->type), slab = length * inner * bytes;
    if (slab) memcpy(to + first * slab, strided_data(x, run) + first * slab, (end - first) * slab);
    for (int64_t line = first * count; line < end * count; line++)
        for (int64_t i = 0, from = line * inner, start = line / count * length; i < inner; i++, from++) {
            if (positions[from] < 0 || positions[from] >= length) {
                fault_note(run->fault, positions[from], length);
                return;
            }
            int64_t at = (start + positions[from]) * inner + i;
            if (dense->attributes.scalar == SCALAR_CAST) {
                memcpy(to + at * bytes, updates + from * bytes, bytes);
                continue;
            }
            Number pair[] = {number_load(x->type, to, at), number_load(x->type, updates, from)};
            number_store(x->type, to, at, scalar_apply(dense->attributes.scalar, x->type, x->type, pair));
        }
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
        dense->tasks *= x->extents[2];
        break;
    case OP_SORT:
        dense->work = sort_rows;
        dense->thread_bytes = sizeof(Entry) * dense->result.extents[1];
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
