// The general tactic for kernels with reductions: picks the team of threads that shares each result.
#include "cuda/tactics/general/passes.h"

#include <math.h>

enum { HELD_ELEMENTS = 32, LARGEST_WINDOW = 27, MOST_SPLITS = 512, PARTIAL_BYTES = 8, REGISTERS = 1 << 16 };

// The first two keep a thread's share of the terms in registers.
typedef enum Mode { HELD, STREAMED, LOOPED, SPLIT } Mode;

static bool holds_row(Mode mode) { return mode == HELD || mode == STREAMED; }

// See reduce.cuh.
typedef struct ReduceChoice {
    int width, team, inner, runs;
    Mode mode;
    bool crowded; // so many small teams that starting their blocks would take longer than their work
} ReduceChoice;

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
    Plane plane = plane_make(site->program->dims, &kernel->space, along ? kernel->reduced : ~kernel->reduced, -1);
    Reduction r = {.emitter = emitter_make(site, source, kernel, plane, width, along ? BY_COLUMN : BY_ROW),
                   .along = along};
    r.passes = passes_find(site->arena, &r.emitter);
    r.items = along ? plane.rows : dim_ceil_divi(plane.columns, width);
    r.steps = along ? dim_ceil_divi(plane.columns, width) : plane.rows;
    return r;
}

// Runs that cannot be loaded as vectors are better left to adjacent threads, so the first tensor read sets the width.
static int choose_width(Site *site) {
    Emitter e = describe(site, NULL, 1).emitter;
    unsigned varying = dim_is(e.plane.rows, 1) ? BY_COLUMN : BY_ELEMENT;
    int best = MIN(emitter_best_width(&e, varying), e.repeated == BY_COLUMN ? 8 : 16), at = 0;
    while (at < e.kernel->body.count && !(instruction_touches_memory(emitter_instruction(&e, at)) &&
                                          e.values[at].varies == varying && e.values[at].steady == 1))
        at++;
    if (at == e.kernel->body.count) return 1;
    for (e.width = best; e.width > 1; e.width /= 2) {
        RunPlace place = emitter_place(&e, at);
        if (place_piece(&place) == MIN(e.width * dtype_bytes(place.type), 16)) break;
    }
    return e.width;
}

static int block_threads(const ReduceChoice *choice) {
    return ROUND_UP(choice->crowded ? 512 : 128, choice->team * choice->inner);
}

static Dim team_threads(const Reduction *r, const ReduceChoice *choice) {
    return dim_muli(dim_ceil_divi(r->items, choice->inner), (int64_t)choice->inner * choice->team);
}

// Enough to fill the GPU, while each still has a few chunks.
static Dim split_count(const Site *site, const Reduction *r, const ReduceChoice *choice) {
    if (choice->mode != SPLIT) return site_int(site, 1);
    Dim filling = dim_div(site_int(site, 1024L * site->target->multiprocessors), team_threads(r, choice));
    Dim useful = dim_divi(r->steps, 2L * choice->team * choice->runs);
    return dim_clamp(dim_min(filling, useful), site_int(site, 1), site_int(site, MOST_SPLITS));
}

// What a thread spends on one run.
typedef struct RunCost {
    double instructions, fixed_instructions;
    int fixed_bytes, row_bytes; // loaded for each element
} RunCost;

static RunCost run_cost(const Emitter *e) {
    RunCost cost = {0};
    for (int at = 0; at < e->kernel->body.count; at++) {
        const Instruction *instruction = emitter_instruction(e, at);
        if (instruction->kind != DO_REDUCE && !(e->values[at].varies & e->repeated)) continue;
        RunPlace place = emitter_place(e, at);
        bool fixed = passes_is_fixed(e, at), moves = instruction_touches_memory(instruction);
        *(fixed ? &cost.fixed_instructions : &cost.instructions) +=
            moves ? place_cost(&place) + place.width / 2.0
            : passes_is_byte_maximum(e, at)
                ? e->width / 4.0
                : instruction_cost(e->kernel, instruction) * (instruction->kind == DO_REDUCE ? e->width : place.width);
        if (moves && instruction->kind != DO_STORE && place.width == e->width)
            *(fixed ? &cost.fixed_bytes : &cost.row_bytes) += dtype_bytes(place.type);
    }
    return cost;
}

// The blocks of a stream that fit a multiprocessor's registers; 0 when a thread would need too many.
static int stream_blocks(const Reduction *r, const ReduceChoice *choice) {
    RunCost cost = run_cost(&r->emitter);
    int registers = 40 + choice->runs * choice->width * (4 + cost.fixed_bytes + 2 * cost.row_bytes) / 4;
    return registers > 200 ? 0 : MIN(REGISTERS / ROUND_UP(registers, 8), 1024) / block_threads(choice);
}

// The memory, the cores and the waves of threads waiting on their loads each take some time, and overlap in part.
static double estimate(Site *site, const Reduction *r, const ReduceChoice *choice) {
    const Target *target = site->target;
    // Fitted: microseconds, the loads that a stream waits for, and the threads' worth of registers that one takes.
    const double barrier = 0.05, shuffle = 0.015, streamed_loads = 0.3, own_room = 1.5, fixed_bytes_a_room = 12;
    // Also fitted: the share of L2 that stays, the time of its bytes and of a stream's, and the launches of a split
    // pass.
    const double kept_in_l2 = 0.6, cached_slowness = 0.5, streamed_slowness = 1.2, split_launches = 1.5;
    RunCost cost = run_cost(&r->emitter);
    bool streams = choice->mode == STREAMED;
    double splits = (double)site_size(site, split_count(site, r, choice));
    double threads = (double)site_size(site, team_threads(r, choice)) * splits;
    double chunks = ceil((double)site_size(site, r->steps) / (splits * choice->team * choice->runs));
    double passes = holds_row(choice->mode) ? 1 : r->passes.count + r->passes.has_tail, levels = log2(choice->team);
    double instructions = chunks * choice->runs * (cost.instructions + !streams * cost.fixed_instructions) +
                          r->passes.reductions * (r->along ? 1 : choice->width) * 3 * levels + 30;
    double loads = streams ? streamed_loads : passes * chunks + (cost.fixed_bytes > 0);
    double thread = loads * target->latency + instructions * INSTRUCTION_MICROSECONDS +
                    r->passes.reductions * (shuffle * levels + (choice->team * choice->inner > 32) * barrier);
    double resident = streams ? (double)stream_blocks(r, choice) * block_threads(choice) * target->multiprocessors
                              : target->resident_threads / (own_room + cost.fixed_bytes / fixed_bytes_a_room);
    double waiting = thread * fmax(threads / resident, 1), computing = threads * instructions / target->scalar_rate;
    double bytes = emitter_traffic(site, &r->emitter),
           cached = threads * chunks * choice->runs * choice->width * cost.fixed_bytes;
    double slowness = bytes < kept_in_l2 * (double)target->l2_bytes ? cached_slowness : streams ? streamed_slowness : 1;
    double moving = bytes * slowness * (1 + passes) / 2 / target->memory_rate;
    if (!streams) computing = fmax(computing, 2 * cached / target->scalar_rate); // L1 gives half a byte an instruction
    return overlapped_time(site, moving, computing, waiting) - target->latency +
           (choice->mode == SPLIT) * r->passes.count * split_launches * target->launch_time;
}

// Whether the terms and sums that a thread holds as floats need more registers than its block leaves it.
static bool spills(const ReduceChoice *choice) {
    enum { OTHER_REGISTERS = 16 };
    return (choice->runs + 1) * choice->width + OTHER_REGISTERS > REGISTERS / block_threads(choice);
}

static void offer_choice(Site *site, const Reduction *r, ReduceChoice choice, Mode mode) {
    static const char *const modes[] = {"held", "streamed", "looped", "split"};
    choice.mode = mode;
    if (mode == STREAMED && !stream_blocks(r, &choice)) return;
    if (mode == SPLIT && site_size(site, split_count(site, r, &choice)) == 1) return;
    double starting =
        (double)site_size(site, team_threads(r, &choice)) / block_threads(&choice) * site->target->block_time;
    double microseconds = estimate(site, r, &choice) * (spills(&choice) ? 2 : 1);
    const double most_starting = 0.7; // of the time, fitted; past it, blocks are made larger
    choice.crowded = mode != STREAMED && choice.team * choice.inner <= 32 && starting > most_starting * microseconds;
    Dim guard = holds_row(mode) ? dim_less(r->steps, site_int(site, (int64_t)choice.team * choice.runs + 1)) : NULL;
    site_offer(site, microseconds, guard, &choice, sizeof choice, "%s %dx%d threads, %dx%d %s%s",
               r->along ? "along" : "across", choice.team, choice.inner, choice.runs, choice.width, modes[mode],
               choice.crowded ? ", crowded" : "");
}

static void offer_team(Site *site, const Reduction *r, ReduceChoice choice) {
    int64_t runs = MAX(CEIL_DIV(site_size(site, r->steps), choice.team), 1);
    int most = r->passes.count + r->passes.has_tail > 1 ? HELD_ELEMENTS / choice.width
               : choice.team == 1                       ? LARGEST_WINDOW
                                                        : 9;
    if (runs <= most) {
        choice.runs = dim_is_constant(r->steps) ? (int)runs : power_of_two_above(runs, most);
        offer_choice(site, r, choice, HELD);
        if (!site->bundle && r->along && r->passes.count > 1 && run_cost(&r->emitter).fixed_bytes)
            offer_choice(site, r, choice, STREAMED);
        if (dim_is_constant(r->steps)) return;
    }
    choice.runs = 4;
    offer_choice(site, r, choice, LOOPED);
    if (!site->bundle && choice.team * choice.inner == 256) offer_choice(site, r, choice, SPLIT);
}

static void offer_width(Site *site, int width, int most_inner) {
    Reduction r = describe(site, NULL, width);
    int64_t steps = site_size(site, r.steps);
    int inner = r.along ? 1 : power_of_two_above(r.items->high, site->bundle ? 4 : width > 1 ? most_inner : 32);
    int smallest = r.along && steps > 4 ? power_of_two_above(steps, width > 1 ? 8 : 16) : 1;
    for (int team = smallest; team * inner <= (site->bundle ? 32 : 1024) && (team == smallest || team < 2 * steps);
         team *= 2)
        offer_team(site, &r, (ReduceChoice){.width = width, .team = team, .inner = team == 1 ? 1 : inner});
    // A pool over planes: adjacent threads have overlapping windows.
    if (smallest > 1 && !site->bundle && steps <= LARGEST_WINDOW && __builtin_popcount(site->kernel->reduced) > 1)
        offer_team(site, &r, (ReduceChoice){.width = width, .team = 1, .inner = 1});
    // Whole warps that divide a row better than a power of two does.
    for (int runs = 1; runs <= 3 && r.along && !site->bundle && dim_is_constant(r.steps); runs++) {
        int64_t team = ROUND_UP(CEIL_DIV(steps, runs), 32);
        if (team <= 1024 && team & (team - 1))
            offer_team(site, &r, (ReduceChoice){.width = width, .team = (int)team, .inner = 1});
    }
}

// When there are few results, narrower runs spread them over more threads.
static void offer(Site *site) {
    if (site->kernel->op != OP_REDUCE) return;
    int width = choose_width(site);
    offer_width(site, width, 8); // adjacent threads then read 128 bytes together
    Reduction r = describe(site, NULL, width);
    if (!r.along && !site->bundle && width > 1 && r.items->high > 4 && site_size(site, r.steps) > 256)
        offer_width(site, width, 4);
    double elements = (double)site_size(site, shape_count(site->program->dims, &site->kernel->space));
    for (width /= 2; !r.along && width >= 2 && elements < 64.0 * site->target->resident_threads; width /= 2)
        offer_width(site, width, 8);
}

static void launch_stream(Source *source, Reduction *r, const ReduceChoice *choice) {
    int blocks = stream_blocks(r, choice);
    Dim *grid = source->launch.grid;
    *grid = dim_min(*grid, site_int(source->site, (int64_t)blocks * source->site->target->multiprocessors));
    source_define(source, "BLOCKS_PER_SM", blocks);
    source_direction(source);
    passes_emit_stream(&r->emitter, &r->passes);
    source_launch(source, "stream");
}

static void emit_phase(Site *site, const ReduceChoice *choice, int phase) {
    Source *source = source_new(site);
    Reduction r = describe(site, source, choice->width);
    Dim splits = split_count(site, &r, choice);
    source_threads(source, team_threads(&r, choice), block_threads(choice));
    source_define(source, "ALONG", r.along);
    source_define(source, "RUN_WIDTH", choice->width);
    source_define(source, "RAGGED", !dim_known_multiple(r.emitter.plane.columns, choice->width));
    source_define(source, "TEAM", choice->team);
    source_define(source, "INNER", choice->inner);
    source_define(source, "RUNS", choice->runs);
    source_define(source, "SPLIT", choice->mode == SPLIT);
    source_size(source, "items", r.items);
    source_live_rows(source, r.along && choice->mode != SPLIT);
    source_size(source, "steps", r.steps);
    source_size(source, "columns", r.emitter.plane.columns);
    text_printf(&source->definitions, "using RowIndex = %s;\nusing ColumnIndex = %s;\n",
                source_index_type(r.emitter.plane.rows), source_index_type(r.emitter.plane.columns));
    if (choice->mode == SPLIT) {
        int64_t slot_bytes = (int64_t)PARTIAL_BYTES * r.passes.reductions * (r.along ? 1 : choice->width);
        site->variant->workspace_bytes = dim_muli(dim_mul(r.items, splits), slot_bytes);
        source_int(source, "phase", site_int(site, phase));
        source_int(source, "splits", splits);
        source_pointer(source, "partials", TYPE_U64, MEMORY_WORKSPACE, NULL);
        if (phase < r.passes.count + r.passes.has_tail) source->launch.grid[1] = splits;
    }
    if (choice->mode == STREAMED) return launch_stream(source, &r, choice);
    passes_emit(&r.emitter, &r.passes, choice->mode == HELD);
    source_launch(source, "reduce");
}

static void emit(Site *site, const void *chosen) {
    const ReduceChoice *choice = chosen;
    int last = choice->mode == SPLIT ? describe(site, NULL, choice->width).passes.count : 0;
    for (int phase = 0; phase <= last; phase++) emit_phase(site, choice, phase);
}

const Tactic reduce_tactic = {"reduce", offer, emit};
