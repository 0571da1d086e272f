// The general tactic for pointwise kernels: finds the view of the space as a matrix that is cheapest to address.
#include "cuda/emit/body.h"
#include "cuda/emit/emitter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 256, SECTOR_BYTES = 32 };

typedef struct PointwiseChoice {
    int first_column_axis, fastest_row;
    int by_image; // 1: the first axis numbers columns too
    int width, rows_each;
    int across; // in a transposition, the runs that a block covers in each of its rows; else 0
} PointwiseChoice;

static Plane choice_plane(const Site *site, const PointwiseChoice *choice) {
    unsigned column_axes = ~0u << choice->first_column_axis | choice->by_image;
    return plane_make(site->program->dims, &site->kernel->space, column_axes, choice->fastest_row);
}

// Whether it loads a value for each image and channel, such as a norm's mean. With those two axes as the columns, a
// thread loads it once for several pixels. Each pixel must fill lines of the cache by itself.
static bool has_image_terms(const Site *site) {
    const Kernel *kernel = site->kernel;
    int last = kernel->space.rank - 1;
    if (last < 2 || site_size(site, kernel->space.dims[last]) < 2L * SECTOR_BYTES) return false;
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_LOAD && instruction->axes == (1U | 1U << last)) return true;
    return false;
}

// The offset's step along an axis, or -1 where it is no constant. An axis that joins others, such as a batch and its
// tokens, has no one stride, so there its first steps stand for the rest; 0 if they are unequal.
static int64_t step_along(Dim offset, int axis) {
    enum { STEPS = 15, AXES = 8 * sizeof offset->axes }; // from the first to the last of the widest run
    Dim stride = dim_stride(offset, axis), at[AXES];
    if (stride) return dim_is_constant(stride) ? stride->value : -1;
    for (int i = 0; i < AXES; i++) at[i] = dim_int(offset->pool, 0);
    int64_t start = dim_typical(dim_substitute(offset, at));
    at[axis] = dim_int(offset->pool, 1);
    int64_t step = dim_typical(dim_substitute(offset, at)) - start;
    at[axis] = dim_int(offset->pool, STEPS);
    return dim_typical(dim_substitute(offset, at)) - start == STEPS * step ? step : 0;
}

// A tensor that is not dense along the last axis but is along another: gives that axis, or -1.
static int find_transposed_axis(const Kernel *kernel) {
    int last = kernel->space.rank - 1;
    LIST_EACH (instruction, kernel->body) {
        if (!instruction_touches_memory(instruction)) continue;
        int64_t along = step_along(instruction->offset, last);
        if (along == 0 || along == 1) continue;
        double bytes = dtype_bytes(instruction->type);
        for (int axis = 0; axis < last; axis++)
            if (step_along(instruction->offset, axis) == 1 &&
                (double)kernel->space.dims[axis]->high * bytes >= SECTOR_BYTES)
                return axis;
    }
    return -1;
}

// The cycles for which a warp's access to one run keeps L1 busy: one for each line that each instruction touches.
static double cache_cycles(const RunPlace *place, unsigned varies, const PointwiseChoice *choice) {
    int piece = place_piece(place), bytes = place->width * dtype_bytes(place->type);
    if (!(varies & BY_COLUMN) || place->width == 1) return 1;
    if (!piece) return place->width * (choice->across ? choice->across : MIN(2 + bytes / 2, 32));
    int lines = MAX(bytes / 4, choice->across ? 8 / choice->across : 1), instructions = CEIL_DIV(bytes, piece);
    return instructions * lines;
}

// Stores that leave gaps in a sector cost more than their bytes, the more so when the gaps are small and many.
static double store_penalty(const Site *site, const RunPlace *place, const PointwiseChoice *choice) {
    const double small_gaps = 2.5, large_gaps = 1.5; // fitted
    int piece = place_piece(place), size = dtype_bytes(place->type);
    if (place->width == 1 || (!piece && choice->across)) return 1;
    if (MAX(piece, size) < MIN(place->width * size, 8) || (choice->across && !dim_known_multiple(place->columns, 2)))
        return small_gaps;
    bool halves_sectors = piece == SECTOR_BYTES / 2 && !site->bundle; // whose tensors are in shared memory
    return piece < place->width * size && (choice->across || halves_sectors) ? large_gaps : 1;
}

// The memory, the cores, L1 and the waves of threads waiting on their loads each take some time, and overlap in part.
static double estimate(Site *site, const Emitter *e, const PointwiseChoice *choice) {
    const Target *target = site->target;
    double rows = (double)site_size(site, e->plane.rows), instructions = dim_is(e->plane.rows, 1) ? 4 : 10, cycles = 0;
    double threads = ceil(rows / choice->rows_each) * ceil((double)site_size(site, e->plane.columns) / e->width);
    double moving = emitter_traffic(site, e) / target->memory_rate, gaps = 1;
    for (int at = 0; at < e->kernel->body.count; at++) {
        const Instruction *instruction = emitter_instruction(e, at);
        RunPlace place = emitter_place(e, at);
        int times = e->values[at].varies & BY_ROW ? choice->rows_each : 1;
        bool moves = instruction_touches_memory(instruction);
        instructions += times * (moves ? place_cost(&place) : instruction_cost(e->kernel, instruction) * place.width);
        if (moves) cycles += times * cache_cycles(&place, e->values[at].varies, choice);
        if (instruction->kind == DO_STORE) gaps = fmax(gaps, store_penalty(site, &place, choice));
    }
    double computing = threads * fmax(instructions, 4 * cycles) / target->scalar_rate;
    double waiting =
        fmax(threads / target->resident_threads, 1) * (target->latency + instructions * INSTRUCTION_MICROSECONDS / 4);
    return overlapped_time(site, moving * gaps, computing, waiting) - target->latency;
}

typedef struct PricedChoice {
    PointwiseChoice choice;
    double microseconds;
} PricedChoice;

typedef LIST(PricedChoice) Options;

// A small kernel gets one width, which spreads it over the GPU. A large one may trade width for rows.
static void add_widths(Site *site, PointwiseChoice choice, Options *options) {
    Emitter e = emitter_make(site, NULL, site->kernel, choice_plane(site, &choice), 1, 0);
    bool flat = dim_is(e.plane.rows, 1);
    double most = (double)e.plane.rows->high * (double)e.plane.columns->high,
           filling = site->target->multiprocessors * THREADS;
    int widest = emitter_best_width(&e, flat ? BY_COLUMN : BY_ELEMENT), across = choice.across;
    while (widest > 2 && most / widest < filling / 2) widest /= 2;
    bool large = !site->bundle && (double)site_size(site, dim_mul(e.plane.rows, e.plane.columns)) >= 32 * filling;
    for (e.width = widest; e.width == widest || (large && e.width >= MAX(widest / 4, 2)); e.width /= 2)
        for (choice.rows_each = 1; choice.rows_each <= (large && !flat && !across ? 4 : 1); choice.rows_each *= 4) {
            choice.width = e.width;
            choice.across = across ? power_of_two_above(dim_ceil_divi(e.plane.columns, e.width)->high, across) : 0;
            LIST_PUSH(site->arena, *options, (PricedChoice){choice, estimate(site, &e, &choice)});
        }
}

static int by_time(const void *left, const void *right) {
    const PricedChoice *a = left, *b = right;
    if (a->microseconds != b->microseconds) return a->microseconds > b->microseconds ? 1 : -1;
    return memcmp(&a->choice, &b->choice, sizeof a->choice);
}

// In a transposition a block covers whole sectors both along its rows and along its columns. Only a kernel that takes a
// while is worth several candidates.
static void offer(Site *site) {
    const double worth_tuning = 5;
    const Kernel *kernel = site->kernel;
    if (kernel->op != OP_POINTWISE) return;
    int last = kernel->space.rank - 1, transposed = find_transposed_axis(kernel);
    Options options = {0};
    for (int across = 4; transposed >= 0 && across <= 8; across *= 2)
        add_widths(site, (PointwiseChoice){.first_column_axis = last, .fastest_row = transposed, .across = across},
                   &options);
    bool is_long = site_size(site, kernel->space.dims[last]) >= 8;
    for (int axis = 0; axis <= last && (transposed < 0 || !is_long); axis++)
        add_widths(site, (PointwiseChoice){.first_column_axis = axis, .fastest_row = -1}, &options);
    if (transposed < 0 && has_image_terms(site))
        add_widths(site, (PointwiseChoice){.first_column_axis = last, .fastest_row = -1, .by_image = true}, &options);
    qsort(options.items, options.count, sizeof(PricedChoice), by_time);
    for (int i = 0; i < MIN(options.count, options.items[0].microseconds < worth_tuning ? 1 : 4); i++) {
        const PointwiseChoice *choice = &options.items[i].choice;
        if (i > 0 && memcmp(choice, &options.items[i - 1].choice, sizeof *choice) == 0) continue;
        site_offer(site, options.items[i].microseconds, NULL, choice, sizeof *choice, "axis %d%s, %dx%d%s",
                   choice->first_column_axis, choice->by_image ? " by image" : "", choice->rows_each, choice->width,
                   choice->across ? arena_printf(site->arena, ", transposing %d", choice->across) : "");
    }
}

static void emit(Site *site, const void *chosen) {
    const PointwiseChoice *choice = chosen;
    Plane plane = choice_plane(site, choice);
    int across = MAX(choice->across, 1), down = choice->across ? THREADS / across : 1;
    Dim tiles = dim_ceil_divi(plane.columns, (int64_t)choice->width * across);
    Dim groups = dim_muli(dim_ceil_divi(plane.rows, (int64_t)choice->rows_each * down), down);
    Source *source = source_new(site);
    source_threads(source, dim_muli(dim_mul(groups, tiles), across), THREADS);
    source_define(source, "ROWS_EACH", choice->rows_each);
    source_define(source, "ACROSS", across);
    source_define(source, "DOWN", down);
    source_define(source, "ONE_ROW", dim_is(plane.rows, 1));
    source_size(source, "rows", plane.rows);
    source_size(source, "columns", plane.columns);
    source_size(source, "groups", groups);
    source_divisor(source, "tiles", tiles);
    body_emit(source, &(BodyOptions){.width = choice->width, .waits = true, .plane = &plane});
    source_launch(source, "pointwise");
}

const Tactic pointwise_tactic = {"pointwise", offer, emit};
