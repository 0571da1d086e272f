// Runs every candidate of the general GPU tactics on the cases of general_cases.h, and compares each with the CPU.
//
//     gpu_general [PART..]              the cases whose names hold a PART, or all; I/N takes every Nth
//     gpu_general --one [PART..]        only the candidate that each case is there to reach
//     gpu_general --sm_NN [PART..]      only compiles that one, and needs no GPU
#include "../kernels/general_cases.h"
#include "build/build.h"
#include "cuda/runtime/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CANDIDATES = 20, LARGEST_SIZE = 1 << 16 };
static const char general[] = "^(pointwise|reduce|scan|sort|scatter|histogram|tiled|direct|warp|bundle)";

static void build_case(Graph *g, void *context) {
    const Case *test = context;
    graph_output(g, "y", test->build(g, dim_symbol(g->dims, "n", 1, test->sizes[0], LARGEST_SIZE), test->type));
}

static Number random_number(DType type, unsigned *seed) {
    int bits = rand_r(seed);
    if (dtype_is_float(type)) return (Number){.real = bits * 4.0 / RAND_MAX - 2};
    return (Number){.integer = type == TYPE_BOOL ? bits % 3 > 0 : bits % 2001 - 1000};
}

static Tensor *random_inputs(Arena *arena, const Program *program, int size) {
    Tensor *inputs = NEW_ARRAY(arena, Tensor, program->inputs.count);
    unsigned seed = (unsigned)size;
    for (int i = 0; i < program->inputs.count; i++) {
        const Port *port = &program->inputs.items[i];
        Tensor *tensor = &inputs[i];
        *tensor = (Tensor){.type = port->type, .rank = port->shape.rank};
        for (int k = 0; k < tensor->rank; k++)
            tensor->dims[k] = dim_is_constant(port->shape.dims[k]) ? port->shape.dims[k]->value : size;
        tensor->data = arena_alloc(arena, tensor_bytes(tensor));
        for (int64_t at = 0; at < tensor_count(tensor); at++)
            number_store(tensor->type, tensor->data, at, random_number(tensor->type, &seed));
    }
    return inputs;
}

static double element(const Tensor *tensor, int64_t at) {
    return number_real(tensor->type, number_load(tensor->type, tensor->data, at));
}

// What rounding in another order may change, for a tensor whose largest magnitude is `peak`.
static double tolerance(const Case *test, DType type, double peak) {
    if (!dtype_is_float(type)) return test->build == requantize;
    int bytes = MIN(dtype_bytes(type), dtype_bytes(test->type));
    return peak * (bytes == 1 ? 0.13 : type == TYPE_BF16 ? 8e-3 : bytes == 2 ? 3e-3 : bytes == 4 ? 2e-5 : 1e-12);
}

static bool compare(const Case *test, const Tensor *got, const Tensor *wanted, Error *err) {
    if (tensor_count(got) != tensor_count(wanted)) return error_set(err, "the shapes differ");
    double peak = 0;
    for (int64_t at = 0; at < tensor_count(wanted); at++) peak = fmax(peak, fabs(element(wanted, at)));
    if (peak == 0) return error_set(err, "the expected output is all zeros");
    for (int64_t at = 0; at < tensor_count(wanted); at++)
        if (!(fabs(element(got, at) - element(wanted, at)) <= tolerance(test, wanted->type, peak)))
            return error_set(err, "element %lld is %g, not %g", (long long)at, element(got, at), element(wanted, at));
    return true;
}

// With `again`, a second run must give the same bits.
static bool check_size(const Case *test, Context *cpu, Context *gpu, const Tensor *inputs, bool again, Error *err) {
    Arena arena = {0};
    Tensor wanted, got;
    if (!context_run(cpu, inputs, &wanted, err) || !context_run(gpu, inputs, &got, err) ||
        !compare(test, &got, &wanted, err))
        return false;
    const void *first = arena_copy(&arena, got.data, tensor_bytes(&got));
    bool ok = !again || (context_run(gpu, inputs, &got, err) &&
                         (memcmp(first, got.data, tensor_bytes(&got)) == 0 || error_set(err, "a second run differs")));
    arena_free(&arena);
    return ok;
}

static bool check_program(Graph *g, const Case *test, Context *cpu, const Program *program, bool again, Error *err) {
    WeightSource source = graph_weights(g);
    Engine *engine = engine_open(program, 0, &source, err);
    Context *gpu = engine ? context_open(engine, err) : NULL;
    bool ok = gpu != NULL;
    for (int i = 0; ok && i < COUNT_OF(test->sizes) && test->sizes[i]; i++)
        ok = check_size(test, cpu, gpu, random_inputs(&g->arena, program, test->sizes[i]), again, err) ||
             error_context(err, "n = %d", test->sizes[i]);
    context_close(gpu);
    engine_close(engine);
    return ok;
}

static const char *variant_names(Graph *g, const Program *program) {
    Text names = {.arena = &g->arena};
    LIST_EACH (kernel, program->kernels) {
        LIST_EACH (variant, kernel->code->variants) text_printf(&names, "[%s ]", variant->name);
    }
    return names.chars;
}

typedef struct Settings {
    int sm;
    bool run, every_candidate;
} Settings;

// Without `cpu` it only compiles.
static bool check_candidates(Graph *g, const Case *test, Context *cpu, const Settings *settings, Error *err) {
    int sm = settings->sm;
    setenv("QUENCH_TACTIC", settings->every_candidate ? general : test->reaches, 1);
    const char *first = NULL;
    bool reached = false;
    for (int number = 0; number < (settings->every_candidate ? MOST_CANDIDATES : 1); number++) {
        setenv("QUENCH_CANDIDATE", arena_printf(&g->arena, "%d", number), 1);
        const Program *program = build_program(g, sm, &(BuildOptions){0}, err);
        if (!program) return false;
        const char *names = variant_names(g, program);
        if (first && strcmp(names, first) == 0) break;
        if (cpu && !check_program(g, test, cpu, program, !first, err)) return error_context(err, "%s", names);
        reached |= strstr(names, test->reaches) != NULL;
        first = first ?: names;
    }
    return reached || sm < 80 || error_set(err, "no candidate is \"%s\"; the first is %s", test->reaches, first);
}

static bool check_case(const Case *test, const Settings *settings, Error *err) {
    bool run = settings->run;
    Graph *g = graph_new();
    bool ok = graph_try(g, build_case, (void *)test, err);
    Engine *engine = ok && run ? build_engine(g, DEVICE_CPU, &(BuildOptions){.compile.unfused = true}, err) : NULL;
    Context *cpu = engine ? context_open(engine, err) : NULL;
    ok = ok && (cpu || !run) && check_candidates(g, test, cpu, settings, err);
    context_close(cpu);
    engine_close(engine);
    graph_free(g);
    return ok;
}

static bool is_selected(int number, char **parts, int count) {
    for (int i = 0; i < count; i++) {
        char *slash;
        long shard = strtol(parts[i], &slash, 10);
        if (*slash == '/' ? number % strtol(slash + 1, NULL, 10) == shard
                          : strstr(cases[number].name, parts[i]) != NULL)
            return true;
    }
    return count == 0;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 && argv[1][0] == '-' ? argv[1] : "";
    Settings settings = {.run = strncmp(mode, "--sm_", strlen("--sm_")) != 0, .every_candidate = !*mode};
    int device = 0, skipped = *mode ? 2 : 1, passed = 0, failed = 0;
    Error err;
    if (!settings.run) settings.sm = (int)strtol(mode + strlen("--sm_"), NULL, 10);
    if (settings.run && !device_resolve(&device, &settings.sm, &err)) return fprintf(stderr, "%s\n", err.message), 1;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        if (!is_selected(i, argv + skipped, argc - skipped)) continue;
        if (check_case(&cases[i], &settings, &err))
            passed++;
        else
            failed++, printf("%s: %s\n", cases[i].name, err.message);
        fflush(stdout);
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed || !passed;
}
