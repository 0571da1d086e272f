// The way from a graph to a program for a target, and on to an engine or a plan.
#include "builder/build.h"

#include "builder/pack.h"
#include "compile/analyses/rows.h"
#include "compile/likeness.h"
#include "cuda/generate.h"
#include "cuda/toolkit.h"
#include "fold/fold.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

bool build_device_resolve(int *device, int *sm, Error *err) {
    bool is_default = *device == DEVICE_ANY;
    if (!device_resolve(device, sm, err)) return false;
    if (!is_default || !*sm || nvrtc_is_installed()) return true;
    *device = DEVICE_CPU;
    *sm = 0;
    return true;
}

static bool parse_target(const char *word, int length, int *sm, Error *err) {
    static const int known[] = {75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121};
    char name[16];
    *sm = 0;
    if (length == 3 && !strncmp(word, "cpu", length)) return true;
    for (int i = 0; i < COUNT_OF(known); i++) {
        int end = snprintf(name, sizeof name, "sm_%d", known[i]);
        *sm = known[i];
        if (!strncmp(word, name, end) && (length == end || (length == end + 1 && word[end] == 'a'))) return true;
    }
    error_set(err, "\"%.*s\" is no target", length, word);
    return error_hint(err, "cpu, sm_75, sm_80, sm_86, sm_87, sm_89, sm_90, or sm_100 to sm_121; several with commas");
}

bool targets_parse(const char *text, Targets *targets, Error *err) {
    *targets = (Targets){0};
    if (!text) {
        int device = DEVICE_ANY, *sm = &targets->sm[targets->count++];
        if (!build_device_resolve(&device, sm, err)) return false;
        return !*sm || *sm >= OLDEST_SM ||
               error_set(err, "the GPU is sm_%d, and the oldest target is sm_%d", *sm, OLDEST_SM) ||
               error_hint(err, "--target cpu");
    }
    for (int length, sm, place;; text += length + 1) {
        length = (int)strcspn(text, ",");
        if (!parse_target(text, length, &sm, err)) return false;
        for (place = 0; place < targets->count && targets->sm[place] != sm;) place++;
        if (place == targets->count) targets->sm[targets->count++] = sm;
        if (!text[length]) return true;
    }
}

// A constant that is already dense in memory, as most of a model's file is, needs no folding. Only kernels that read
// it `in_place` need it aligned.
static void find_ready_weights(Program *program, bool in_place) {
    LIST_EACH (buffer, program->buffers) {
        const Value *constant = buffer->kind == BUFFER_WEIGHT ? buffer->constant : NULL;
        if (constant && !buffer->data && (!in_place || (uintptr_t)constant->data % dtype_bytes(constant->type) == 0))
            buffer->data = constant->data;
    }
}

// A candidate that does not compile gives way to the next, unless QUENCH_STRICT is set, as it is in the tests.
static Program *build_for_gpu(Graph *g, const CompileOptions *compile_options, const BuildOptions *options,
                              Error *err) {
    GenerateOptions generate = {options->tune,
                                options->brief,
                                options->timing_cache,
                                options->nvrtc,
                                .former = options->former,
                                .dense_only = options->dense_only};
    Rejects rejects = {.arena = &g->arena};
    const char *strict = getenv("QUENCH_STRICT");
    for (Error last;;) {
        int known = rejects.all.count;
        Program *program = compile(g, compile_options, err);
        if (!program || cuda_generate(g, program, &generate, &rejects, err)) return program;
        if (known && rejects.all.count == known) {
            error_context(&last, "%s", err->message);
            *err = last;
        }
        if (rejects.all.count == known || (strict && *strict)) return NULL;
        last = *err;
    }
}

Program *build_program(Graph *g, int sm, const BuildOptions *options, Error *err) {
    CompileOptions compile_options = options->compile;
    compile_options.sm = sm;
    Program *program = sm ? build_for_gpu(g, &compile_options, options, err) : compile(g, &compile_options, err);
    if (!program) return NULL;
    Rows rows = find_rows(g);
    for (int i = 0; i < program->inputs.count && !program->states.count; i++)
        program->inputs.items[i].by_rows = rows.by_rows[i];
    LIST_EACH (input, program->inputs) input->fallback = map_get(&g->defaults, input->name);
    LIST_EACH (name, g->frozen) LIST_PUSH(program->arena, program->frozen, *name);
    if (!sm && !compile_options.unfused && !graph_try(g, pack_weights, program, err)) return NULL;
    if (!sm && options->former && !programs_are_alike(options->former, program, err)) return NULL;
    find_ready_weights(program, !sm);
    return program;
}

// One team of threads folds all of a graph's weights.
typedef struct Folder {
    Graph *g;
    Team team;
} Folder;

static bool fold_weight(void *context, const Buffer *weight, void *out, Error *err) {
    Folder *folder = context;
    return fold_with_team(&folder->team, folder->g, weight->constant, out, err);
}

Engine *build_engine(Graph *g, int device, const BuildOptions *options, Error *err) {
    int sm;
    const Program *program = build_device_resolve(&device, &sm, err) ? build_program(g, sm, options, err) : NULL;
    Folder folder = {g, {.size = omp_get_max_threads()}};
    Engine *engine = program ? engine_open(program, device, &(WeightSource){fold_weight, &folder}, err) : NULL;
    team_close(&folder.team);
    return engine;
}

bool build_write(Graph *g, Program *const *programs, int count, FILE *file, Error *err) {
    for (int i = 0; i < count; i++) find_ready_weights(programs[i], false);
    Folder folder = {g, {.size = omp_get_max_threads()}};
    bool done = plan_write(file, programs, count, &(WeightSource){fold_weight, &folder}, err);
    team_close(&folder.team);
    return done;
}
