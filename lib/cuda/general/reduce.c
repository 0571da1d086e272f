// The general tactic for kernels with reductions: picks the team of threads that shares each result.
#include "cuda/general/passes.h"

#include <math.h>

enum { HELD_ELEMENTS = 32, MOST_SPLITS = 512, PARTIAL_BYTES = 8 };

// See kernels/reduce.cuh.
typedef struct Choice {
    int width, team, inner, runs;
    bool held, split;
} Choice;

// The kernel as a matrix whose columns hold its last axis.
typedef struct Reduction {
    Emitter emitter;
    Passes passes;
    bool along;       // the columns are reduced; else the rows
    Dim items, steps; // in runs: the results, and the terms of each
} Reduction;

static bool reduces_last_axis(const Kernel *kernel) {
    int last = kernel->space.rank - 1;
    while (last > 0 && dim_is(kernel->space.dims[last], 1)) last--;
    return kernel->reduced >> last & 1;
}

static Reduction describe(Site *site, Source *source, int width) {
    const Kernel *kernel = site->kernel;
    bool along = reduces_last_axis(kernel);
    Frame frame = frame_make(site->program->dims, &kernel->space, along ? kernel->reduced : ~kernel->reduced, -1);
    Reduction r = {.emitter = emitter_make(site, source, kernel, frame, width, along ? BY_COLUMN : BY_ROW),
                   .along = along};
    r.passes = passes_find(site->arena, &r.emitter);
    r.items = along ? frame.rows : dim_ceil_divi(frame.columns, width);
    r.steps = along ? dim_ceil_divi(frame.columns, width) : frame.rows;
    return r;
}

// Runs that cannot be loaded as vectors are better left to adjacent threads, so the first tensor read sets the width.
static int choose_width(Site *site) {
    Emitter e = describe(site, NULL, 1).emitter;
    unsigned varying = dim_is(e.frame.rows, 1) ? BY_COLUMN : BY_ELEMENT;
    int best = MIN(emitter_best_width(&e, varying), e.repeated == BY_COLUMN ? 8 : 16), at = 0;
    while (at < e.kernel->body.count &&
           !(instruction_touches_memory(emitter_instruction(&e, at)) && e.values[at].varies == varying))
        at++;
    if (at == e.kernel->body.count) return 1;
    for (e.width = best; e.width > 1; e.width /= 2) {
        Place place = emitter_place(&e, at);
        if (place_piece(&place) == MIN(e.width * dtype_bytes(place.type), 16)) break;
    }
    return e.width;
}

static int block_threads(const Choice *choice) { return MAX(choice->team * choice->inner, 128); }

static Dim team_threads(const Reduction *r, const Choice *choice) {
    return dim_muli(dim_ceil_divi(r->items, choice->inner), (int64_t)choice->inner * choice->team);
}

// Enough to fill the GPU, while each still has a few chunks.
static Dim split_count(const Site *site, const Reduction *r, const Choice *choice) {
    if (!choice->split) return site_int(site, 1);
    Dim filling = dim_div(site_int(site, 1024L * site->target->multiprocessors), team_threads(r, choice));
    Dim useful = dim_divi(r->steps, 2L * choice->team * choice->runs);
    return dim_clamp(dim_min(filling, useful), site_int(site, 1), site_int(site, MOST_SPLITS));
}

// The longer of the memory's time and of the waves of threads, each of which waits for its loads chunk by chunk.
static double estimate(Site *site, const Reduction *r, const Choice *choice) {
    const double latency = site->target->latency, barrier = 0.08, shuffle = 0.015, element = 0.005;
    double splits = (double)site_size(site, split_count(site, r, choice));
    double threads = (double)site_size(site, team_threads(r, choice)) * splits;
    double chunks = ceil((double)site_size(site, r->steps) / (splits * choice->team * choice->runs));
    double passes = choice->held ? 1 : r->passes.count + r->passes.has_tail;
    double combining =
        r->passes.reductions * (shuffle * log2(choice->team) + (choice->team * choice->inner > 32) * barrier);
    double thread = passes * chunks * (latency + element * choice->runs * choice->width) + combining;
    double waves = fmax(threads / site->target->resident_threads, 1);
    double memory = site_memory_time(site, emitter_traffic(site, &r->emitter) * (1 + passes) / 2);
    return memory + thread * waves / 2 + fmax(thread * waves - memory, 0) / 2 +
           choice->split * r->passes.count * 2 * LAUNCH_MICROSECONDS;
}

static void offer_choice(Site *site, const Reduction *r, Choice choice) {
    Dim guard = choice.held ? dim_less(r->steps, site_int(site, (int64_t)choice.team * choice.runs + 1)) : NULL;
    site_offer(site, estimate(site, r, &choice), guard, &choice, sizeof choice, "%s %dx%d threads, %dx%d %s",
               r->along ? "along" : "across", choice.team, choice.inner, choice.runs, choice.width,
               choice.held    ? "held"
               : choice.split ? "split"
                              : "looped");
}

static void offer_team(Site *site, const Reduction *r, Choice choice) {
    int64_t runs = MAX(CEIL_DIV(site_size(site, r->steps), choice.team), 1);
    int most = r->passes.count + r->passes.has_tail > 1 ? HELD_ELEMENTS / choice.width : 9;
    if (runs <= most) {
        Choice held = choice;
        held.held = true;
        held.runs = dim_is_constant(r->steps) ? (int)runs : power_of_two_above(runs, most);
        offer_choice(site, r, held);
        if (dim_is_constant(r->steps)) return;
    }
    choice.runs = 4;
    offer_choice(site, r, choice);
    choice.split = true;
    if (!site->bundle && choice.team * choice.inner == 256 && site_size(site, split_count(site, r, &choice)) > 1)
        offer_choice(site, r, choice);
}

static void offer(Site *site) {
    if (site->kernel->op != OP_REDUCE) return;
    int width = choose_width(site);
    Reduction r = describe(site, NULL, width);
    int64_t steps = site_size(site, r.steps);
    // Adjacent threads read at least 128 bytes together where there are that many.
    int inner = r.along ? 1 : power_of_two_above(r.items->high, site->bundle ? 4 : width > 1 ? 8 : 32);
    int smallest = r.along && steps > 4 ? power_of_two_above(steps, width > 1 ? 8 : 16) : 1;
    for (int team = smallest; team * inner <= (site->bundle ? 32 : 1024) && (team == smallest || team < 2 * steps);
         team *= 2)
        offer_team(site, &r, (Choice){.width = width, .team = team, .inner = team == 1 ? 1 : inner});
}

static void emit_phase(Site *site, const Choice *choice, int phase) {
    Source *source = source_new(site);
    Reduction r = describe(site, source, choice->width);
    Dim splits = split_count(site, &r, choice);
    source_threads(source, team_threads(&r, choice), block_threads(choice));
    source_define(source, "ALONG", r.along);
    source_define(source, "RUN_WIDTH", choice->width);
    source_define(source, "RAGGED", !dim_known_multiple(r.emitter.frame.columns, choice->width));
    source_define(source, "TEAM", choice->team);
    source_define(source, "INNER", choice->inner);
    source_define(source, "RUNS", choice->runs);
    source_define(source, "SPLIT", choice->split);
    source_size(source, "items", r.items);
    source_live_rows(source, r.along && !choice->split);
    source_size(source, "steps", r.steps);
    source_size(source, "columns", r.emitter.frame.columns);
    text_printf(&source->definitions, "using RowIndex = %s;\nusing ColumnIndex = %s;\n",
                source_index_type(r.emitter.frame.rows), source_index_type(r.emitter.frame.columns));
    if (choice->split) {
        int64_t slot_bytes = (int64_t)PARTIAL_BYTES * r.passes.reductions * (r.along ? 1 : choice->width);
        site->variant->workspace_bytes = dim_muli(dim_mul(r.items, splits), slot_bytes);
        source_int(source, "phase", site_int(site, phase));
        source_int(source, "splits", splits);
        source_pointer(source, "partials", TYPE_U64, MEMORY_WORKSPACE, NULL);
        if (phase < r.passes.count + r.passes.has_tail) source->launch.grid[1] = splits;
    }
    passes_emit(&r.emitter, &r.passes, choice->held);
    source_launch(source, "reduce");
}

static void emit(Site *site, const void *chosen) {
    const Choice *choice = chosen;
    int last = choice->split ? describe(site, NULL, choice->width).passes.count : 0;
    for (int phase = 0; phase <= last; phase++) emit_phase(site, choice, phase);
}

const Tactic reduce_tactic = {"reduce", offer, emit};
