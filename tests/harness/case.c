// Runs one case, in each of its variants and at each of its sizes.
#include "guards.h"
#include "harness.h"
#include "limits.h"
#include "reference.h"

#include "builder/build.h"
#include "runtime/cuda/call.h"

#include <inttypes.h>
#include <math.h>
#include <omp.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

enum { TYPICAL, LOWEST, HIGHEST, SIZE_COUNT };

// The inputs at one set of sizes, and what they should give.
typedef struct Sample {
    Tensor *inputs;
    int64_t *symbols;
    Leeway leeway;
    Expected *expected;
} Sample;

typedef struct Trial {
    Test test;
    const Case *c;
    const Settings *settings;
    Coverage *coverage;
    int sm, size_count;
    Sample samples[SIZE_COUNT], *sample;
    const char *first_variants; // the names of those that candidate 0 chose
    bool exhausted;             // they have come round again
} Trial;

static void make_sample(Trial *trial, int size) {
    Graph *g = trial->test.g;
    Sample *sample = &trial->samples[size];
    sample->inputs = NEW_ARRAY(&g->arena, Tensor, g->top->parameters.count);
    for (int i = 0; i < g->top->parameters.count; i++) {
        const Value *input = g->top->parameters.items[i];
        Tensor *tensor = &sample->inputs[i];
        *tensor = (Tensor){.type = input->type, .rank = input->shape.rank};
        for (int axis = 0; axis < tensor->rank; axis++) {
            Dim extent = input->shape.dims[axis];
            tensor->dims[axis] = size == TYPICAL ? dim_typical(extent) : size == LOWEST ? extent->low : extent->high;
            if (extent->low != extent->high && !trial->settings->typical) trial->size_count = SIZE_COUNT;
        }
        tensor->data = arena_alloc(&g->arena, tensor_bytes(tensor));
        test_fill(&trial->test, tensor, trial->test.ranges.items[i]);
    }
}

static void build_graph(Graph *g, void *context) {
    Trial *trial = context;
    trial->c->build(&trial->test, trial->c->parameters);
    graph_verify(g);
    trial->size_count = 1;
    for (int size = 0; size < trial->size_count; size++) make_sample(trial, size);
}

static void run_reference(Graph *g, void *context) {
    Sample *sample = ((Trial *)context)->sample;
    sample->symbols = NEW_ARRAY(&g->arena, int64_t, g->dims->symbols.count);
    for (int i = 0; i < g->top->parameters.count; i++)
        for (int axis = 0; axis < sample->inputs[i].rank; axis++) {
            Dim extent = g->top->parameters.items[i]->shape.dims[axis];
            if (extent->kind == DIM_SYMBOL) sample->symbols[extent->value] = sample->inputs[i].dims[axis];
        }
    sample->expected = reference_run(g, &g->arena, sample->inputs, sample->symbols, sample->leeway);
}

// What a GPU may trade for speed: fast functions where little precision is stored, and the short sums of FP8.
static Leeway leeway_for(const Trial *trial, const Program *program) {
    Leeway leeway = {.floats = trial->test.fp16 ? 0x1p-11 : 0};
    LIST_EACH (kernel, program->kernels) {
        DType type = op_is_product(kernel->op) ? kernel->operands[0].type : TYPE_NONE;
        if (program->sm && kernel->approximate) leeway.functions = 0x1p-11;
        if (program->sm && dtype_is_float(type) && dtype_bytes(type) == 1) leeway.sums = 0x1p-10;
    }
    return leeway;
}

static bool compare(const char *name, const Tensor *got, const Expected *expected, Coverage *coverage, Error *err) {
    DType type = got->type;
    coverage->elements += expected->count;
    int64_t wrong = 0, first = 0;
    for (int64_t i = expected->count - 1; i >= 0; i--) {
        int64_t stored = 0;
        number_store(type, &stored, 0, expected->numbers[i]);
        Number a = number_load(type, got->data, i), b = number_load(type, &stored, 0);
        double x = number_real(type, a), y = number_real(type, expected->numbers[i]), error = expected->errors[i];
        bool same =
            dtype_is_float(type) ? a.real == b.real || (isnan(a.real) && isnan(b.real)) : a.integer == b.integer;
        coverage->unbounded += isinf(error) != 0;
        if (!same && !isinf(error) && !(error > 0 && fabs(x - y) <= 2 * error)) {
            wrong++;
            first = i;
        }
    }
    if (!wrong) return true;
    return error_set(
        err, "%s, %s: %" PRId64 " of %" PRId64 " are wrong; element %" PRId64 " is %.9g, not %.9g within %.3g", name,
        dtype_name(type), wrong, expected->count, first, number_real(type, number_load(type, got->data, first)),
        number_real(type, expected->numbers[first]), 2 * expected->errors[first]);
}

static Tensor *run_outputs(Trial *trial, const Engine *engine, Error *err) {
    Graph *g = trial->test.g;
    Tensor *outputs = NEW_ARRAY(&g->arena, Tensor, g->output_names.count);
    for (int i = 0; i < g->output_names.count; i++) {
        outputs[i] = trial->sample->expected[i].shape;
        outputs[i].data = arena_alloc(&g->arena, tensor_bytes(&outputs[i]));
    }
    return run_guarded(engine, trial->sample->inputs, outputs, trial->settings->exact, err) ? outputs : NULL;
}

static bool same_on_more_threads(Trial *trial, const Engine *engine, const Tensor *outputs, Error *err) {
    omp_set_num_threads(3);
    const Tensor *again = run_outputs(trial, engine, err);
    omp_set_num_threads(1);
    for (int i = 0; again && i < trial->test.g->output_names.count; i++)
        if (memcmp(again[i].data, outputs[i].data, tensor_bytes(&outputs[i])) != 0)
            return error_set(err, "output %d depends on the number of threads", i);
    return again != NULL;
}

static bool check_sample(Trial *trial, const Engine *engine, Error *err) {
    Graph *g = trial->test.g;
    Sample *sample = trial->sample;
    if (trial->c->failure) {
        if (run_guarded(engine, sample->inputs, NULL, trial->settings->exact, err))
            return error_set(err, "the run did not fail");
        return strstr(err->message, trial->c->failure) != NULL;
    }
    Leeway leeway = leeway_for(trial, engine_program(engine));
    if (leeway.functions != sample->leeway.functions || leeway.sums != sample->leeway.sums) sample->expected = NULL;
    sample->leeway = leeway;
    if (!sample->expected && !graph_try(g, run_reference, trial, err)) return error_context(err, "the reference");
    const Tensor *outputs = run_outputs(trial, engine, err);
    for (int i = 0; outputs && i < g->output_names.count; i++)
        if (!compare(g->output_names.items[i], &outputs[i], &sample->expected[i], trial->coverage, err)) return false;
    return outputs && (trial->sm || sample != trial->samples || same_on_more_threads(trial, engine, outputs, err));
}

static bool check_plan(Trial *trial, const char *bytes, size_t size, Error *err) {
    Plan *plan = plan_read(bytes, size, err);
    Engine *engine = plan ? plan_open(plan, trial->settings->device, err) : NULL;
    bool passed = engine != NULL;
    for (int i = 0; passed && i < trial->size_count; i++) {
        trial->sample = &trial->samples[i];
        passed = check_sample(trial, engine, err) ||
                 error_context(err, "at the %s sizes", (const char *[]){"typical", "lowest", "highest"}[i]);
    }
    engine_close(engine);
    plan_free(plan);
    return passed;
}

static bool check_program(Trial *trial, Program *program, Error *err) {
    char *bytes = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&bytes, &size);
    bool written = build_write(trial->test.g, &program, 1, file, err);
    bool passed = (fclose(file) == 0 && written) && check_plan(trial, bytes, size, err);
    free(bytes);
    return passed;
}

// Of those that run at the typical sizes.
static const char *variant_names(const Program *program) {
    Text text = {.arena = program->arena};
    text_printf(&text, "%s", "");
    LIST_EACH (kernel, program->kernels) {
        const Variant *variant = kernel->code ? variant_for(kernel->code, program->dims->typical.items) : NULL;
        if (variant) text_printf(&text, "%s\n", variant->name);
    }
    return text.chars;
}

static bool uses_tactic(const char *names, const char *pattern) {
    regex_t tactic;
    if (regcomp(&tactic, pattern, REG_EXTENDED | REG_NOSUB | REG_NEWLINE) != 0) return false;
    bool used = regexec(&tactic, names, 0, NULL, 0) == 0;
    regfree(&tactic);
    return used;
}

// Builds with an environment variable set, which is how both back ends are told what to use.
static bool check_variant(Trial *trial, const char *variable, const char *value, bool unfused, Error *err) {
    setenv(variable, value, 1);
    const char *listing = "";
    BuildOptions options = {.compile = {.half = trial->test.fp16 && !unfused ? TYPE_F16 : TYPE_NONE,
                                        .allow_fallback = true,
                                        .unfused = unfused,
                                        .listing = trial->settings->verbose ? &listing : NULL}};
    Program *program = build_program(trial->test.g, trial->sm, &options, err);
    const char *names = program ? variant_names(program) : "";
    trial->exhausted = !unfused && trial->first_variants && !strcmp(names, trial->first_variants) && trial->sm;
    if (!trial->first_variants) trial->first_variants = names;
    if (trial->settings->verbose)
        printf("# %s=%s%s\n%s%s", variable, value, unfused ? ", unfused" : "", listing, names);
    bool passed = program ? launches_fit_every_card(program, err) &&
                                (trial->exhausted || trial->settings->target || check_program(trial, program, err))
                          : trial->settings->target && trial->sm < OLDEST_FP8_SM && strstr(err->message, "is in FP8");
    if (passed && trial->sm == 90 && trial->c->tactic && !trial->settings->tactic && !unfused &&
        !getenv("QUENCH_NO_WGMMA") && !uses_tactic(names, trial->c->tactic))
        passed = error_set(err, "no kernel uses %s", trial->c->tactic);
    unsetenv(variable);
    return passed || error_context(err, "%s=%s%s", variable, value, unfused ? ", unfused" : "");
}

static bool check_variants(Trial *trial, Error *err) {
    const Settings *settings = trial->settings;
    static const char *const sets[] = {"avx512", "avx2", "portable"};
    const char *variable = trial->sm ? "QUENCH_CANDIDATE" : "QUENCH_SIMD";
    int count = trial->sm ? settings->candidates : MIN(settings->candidates, COUNT_OF(sets));
    for (int i = 0; i < count && !trial->exhausted; i++)
        if (!check_variant(trial, variable,
                           trial->sm ? arena_printf(&trial->test.g->arena, "%d", i * settings->every) : sets[i], false,
                           err))
            return false;
    return !settings->unfused || check_variant(trial, variable, trial->sm ? "0" : sets[0], true, err);
}

bool case_passes(const Case *c, uint64_t seed, const Settings *settings, Coverage *coverage, Error *err) {
    Trial trial = {{graph_new(), seed << 32, {0}, false}, c, settings, coverage, .sm = settings->target};
    int device = settings->device;
    omp_set_num_threads(1);
    setenv("QUENCH_STRICT", "1", 1);
    const char *tactic = settings->tactic ?: c->tactic;
    if (tactic) setenv("QUENCH_TACTIC", tactic, 1);
    bool passed =
        (trial.sm || device_resolve(&device, &trial.sm, err)) && graph_try(trial.test.g, build_graph, &trial, err);
    if (passed && settings->verbose) printf("%s", graph_text(trial.test.g));
    passed = passed && check_variants(&trial, err);
    if (tactic) unsetenv("QUENCH_TACTIC");
    graph_free(trial.test.g);
    return passed;
}
