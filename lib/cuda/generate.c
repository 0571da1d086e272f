// Chooses and assembles each kernel's variants.
#include "cuda/generate.h"
#include "compile/likeness.h"
#include "cuda/copies.h"
#include "cuda/halves.h"
#include "cuda/handover.h"
#include "cuda/refit.h"
#include "cuda/tactics/general/loop.h"
#include "cuda/tactics/overwrite.h"
#include "cuda/tactics/product/int4_weights.h"
#include "cuda/tactics/product/product_mix.h"
#include "cuda/target.h"
#include "cuda/tune/classes.h"
#include "cuda/tune/finals.h"
#include "cuda/unread.h"
#include "program/inputs.h"

#include <math.h>
#include <string.h>

// One kernel at one size class.
typedef struct Cell {
    Shortlist list;
    double rest; // the time from here to the end of the segment
} Cell;

typedef struct Generator {
    Arena arena;
    Graph *graph;
    Program *program;
    Target target;
    const Gpu *card; // NULL when candidates are not timed
    const GenerateOptions *options;
    Rejects *rejects;
    const Nvrtc *nvrtc;
    Overrides overrides;
    Map modules, memo;
    UseSpan *lifetimes;
    int class_count;
    SizeClass classes[MAX_CLASSES];
    const int64_t *beyond; // symbols past the largest class
    bool *stays_packed;    // for each kernel: only its 4-bit weights are stored, as they are the faster for few rows
    int *following;        // for each kernel, those after it in its segment
    Cell (*cells)[MAX_CLASSES];
} Generator;

static Site site_at(Generator *generator, int kernel, const int64_t *symbols) {
    return (Site){.graph = generator->graph,
                  .program = generator->program,
                  .kernel = &generator->program->kernels.items[kernel],
                  .following = generator->following[kernel],
                  .target = &generator->target,
                  .arena = &generator->arena,
                  .symbols = symbols,
                  .modules = &generator->modules,
                  .lifetimes = generator->lifetimes,
                  .memo = &generator->memo};
}

static Variant *emit(Generator *generator, Trial *trial) {
    if (trial->variant) return trial->variant;
    const Candidate *candidate = &trial->candidate;
    Arena *arena = generator->program->arena, scratch = {0};
    Site site = site_at(generator, trial->kernel, trial->symbols);
    site.arena = &scratch;
    site.tactic = candidate->tactic;
    site.span = candidate->span;
    site.variant = trial->variant = NEW(arena, Variant);
    *site.variant = (Variant){.name = arena_printf(arena, "%s", candidate->name),
                              .guard = candidate->guard,
                              .span = candidate->span,
                              .workspace_bytes = site_int(&site, 0)};
    candidate->tactic->emit(&site, candidate->choice);
    site.symbols = generator->classes[0].symbols;
    for (int i = 0; i < candidate->span; i++)
        if (generator->stays_packed[trial->kernel + i]) int4_unpack_first(&site, site.kernel + i);
    arena_free(&scratch);
    return trial->variant;
}

static bool is_timed(const Generator *generator, int tier, int kernel) {
    return generator->card && kernel < generator->classes[tier].timed_end;
}

// Few rows settle it, so that a plan's size does not hang on two close estimates.
static bool favours_int4(Generator *generator, int kernel) {
    Site site = site_at(generator, kernel, generator->classes[0].symbols);
    if (!int4_is_kept(&site, site.kernel)) return false;
    Shortlist list = shortlist_make(&site, &(Contest){&(Overrides){.pick = -1}, .rejects = generator->rejects});
    LIST_EACH (best, list.trials)
        if (best->candidate.tactic == &few_rows_tactic) return true;
    int64_t rows = site_size(&site, body_summarize(&site, site.kernel).rows);
    LIST_EACH (candidate, site.candidates)
        if (candidate->tactic == &few_rows_tactic && rows <= MOST_FEW_ROWS) return true;
    return false;
}

static const KernelCode *former_code(const Generator *generator, int kernel) {
    const Program *former = generator->options->former;
    return former ? former->kernels.items[kernel].code : NULL;
}

static void make_shortlist(Generator *generator, int kernel, int tier) {
    Site site = site_at(generator, kernel, generator->classes[tier].symbols);
    const KernelCode *former = former_code(generator, kernel);
    Contest contest = {&generator->overrides, generator->rejects, is_timed(generator, tier, kernel),
                       generator->stays_packed[kernel] ? int4_unpack_time(&site) : 0,
                       .former = former && tier < former->winners.count ? &former->winners.items[tier] : NULL};
    contest.is_guess = generator->classes[tier].is_guess;
    if (tier == generator->class_count - 1) contest.beyond = generator->beyond;
    Shortlist *list = &generator->cells[kernel][tier].list;
    *list = shortlist_make(&site, &contest);
    if (!generator->options->brief || op_takes_epilogue(site.kernel->op)) return;
    list->trials.items[0] = list->fallback;
    list->trials.count = 1;
}

static void make_shortlists(Generator *generator) {
    const Program *program = generator->program;
    generator->beyond = sizes_beyond(&generator->arena, program, &generator->classes[generator->class_count - 1]);
    generator->following = NEW_ARRAY(&generator->arena, int, program->kernels.count);
    generator->cells = arena_alloc(&generator->arena, program->kernels.count * sizeof *generator->cells);
    LIST_EACH (step, program->steps) {
        for (int i = 0; step->kind == STEP_SEGMENT && i < step->count; i++)
            generator->following[step->first + i] = step->count - 1 - i;
    }
    generator->stays_packed = NEW_ARRAY(&generator->arena, bool, program->kernels.count);
    for (int kernel = 0; kernel < program->kernels.count; kernel++) {
        generator->stays_packed[kernel] = favours_int4(generator, kernel);
        for (int tier = 0; tier < generator->class_count; tier++) make_shortlist(generator, kernel, tier);
    }
}

// A kernel's only candidate needs no timing, unless one that spans several kernels competes with it.
static void add_contested(Generator *generator, int tier, Trials *trials) {
    for (int kernel = 0, contested_end = 0; is_timed(generator, tier, kernel); kernel++) {
        const Shortlist *list = &generator->cells[kernel][tier].list;
        LIST_EACH (trial, list->trials)
            if (trial->candidate.span > 1) contested_end = MAX(contested_end, kernel + trial->candidate.span);
        if (list->trials.count == 1 && kernel >= contested_end && !generator->overrides.log) continue;
        LIST_EACH (trial, list->trials) {
            if (trial->is_reserve || !is_timed(generator, tier, kernel + trial->candidate.span - 1)) continue;
            LIST_PUSH(&generator->arena, *trials, trial);
        }
    }
}

static void line_up(Generator *generator, Lineup *lineups) {
    for (int tier = 0; tier < generator->class_count; tier++) {
        const SizeClass *sizes = &generator->classes[tier];
        Shortlist **lists = NEW_ARRAY(&generator->arena, Shortlist *, sizes->timed_end);
        lineups[tier] = (Lineup){sizes->timed_end, lists, sizes->is_guess};
        for (int kernel = 0; kernel < sizes->timed_end; kernel++) {
            lists[kernel] = &generator->cells[kernel][tier].list;
            LIST_EACH (trial, lists[kernel]->trials) emit(generator, trial);
        }
    }
}

static bool time_alone(Generator *generator, const Timekeeper *timing, Error *err) {
    Trials trials = {0};
    Heats heats = {0};
    for (int tier = 0; tier < generator->class_count; tier++) add_contested(generator, tier, &trials);
    LIST_EACH (trial, trials) {
        Heat *heat = NEW(&generator->arena, Heat);
        heat->microseconds = (*trial)->microseconds;
        LIST_PUSH(&generator->arena, heat->trials, *trial);
        LIST_PUSH(&generator->arena, heats, heat);
    }
    if (!tuner_time(timing, &heats, err)) return false;
    LIST_EACH (heat, heats) (*heat)->trials.items[0]->microseconds = (*heat)->microseconds;
    return !generator->overrides.log || trials_log(generator->program, &trials, generator->overrides.log, err);
}

// Works back from the end of each segment, so that a candidate that spans kernels is weighed against their sum.
static void pick_fastest(Generator *generator, int tier) {
    for (int kernel = generator->program->kernels.count - 1; kernel >= 0; kernel--) {
        Cell *cell = &generator->cells[kernel][tier];
        cell->list.best = NULL;
        LIST_EACH (trial, cell->list.trials) {
            int span = trial->candidate.span;
            double rest = trial->microseconds +
                          (span > generator->following[kernel] ? 0 : generator->cells[kernel + span][tier].rest);
            if (!cell->list.best || rest < cell->rest) {
                cell->list.best = trial;
                cell->rest = rest;
            }
        }
    }
}

static void orient_launches(Generator *generator, int tier) {
    Trials way = {0};
    for (int kernel = 0; kernel < generator->program->kernels.count;) {
        Trial *best = generator->cells[kernel][tier].list.best;
        LIST_PUSH(&generator->arena, way, best);
        kernel += emit(generator, best)->span;
    }
    hand_over(&generator->arena, generator->program, &way);
}

// A bundle is offered from almost every small kernel to every other. Only those that the estimates favour are worth
// compiling.
static void drop_stray_spans(Generator *generator, int tier) {
    pick_fastest(generator, tier);
    for (int kernel = 0, next = 0; kernel < generator->program->kernels.count; kernel++) {
        Cell *cell = &generator->cells[kernel][tier];
        int favoured = kernel == next ? cell->list.best->candidate.span : 0, kept = 0;
        next += favoured;
        LIST_EACH (trial, cell->list.trials) {
            int span = trial->candidate.span;
            if (span == favoured || trial->candidate.tactic != &bundle_tactic) cell->list.trials.items[kept++] = *trial;
        }
        if (kept == 0) cell->list.trials.items[kept++] = *cell->list.best;
        cell->list.trials.count = kept;
    }
}

static void pick_by_timing(Generator *generator) {
    Graph *g = generator->graph;
    Program *program = generator->program;
    Timekeeper timing = {program, generator->card, generator->nvrtc, generator->options->timing_cache};
    Lineup lineups[MAX_CLASSES];
    line_up(generator, lineups);
    if (!generator->overrides.length)
        drop_unpromising(&generator->arena, lineups, generator->class_count, program->code->modules.count);
    if (!time_alone(generator, &timing, g->err)) graph_raise(g);
    for (int tier = 0; tier < generator->class_count; tier++) {
        pick_fastest(generator, tier);
        if (!run_finals(&timing, &lineups[tier], g->err)) graph_raise(g);
    }
}

static void pick_anew(Generator *generator) {
    for (int tier = 0; tier < generator->class_count; tier++) drop_stray_spans(generator, tier);
    if (generator->card) return pick_by_timing(generator);
    for (int tier = 0; tier < generator->class_count; tier++) pick_fastest(generator, tier);
}

static void pick_as_before(Generator *generator) {
    for (int kernel = 0; kernel < generator->program->kernels.count; kernel++) {
        for (Cell *cell = generator->cells[kernel]; cell < generator->cells[kernel] + generator->class_count; cell++) {
            cell->list.best = &cell->list.former;
            if (cell->list.best->candidate.tactic) continue;
            refuse_refit(&generator->program->kernels.items[kernel], generator->graph->err);
            graph_raise(generator->graph);
        }
    }
}

static bool same_choice(const Candidate *a, const Candidate *b) {
    return strcmp(a->name, b->name) == 0 && a->guard == b->guard && a->span == b->span;
}

// Whether it runs on any part of a GPU that a green context or MIG makes.
static bool fits_any_partition(const Variant *variant) {
    enum { FEWEST_MULTIPROCESSORS = 8 };
    LIST_EACH (launch, variant->launches)
        if (launch->resident_blocks > FEWEST_MULTIPROCESSORS) return false;
    return true;
}

// Returns whether no run gets past it.
static bool add_variant(Program *program, KernelCode *code, Variant variant) {
    LIST_PUSH(program->arena, code->variants, variant);
    return variant.guard->low > 0 && fits_any_partition(&variant);
}

// A class serves every size up to halfway, by ratio, to the next one. Where the last one's choice is only for short
// inputs, longer ones get the best estimate that takes them.
static void assemble(Generator *generator, int kernel, KernelCode *code) {
    Program *program = generator->program;
    Cell *cells = generator->cells[kernel];
    Dim work = kernel_work(program->dims, &program->kernels.items[kernel]);
    int last = generator->class_count - 1;
    for (int tier = 0; tier <= last; tier++) {
        Trial *trial = cells[tier].list.best, *next = tier < last ? cells[tier + 1].list.best : NULL;
        if (next && same_choice(&trial->candidate, &next->candidate)) continue;
        Variant variant = *emit(generator, trial);
        if (next) {
            double here = (double)site_size(&(Site){.symbols = trial->symbols}, work);
            double there = (double)site_size(&(Site){.symbols = next->symbols}, work);
            variant.guard =
                dim_mul(variant.guard, dim_less(work, dim_int(program->dims, (int64_t)sqrt(here * there) + 1)));
        }
        if (add_variant(program, code, variant)) return;
    }
    LIST_EACH (trial, cells[last].list.trials) {
        if (fits_any_partition(emit(generator, cells[last].list.best)) || trial->candidate.span > 1) continue;
        if (add_variant(program, code, *emit(generator, trial))) return;
        break;
    }
    Shortlist *list = &cells[last].list;
    bool stops_short = !site_size(&(Site){.symbols = generator->beyond}, cells[last].list.best->candidate.guard);
    if (stops_short && list->far.candidate.tactic && add_variant(program, code, *emit(generator, &list->far))) return;
    LIST_PUSH(program->arena, code->variants, *emit(generator, &list->fallback));
}

static void take_over_loops(Generator *generator) {
    Program *program = generator->program;
    int tier = generator->class_count / 2;
    LIST_EACH (step, program->steps) {
        if (step->kind != STEP_SEGMENT) continue;
        Site site = site_at(generator, step->first, generator->classes[tier].symbols);
        site.variant = &(Variant){.guard = site_int(&site, 1), .workspace_bytes = site_int(&site, 0)};
        double to_beat = rejects_loop(generator->rejects, step->first) ? 0 : generator->cells[step->first][tier].rest;
        const KernelCode *former = former_code(generator, step->first);
        if (former) to_beat = loop_is_one_launch(former) ? INFINITY : 0;
        program->kernels.items[step->first].code = loop_take_over(&site, (int)(step - program->steps.items), to_beat);
    }
}

static void assemble_all(Generator *generator) {
    Program *program = generator->program;
    bool *reached = NEW_ARRAY(&generator->arena, bool, program->kernels.count + 1);
    for (int kernel = 0; kernel < program->kernels.count; kernel++) {
        KernelCode *code = program->kernels.items[kernel].code ?: NEW(program->arena, KernelCode);
        bool starts_segment = kernel == 0 || generator->following[kernel - 1] == 0;
        if (code->variants.count == 0 && (starts_segment || reached[kernel])) assemble(generator, kernel, code);
        LIST_EACH (variant, code->variants) reached[kernel + variant->span] = true;
        for (int tier = 0; tier < generator->class_count; tier++) {
            const Candidate *best = &generator->cells[kernel][tier].list.best->candidate;
            LIST_PUSH(program->arena, code->winners,
                      (Winner){arena_printf(program->arena, "%s", best->name), best->span});
        }
        program->kernels.items[kernel].code = code;
    }
}

// Compiles the modules that launches use, and leaves out those of candidates that lost.
static void finish_modules(Generator *generator) {
    Program *program = generator->program;
    Module *all = program->code->modules.items;
    int *numbers = NEW_ARRAY(&generator->arena, int, program->code->modules.count); // from 1
    LIST(Module *) used = {0};
    LIST(Launch *) launches = {0};
    LIST_EACH (kernel, program->kernels) {
        LIST_EACH (variant, kernel->code->variants) {
            LIST_EACH (launch, variant->launches) {
                LIST_PUSH(&generator->arena, launches, launch);
                if (numbers[launch->module]) continue;
                LIST_PUSH(&generator->arena, used, &all[launch->module]);
                numbers[launch->module] = used.count;
            }
        }
    }
    LIST_EACH (module, used) (*module)->key = source_key(program->arena, (*module)->source);
    const Program *former = generator->options->former;
    Error *err = generator->graph->err;
    if (former ? !take_former_code(former, program, err)
               : !nvrtc_finish(nvrtc_start(generator->nvrtc, program->arena, used.items, used.count), err))
        graph_raise(generator->graph);
    program->code = NEW(program->arena, ProgramCode);
    program->code->driver_version = former ? former->code->driver_version : nvrtc_driver_version(generator->nvrtc);
    program->code->multiprocessors = generator->target.multiprocessors;
    program->code->l2_bytes = generator->target.l2_bytes;
    LIST_EACH (module, used) LIST_PUSH(program->arena, program->code->modules, **module);
    LIST_EACH (launch, launches) (*launch)->module = numbers[(*launch)->module] - 1;
}

// The code now stands for the body. What is left is for the listings and for naming the node of a bad index.
static void keep_only_traffic(Arena *arena, Kernel *kernel) {
    __typeof__(kernel->body) traffic = {0};
    LIST_EACH (step, kernel->body)
        if (instruction_touches_memory(step))
            LIST_PUSH(arena, traffic,
                      (Instruction){step->kind, step->type, .buffer = step->buffer, .axes = step->axes});
    kernel->body = traffic;
}

static bool find_target(Generator *generator, Error *err) {
    const GenerateOptions *options = generator->options;
    if (options->former) return target_recall(options->former, &generator->target, err);
    if (!target_describe(generator->program->sm, generator->card, &generator->target, err)) return false;
    generator->nvrtc = target_compiler(&generator->arena, &generator->target, generator->program, options->nvrtc, err);
    return generator->nvrtc;
}

static void generate(Graph *g, void *context) {
    Generator *generator = context;
    Program *program = generator->program;
    const Program *former = generator->options->former;
    if (!find_target(generator, g->err)) graph_raise(g);
    generator->target.dense_only = generator->options->dense_only;
    program->code = NEW(program->arena, ProgramCode);
    mix_reorder(program);
    halve_activation_inputs(g, program);
    drop_narrow_copies(&generator->arena, program);
    if (former && !programs_are_alike(former, program, g->err)) graph_raise(g);
    generator->class_count = size_classes(&generator->arena, program, generator->options->brief, generator->classes);
    generator->lifetimes = buffer_lifetimes(&generator->arena, program);
    make_shortlists(generator);
    (former ? pick_as_before : pick_anew)(generator);
    for (int tier = 0; tier < generator->class_count; tier++) orient_launches(generator, tier);
    take_over_loops(generator);
    assemble_all(generator);
    overwrite_dead_inputs(program, generator->lifetimes);
    skip_unread_kernels(program, generator->lifetimes);
    finish_modules(generator);
    program_note_index_limits(&generator->arena, program);
    LIST_EACH (kernel, program->kernels) keep_only_traffic(program->arena, kernel);
}

static bool find_card(int sm, Gpu *card) {
    Error absent;
    for (int ordinal = 0; gpu_find(card, ordinal, &absent); ordinal++)
        if (card->sm == sm) return true;
    return false;
}

// A variant that is no trial's is a loop's.
static void note_rejects(const Generator *generator) {
    const Program *program = generator->program;
    for (int kernel = 0; generator->cells && kernel < program->kernels.count; kernel++) {
        for (int tier = 0; tier < generator->class_count; tier++) {
            const Shortlist *list = &generator->cells[kernel][tier].list;
            rejects_note(generator->rejects, program, kernel, list->fallback.candidate.tactic, list->fallback.variant);
            rejects_note(generator->rejects, program, kernel, list->far.candidate.tactic, list->far.variant);
            LIST_EACH (trial, list->trials)
                rejects_note(generator->rejects, program, kernel, trial->candidate.tactic, trial->variant);
        }
        const KernelCode *code = program->kernels.items[kernel].code;
        if (code) rejects_note(generator->rejects, program, kernel, NULL, code->variants.items);
    }
}

bool cuda_generate(Graph *g, Program *program, const GenerateOptions *options, Rejects *rejects, Error *err) {
    Gpu card;
    Generator generator = {.graph = g, .program = program, .options = options, .rejects = rejects};
    generator.modules.arena = generator.memo.arena = &generator.arena;
    generator.card = options->tune && !options->former && find_card(program->sm, &card) ? &card : NULL;
    bool ok = overrides_read(&generator.overrides, err) && graph_try(g, generate, &generator, err);
    if (ok)
        rejects_annotate(rejects, program);
    else
        note_rejects(&generator);
    overrides_free(&generator.overrides);
    arena_free(&generator.arena);
    return ok;
}
