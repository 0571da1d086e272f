// Non-maximum suppression. A task is one list of boxes, whose candidates come off a heap until enough are kept.
#include "base/boxes.h"
#include "runtime/cpu/anchors.h"

#include <string.h>

typedef struct KeptBox {
    Box box;
    int64_t label;
} KeptBox;

typedef struct Suppressor {
    Suppression how;
    Strided scores, boxes, limits, result;
    size_t home, heap_bytes, thread_bytes;
    int threads;
} Suppressor;

// The higher key goes first: the score's order, then the position inverted.
static void sink_key(uint64_t *heap, int64_t count, int64_t at, uint64_t key) {
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child] < heap[child + 1];
        if (key > heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = key;
}

static float element_at(const Strided *x, const char *data, int64_t offset) {
    if (x->type == TYPE_F16) return minifloat_decode(((const uint16_t *)data)[offset], FORMAT_F16);
    return x->type == TYPE_F32 ? ((const float *)data)[offset] : (float)number_load(x->type, data, offset).real;
}

static float limit_of(const Suppressor *s, const Run *run, int which) {
    return element_at(&s->limits, strided_data(&s->limits, run), which * s->limits.strides[0]);
}

static void make_heap(uint64_t *heap, int64_t count) {
    for (int64_t at = count / 2 - 1; at >= 0; at--) sink_key(heap, count, at, heap[at]);
}

// While they are gathered the keys are inverted, so that a full heap has at its root the one to give up.
static int64_t heap_candidates(const Suppressor *s, const Run *run, int64_t list, uint64_t *heap) {
    const Strided *x = &s->scores;
    const char *scores = strided_data(x, run);
    int64_t start = strided_offset(x, 0, 2, list), classes = x->extents[3], count = 0;
    int64_t background = s->how.background - list % x->extents[1] * classes;
    int64_t most = s->how.considered ?: INT64_MAX;
    unsigned lowest = lowest_score_order(limit_of(s, run, SCORE_LIMIT), s->how.takes_least_score);
    for (int64_t box = 0; box < x->extents[2]; box++)
        for (int64_t label = 0; label < classes; label++) {
            unsigned order = score_order(element_at(x, scores, start + box * x->strides[2] + label * x->strides[3]));
            if (order < lowest || order > HIGHEST_SCORE_ORDER || label == background) continue;
            uint64_t inverted = (uint64_t)~order << 32 | (uint32_t)(box * classes + label);
            if (count == most) {
                if (inverted < heap[0]) sink_key(heap, count, 0, inverted);
                continue;
            }
            heap[count++] = inverted;
            if (count == most) make_heap(heap, count);
        }
    for (int64_t i = 0; i < count; i++) heap[i] = ~heap[i];
    make_heap(heap, count);
    return count;
}

static bool is_hidden(const Suppression *how, const KeptBox *kept, int64_t count, KeptBox candidate, float most) {
    for (int64_t i = 0; i < count; i++) {
        if (!how->across_classes && kept[i].label != candidate.label) continue;
        float overlap = box_overlap(kept[i].box, candidate.box, how->area_margin, how->overlap_margin);
        if (how->drops_most_overlap ? overlap >= most : overlap > most) return true;
    }
    return false;
}

static void suppress_list(const Suppressor *s, const Run *run, int64_t list, uint64_t *heap, KeptBox *kept) {
    int64_t slots = s->result.extents[2], classes = s->scores.extents[3], size = classes * s->scores.extents[2];
    uint32_t *slot = (uint32_t *)strided_data(&s->result, run) + list * slots * SLOT_WORDS;
    const char *scores = strided_data(&s->scores, run), *boxes = strided_data(&s->boxes, run);
    float most = limit_of(s, run, OVERLAP_LIMIT), corners[4];
    int64_t left = heap_candidates(s, run, list, heap), count = 0;
    while (left > 0 && count < slots) {
        uint32_t position = ~(uint32_t)heap[0];
        left--;
        sink_key(heap, left, 0, heap[left]);
        int64_t number = list * size + position, start = strided_offset(&s->boxes, 0, 4, number);
        for (int k = 0; k < 4; k++) corners[k] = element_at(&s->boxes, boxes, start + k * s->boxes.strides[4]);
        KeptBox candidate = {box_between(corners[0], corners[1], corners[2], corners[3]), position % classes};
        if (is_hidden(&s->how, kept, count, candidate, most)) continue;
        kept[count++] = candidate;
        slot[SLOT_POSITION] = position;
        slot[SLOT_SCORE] = float_to_bits(element_at(&s->scores, scores, strided_offset(&s->scores, 0, 4, number)));
        memcpy(slot + SLOT_CORNERS, corners, sizeof corners);
        slot += SLOT_WORDS;
    }
    for (int64_t i = 0; i < (slots - count) * SLOT_WORDS; i++) slot[i] = i % SLOT_WORDS == SLOT_POSITION ? ~0U : 0;
}

static void suppress_lists(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Suppressor *s = kernel;
    char *own = run->workspace + s->home + thread * s->thread_bytes;
    for (int64_t list = first; list < end; list++)
        suppress_list(s, run, list, (uint64_t *)own, (KeptBox *)(own + s->heap_bytes));
}

void *suppress_bind(Binder *binder, const Kernel *kernel) {
    enum { CYCLES_A_SCORE = 8 };
    Suppressor *s = NEW(binder->arena, Suppressor);
    *s = (Suppressor){.how = kernel->attributes.suppression,
                      .scores = strided_of(&kernel->operands[0], binder->values),
                      .boxes = strided_of(&kernel->operands[1], binder->values),
                      .limits = strided_of(&kernel->operands[2], binder->values),
                      .result = strided_of(&kernel->result, binder->values)};
    int64_t lists = strided_count(&s->scores, 0, 2), size = strided_count(&s->scores, 2, 4);
    s->heap_bytes = sizeof(uint64_t) * size;
    s->thread_bytes = s->heap_bytes + sizeof(KeptBox) * MIN(size, s->result.extents[2]);
    s->threads = threads_for(binder->threads, CYCLES_A_SCORE * (double)lists * (double)size, lists);
    s->home = binder_reserve(binder, s->threads, s->thread_bytes);
    return s;
}

void suppress_run(const void *kernel, const Run *run) {
    const Suppressor *s = kernel;
    run_tasks(suppress_lists, s, run, s->threads, strided_count(&s->scores, 0, 2));
}
