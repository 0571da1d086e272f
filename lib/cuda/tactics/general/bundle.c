// Bundles: runs of small kernels in one launch, for networks whose time goes on starting kernels.
//
// Each block takes one slice of every kernel and runs them as stages, with a barrier between those that depend on each
// other. So a slice may read only what the same slice of earlier stages wrote. Tensors that stay within the bundle live
// in shared memory, and so do the weights, which are fetched while the kernel ahead still runs. The general tactics
// generate the stages.
#include "cuda/tactics/general/bundle.h"
#include "cuda/tactics/general/slice.h"

#include <math.h>

enum { THREADS = 512, MOST_COUNTS = 8, NEAR_LONGEST = 3, MOST_ELEMENTS = 1 << 22, ROWS_A_TILE = 16 };
static const double SLOWEST_STAGE = 4; // microseconds

// One multiprocessor working from shared memory.
static Target stage_target(const Target *card) {
    Target target = *card;
    target.multiprocessors = 1;
    target.scalar_rate /= card->multiprocessors;
    target.tensor_rate /= card->multiprocessors;
    target.memory_rate = target.scalar_rate / 2;
    target.launch_time = 0.05;
    target.latency = 0.04;
    target.block_time = 0;
    target.resident_threads = THREADS;
    return target;
}

// Makes `stage` a site for the slice, and gives its best candidate there, or NULL.
static const Candidate *best_stage(const Site *site, const Slice *slice, const Target *target, Source *bundle,
                                   Site *stage) {
    static const Tactic *const tactics[] = {&pointwise_tactic, &reduce_tactic, &direct_tactic, &warp_product_tactic,
                                            &warp_attention_tactic};
    *stage = *site;
    stage->kernel = &slice->kernel;
    stage->target = target;
    stage->bundle = bundle;
    stage->candidates = (__typeof__(stage->candidates)){0};
    for (int i = 0; i < COUNT_OF(tactics); i++) (stage->tactic = tactics[i])->offer(stage);
    const Candidate *best = NULL;
    LIST_EACH (candidate, stage->candidates)
        if (candidate->guard->low > 0 && (!best || candidate->microseconds < best->microseconds)) best = candidate;
    return best;
}

typedef struct Stage {
    const Slice *slice; // NULL when the kernel cannot be a stage
    double microseconds;
} Stage;

static const Stage *find_stage(Site *site, const Kernel *kernel, Dim count) {
    const void *key[] = {&bundle_tactic, kernel, count};
    const Stage *known = map_find(site->memo, key, sizeof key);
    if (known) return known;
    Stage *stage = *map_slot(site->memo, key, sizeof key) = NEW(site->arena, Stage);
    const Slice *slice = slice_kernel(site, kernel, count, NULL);
    Target target = stage_target(site->target);
    Arena scratch = {0};
    Site outer = *site, inner;
    outer.arena = &scratch;
    const Candidate *best = slice ? best_stage(&outer, slice, &target, source_new(&outer), &inner) : NULL;
    if (best && best->microseconds < SLOWEST_STAGE) *stage = (Stage){slice, best->microseconds};
    arena_free(&scratch);
    return stage;
}

// Whether one stage writes what the other uses; with `across_blocks`, only in parts that are not the slice's own.
static bool conflicts(const Slice *earlier, const Slice *stage, bool across_blocks) {
    LIST_EACH (use, stage->uses) {
        LIST_EACH (other, earlier->uses)
            if (use->buffer == other->buffer && (use->written || other->written) &&
                !(across_blocks && use->local && other->local))
                return true;
    }
    return false;
}

// Weights come through one multiprocessor's port to L2.
static double fetch_time(const Site *site, const Slice *slice) {
    double bytes = 0;
    LIST_EACH (use, slice->uses) {
        const Buffer *buffer = &site->program->buffers.items[use->buffer];
        if (buffer->kind == BUFFER_WEIGHT) bytes += fmin((double)buffer->bytes->value, site->target->shared_bytes);
    }
    return bytes / (site->target->scalar_rate / site->target->multiprocessors / 2);
}

// Whether a stage reads a tensor that no earlier one wrote, or weights too large for shared memory.
static bool reads_global(const Site *site, const Slice *const *slices, int at) {
    LIST_EACH (use, slices[at]->uses) {
        const Buffer *buffer = &site->program->buffers.items[use->buffer];
        bool near =
            use->written || (buffer->kind == BUFFER_WEIGHT && buffer->bytes->value < site->target->shared_bytes);
        for (int earlier = 0; !near && earlier < at; earlier++) {
            LIST_EACH (other, slices[earlier]->uses) near |= other->written && other->buffer == use->buffer;
        }
        if (!near) return true;
    }
    return false;
}

// Sets times[i] to that of the first i + 1 stages, and gives how many can be bundled.
static int time_stages(Site *site, const Stages *stages, double *times) {
    const Slice *slices[MOST_STAGES];
    double waves = ceil((double)site_size(site, stages->slices) / site->target->multiprocessors), time = 0;
    for (int at = 0; at < stages->count; at++) {
        const Stage *stage = find_stage(site, &stages->kernels[at], stages->slices);
        if (!(slices[at] = stage->slice)) return at;
        for (int earlier = 0; earlier < at; earlier++)
            if (conflicts(slices[earlier], stage->slice, true)) return at;
        double slowing = reads_global(site, slices, at) ? site->target->latency + stage->microseconds : 0;
        time += stage->microseconds + slowing + (stages->passes ? 0 : fetch_time(site, stage->slice));
        times[at] = waves * time;
    }
    return stages->count;
}

typedef struct Counts {
    Dim at[MOST_COUNTS];
    int used;
} Counts;

static void add_count(Counts *counts, Dim count) {
    for (int i = 0; i < counts->used; i++)
        if (counts->at[i] == count) return;
    if (counts->used < MOST_COUNTS) counts->at[counts->used++] = count;
}

// The numbers of slices worth trying are the stages' first axes.
static Counts slice_counts(const Site *site, const Stages *stages) {
    Counts counts = {{site_int(site, 1)}, 1};
    for (const Kernel *kernel = stages->kernels; kernel < stages->kernels + stages->count; kernel++) {
        Dim first = kernel->space.dims[0];
        if (kernel->space.rank < 2) continue;
        add_count(&counts, first);
        if (dim_is_constant(first) && first->value % ROWS_A_TILE == 0) add_count(&counts, dim_divi(first, ROWS_A_TILE));
    }
    return counts;
}

double bundle_best_slices(Site *site, Stages *stages) {
    Counts counts = slice_counts(site, stages);
    double best = INFINITY, times[MOST_STAGES];
    for (int i = 0; i < counts.used; i++) {
        Stages trial = *stages;
        trial.slices = counts.at[i];
        if (time_stages(site, &trial, times) < trial.count) continue;
        double pass = times[trial.count - trial.outside - 1] - (trial.outside ? times[trial.outside - 1] : 0);
        if (pass >= best) continue;
        best = pass;
        *stages = trial;
    }
    return best;
}

static bool is_small(const Site *site, const Kernel *kernel) {
    return kernel->space.rank > 0 && site_size(site, shape_count(site->program->dims, &kernel->space)) <= MOST_ELEMENTS;
}

static void offer(Site *site) {
    Stages stages = {.kernels = site->kernel};
    while (stages.count < MIN(site->following + 1, MOST_STAGES) && is_small(site, &site->kernel[stages.count]))
        stages.count++;
    if (site->target->sm < 80 || stages.count < 2) return;
    Counts counts = slice_counts(site, &stages);
    for (int i = 0; i < counts.used; i++) {
        double times[MOST_STAGES];
        stages.slices = counts.at[i];
        for (int longest = time_stages(site, &stages, times), span = longest; span > 1; span--) {
            // To stop well short of the longest pays only before a slow stage.
            if (span + NEAR_LONGEST < longest && times[span] - times[span - 1] < LAUNCH_MICROSECONDS / 2) continue;
            site->span = span;
            site_offer(site, site->target->launch_time + times[span - 1], NULL, &stages.slices, sizeof(Dim),
                       "of %d kernels in %lld slices", span, (long long)dim_typical(stages.slices));
        }
        site->span = 1;
    }
}

static bool is_local_throughout(const Slice *const *slices, int span, int buffer) {
    for (int i = 0; i < span; i++) {
        LIST_EACH (use, slices[i]->uses)
            if (use->buffer == buffer && !use->local) return false;
    }
    return true;
}

static bool is_private(const Site *site, const Stages *stages, int buffer) {
    return (stages->passes && buffer >= stages->first_private) || site_encloses(site, site->span, buffer);
}

// Gives shared memory to the tensors that stay within the bundle, and then to weights, while there is room.
static void place_buffers(Source *source, const Stages *stages, int *resident) {
    int span = stages->count;
    Site *site = source->site;
    const Slice *slices[MOST_STAGES];
    int used = 0;
    for (int i = 0; i < span; i++) slices[i] = slice_kernel(site, &stages->kernels[i], stages->slices, NULL);
    text_printf(&source->definitions, "#define EACH_WEIGHT");
    for (int i = 0; i < 2 * span; i++) {
        LIST_EACH (use, slices[i % span]->uses) {
            const Buffer *buffer = &site->program->buffers.items[use->buffer];
            bool is_weight = buffer->kind == BUFFER_WEIGHT;
            if (resident[use->buffer] >= 0 || is_weight != (i >= span)) continue;
            if (!is_weight &&
                !(is_private(site, stages, use->buffer) && is_local_throughout(slices, span, use->buffer)))
                continue;
            int64_t bytes = is_weight ? buffer->bytes->value : fixed_share(buffer->bytes, stages->slices);
            if (bytes == 0 || used + ROUND_UP(bytes, 16) > site->target->shared_bytes) continue;
            if (is_weight)
                text_printf(&source->definitions, " WEIGHT(%s, %d, %d)",
                            source_buffer(source, TYPE_U8, use->buffer, NULL), used, (int)bytes);
            resident[use->buffer] = used;
            used += (int)ROUND_UP(bytes, 16);
        }
    }
    text_printf(&source->definitions, "\n");
    source_shared(source, "ResidentMemory", used);
}

// Emits the stages from `first` to below `end` in rounds. Those of a round are independent, and run side by side.
static void emit_rounds(Source *source, const Stages *stages, int first, int end) {
    Site *site = source->site;
    Target target = stage_target(site->target);
    const Slice *slices[MOST_STAGES];
    int rounds[MOST_STAGES] = {0}, round_count = 0;
    for (int at = first; at < end; at++) {
        slices[at] = slice_kernel(site, &stages->kernels[at], stages->slices, source->resident);
        for (int earlier = first; earlier < at; earlier++)
            if (conflicts(slices[earlier], slices[at], false)) rounds[at] = MAX(rounds[at], rounds[earlier] + 1);
        round_count = MAX(round_count, rounds[at] + 1);
    }
    for (int round = 0; round < round_count; round++) {
        text_printf(&source->stages, " ROUND");
        for (int at = first; at < end; at++) {
            if (rounds[at] != round) continue;
            Site stage;
            const Candidate *best = best_stage(site, slices[at], &target, source, &stage);
            text_printf(&source->code, "// %s\n", best->name);
            best->tactic->emit(&stage, best->choice);
        }
    }
}

void bundle_emit(Site *site, const Stages *stages) {
    Source *source = source_new(site);
    int *resident = NEW_ARRAY(site->arena, int, site->program->buffers.count);
    for (int i = 0; i < site->program->buffers.count; i++) resident[i] = -1;
    source->resident = resident;
    source->launch.grid[0] = stages->slices;
    source_block(source, THREADS);
    source_size(source, "passes", stages->passes ?: site_int(site, 1));
    source_int(source, "shared", site_int(site, 0));
    source_int(source, "pass", site_int(site, 0));
    place_buffers(source, stages, resident);
    text_printf(&source->code, "#include \"bundle.cuh\"\n\n");
    emit_rounds(source, stages, 0, stages->outside);
    text_printf(&source->stages, " EACH_PASS {");
    emit_rounds(source, stages, stages->outside, stages->count - stages->outside);
    text_printf(&source->stages, " }");
    emit_rounds(source, stages, stages->count - stages->outside, stages->count);
    text_printf(&source->code, "#define EACH_STAGE%s\n", source->stages.chars);
    source_launch(source, "bundle");
}

static void emit(Site *site, const void *slices) {
    bundle_emit(site, &(Stages){site->kernel, site->span, .slices = *(const Dim *)slices});
}

const Tactic bundle_tactic = {"bundle", offer, emit};
