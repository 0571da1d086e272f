// The tactic for non-maximum suppression: suppress.cu, after sample_scores.cu and screen_scores.cu where lists are
// long.
#include "cuda/emit/contraction.h"
#include "cuda/tactics/general/dense.h"

enum {
    SAMPLES = 4096,
    GROUPS = 128,
    LONG_LIST = 8 * SAMPLES, // a block reads fewer scores itself in less time than two more launches take
    SHORT_NEED = 500,        // keys: detectors that give 100 to 300 boxes seldom look at more
    LONG_NEED = 5000,        // where there is no limit on the candidates
    SPARE_RANKS = 12,        // with a quarter as many again, three deviations more than a long tier needs
    SPARE_ROOM = 8,          // times the keys that are expected: neighbouring samples can be as alike as one
    SCREENING_THREADS = 256,
    SCORES_A_THREAD = 16,
    MOST_THREADS = 1024,
    CROWDED_THREADS = 256, // when there are more lists than multiprocessors, several then share one
    FEW_SLOTS = 128,       // half the threads fill these sooner, unless nearly all boxes hide each other
    MOST_SHARED_SLOTS = 512,
    KEPT_BYTES = 32,
    SCREENED_BYTES = 32,
};

// The workspace holds the kept boxes, each list's header, and each list's room for keys.
typedef struct Screening {
    Dim lists, size;
    Dim short_rank, long_rank; // of the groups whose lowest keys end the tiers
    Dim short_room, long_room; // for a list's keys; 0 where lists are short
    Dim headers, keys;         // where they start
} Screening;

static Dim slots_of(const Site *site) { return site->kernel->result.shape.dims[2]; }
static int shared_slots(const Site *site) {
    return slots_of(site)->high <= MOST_SHARED_SLOTS ? (int)slots_of(site)->high : 0;
}

static Screening screening_of(const Site *site) {
    const Dim *sizes = site->kernel->operands[0].shape.dims;
    Screening s = {.lists = dim_mul(sizes[0], sizes[1]),
                   .size = dim_min(dim_mul(sizes[2], sizes[3]), site_int(site, INT32_MAX))};
    int need = site->kernel->attributes.suppression.considered ?: LONG_NEED;
    Dim keys_a_sample = dim_max(dim_divi(s.size, SAMPLES), site_int(site, 1)), last = site_int(site, GROUPS - 1);
    s.long_rank = dim_min(dim_addi(dim_div(site_int(site, need + need / 4L), keys_a_sample), SPARE_RANKS), last);
    s.short_rank = dim_min(dim_addi(dim_div(site_int(site, SHORT_NEED), keys_a_sample), 1), s.long_rank);
    Dim is_long = dim_less(site_int(site, LONG_LIST), s.size), expected = dim_muli(keys_a_sample, SPARE_ROOM);
    s.short_room = dim_mul(is_long, dim_min(dim_mul(expected, dim_addi(s.short_rank, 1)), s.size));
    Dim room = dim_max(dim_mul(expected, s.long_rank), dim_mul(dim_equal(s.long_rank, last), s.size));
    s.long_room = dim_mul(is_long, dim_min(room, s.size));
    s.headers = dim_muli(dim_mul(s.lists, slots_of(site)), shared_slots(site) ? 0 : KEPT_BYTES);
    s.keys = dim_add(s.headers, dim_muli(s.lists, SCREENED_BYTES));
    return s;
}

// Whether every offset within one list of scores has 32 bits.
static bool has_narrow_offsets(const Access *scores) {
    Dim across = dim_mul(scores->shape.dims[2], scores->strides[2]);
    Dim along = dim_mul(scores->shape.dims[3], scores->strides[3]);
    return source_is_narrow(across) && source_is_narrow(along) && source_is_narrow(dim_add(across, along));
}

// Of the boxes' axis and the classes', the one along which scores lie closer.
static int inner_axis(const Site *site) {
    const Access *scores = &site->kernel->operands[0];
    return dim_is(scores->shape.dims[3], 1) || site_size(site, scores->strides[2]) < site_size(site, scores->strides[3])
               ? 2
               : 3;
}

// The most scores that one aligned load can take.
static int run_of_scores(const Site *site) {
    const Access *scores = &site->kernel->operands[0];
    int inner = inner_axis(site), run = dim_is(scores->strides[inner], 1) ? 16 / dtype_bytes(scores->type) : 1;
    while (run > 1 && !dim_known_multiple(scores->offset, run)) run /= 2;
    for (int axis = 0; axis < scores->shape.rank; axis++) {
        Dim step = axis == inner ? scores->shape.dims[axis] : scores->strides[axis];
        while (run > 1 && (axis == inner || access_varies(scores, axis)) && !dim_known_multiple(step, run)) run /= 2;
    }
    return run;
}

// All that candidates.cuh needs.
static Source *candidates_source(Site *site, const Screening *s, Dim blocks, int threads) {
    const Access *scores = &site->kernel->operands[0];
    const Suppression *how = &site->kernel->attributes.suppression;
    Source *source = source_new(site);
    source_threads(source, dim_muli(blocks, threads), threads);
    source_type(source, "Score", scores->type);
    text_printf(&source->definitions, "using Offset = %s;\n", has_narrow_offsets(scores) ? "i32" : "i64");
    source_define(source, "POSITION_BITS", 64 - __builtin_clzll(MAX(s->size->high, 1)));
    source_define(source, "BOXES_INNER", inner_axis(site) == 2);
    source_define(source, "BACKGROUND", how->background);
    source_define(source, "TAKES_LEAST_SCORE", how->takes_least_score);
    dense_operand(source, "scores", scores);
    dense_operand(source, "limits", &site->kernel->operands[2]);
    const char *const strides[] = {"image_stride", "group_stride", "box_stride", "class_stride"};
    const char *const counts[] = {NULL, "groups", "boxes", "classes"};
    for (int axis = 0; axis < COUNT_OF(strides); axis++) {
        source_size(source, strides[axis], scores->strides[axis]);
        if (counts[axis]) source_divisor(source, counts[axis], scores->shape.dims[axis]);
    }
    source_size(source, "size", s->size);
    source_int(source, "short_room", s->short_room);
    source_int(source, "long_room", s->long_room);
    source_pointer(source, "screened", TYPE_U8, MEMORY_WORKSPACE, s->headers);
    source_pointer(source, "keys", TYPE_U64, MEMORY_WORKSPACE, dim_divi(s->keys, sizeof(uint64_t)));
    return source;
}

static void emit_screening(Site *site, const Screening *s) {
    Dim lists = dim_mul(s->lists, dim_less(site_int(site, LONG_LIST), s->size));
    Source *source = candidates_source(site, s, lists, MOST_THREADS);
    source_define(source, "SAMPLES", SAMPLES);
    source_define(source, "GROUPS", GROUPS);
    source_int(source, "short_rank", s->short_rank);
    source_int(source, "long_rank", s->long_rank);
    source_launch(source, "sample_scores");
    Dim blocks = dim_ceil_divi(s->size, (int64_t)SCREENING_THREADS * SCORES_A_THREAD);
    source = candidates_source(site, s, dim_mul(lists, blocks), SCREENING_THREADS);
    source_define(source, "SCORES_A_THREAD", SCORES_A_THREAD);
    source_define(source, "RUN", run_of_scores(site));
    source_divisor(source, "blocks_a_list", blocks);
    source_launch(source, "screen_scores");
}

static void define_corner_reader(Source *source, const Access *boxes) {
    Dim axes[MAX_RANK];
    shape_axes(&boxes->shape, axes);
    const char *tensor = source_buffer(source, boxes->type, boxes->buffer, NULL);
    const char *offset =
        source_dim(source, access_place(boxes, axes).offset, (const char *[]){"image", "group", "box", "label", "k"});
    text_printf(&source->code,
                "DEVICE float corner_at(const Parameters &p, int image, int group, int box, int label, int k) {\n"
                "    return %s[%s];\n}\n",
                tensor, offset);
}

static void emit(Site *site, const void *choice) {
    const Kernel *kernel = site->kernel;
    const Suppression *how = &kernel->attributes.suppression;
    int threads = *(const int *)choice;
    Screening s = screening_of(site);
    site->variant->workspace_bytes =
        dim_add(s.keys, dim_muli(dim_mul(s.lists, dim_add(s.short_room, s.long_room)), sizeof(uint64_t)));
    if (s.size->high > LONG_LIST) emit_screening(site, &s);
    Source *source = candidates_source(site, &s, s.lists, threads);
    source_define(source, "CONSIDERED", how->considered);
    source_define(source, "ACROSS_CLASSES", how->across_classes);
    source_define(source, "DROPS_MOST_OVERLAP", how->drops_most_overlap);
    source_real(source, "AREA_MARGIN", how->area_margin);
    source_real(source, "OVERLAP_MARGIN", how->overlap_margin);
    source_define(source, "SHARED_SLOTS", shared_slots(site));
    source_define(source, "FIRST_ROUND", MAX(power_of_two_above(3 * slots_of(site)->high, 2 * threads), threads / 2));
    source_define(source, "KEPT_BYTES", KEPT_BYTES);
    source_define(source, "SCREENED_BYTES", SCREENED_BYTES);
    source_size(source, "slots", slots_of(site));
    source_size(source, "limit_stride", kernel->operands[2].strides[0]);
    source_pointer(source, "kept", TYPE_U8, MEMORY_WORKSPACE, NULL);
    dense_operand(source, "out", &kernel->result);
    define_corner_reader(source, &kernel->operands[1]);
    source_launch(source, "suppress");
}

static void offer(Site *site) {
    if (site->kernel->op != OP_SUPPRESS) return;
    const Dim *sizes = site->kernel->operands[0].shape.dims;
    bool crowded = site_size(site, sizes[0]) * site_size(site, sizes[1]) > site->target->multiprocessors;
    int threads = crowded ? CROWDED_THREADS : slots_of(site)->high <= FEW_SLOTS ? MOST_THREADS / 2 : MOST_THREADS;
    dense_offer(site, NULL, threads, arena_printf(site->arena, "%d threads a list", threads));
}

const Tactic suppress_tactic = {"suppress", offer, emit};
