// Checks symbolic integers: simplification never changes a value, and the identities that fusion relies on hold.
#include "graph/dim.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SYMBOLS = 3, AXES = 3, POINTS = 24, ROUNDS = 3000, GROWTH = 14 };

// An expression, beside its value at each of a few points as plain arithmetic gives it.
typedef struct Sample {
    Dim dim;
    int64_t at[POINTS];
} Sample;

typedef struct Trial {
    Arena arena;
    DimPool *pool;
    int64_t symbols[POINTS][SYMBOLS], axes[POINTS][AXES];
    LIST(Sample) samples;
    unsigned short seed[3];
} Trial;

static int pick(Trial *trial, int count) { return (int)(nrand48(trial->seed) % count); }
static const Sample *any_sample(Trial *trial) { return &trial->samples.items[pick(trial, trial->samples.count)]; }

static void add_leaves(Trial *trial) {
    static const int constants[] = {-3, -1, 2, 3, 4, 6, 8, 12};
    Sample sample;
    for (int i = 0; i < SYMBOLS; i++) {
        int low = i == SYMBOLS - 1 ? -9 : 1;
        sample.dim = dim_symbol(trial->pool, (const char *[]){"a", "b", "c"}[i], low, 4, i ? 9 : INT32_MAX);
        for (int p = 0; p < POINTS; p++) sample.at[p] = trial->symbols[p][i] = low + pick(trial, 10 - low);
        LIST_PUSH(&trial->arena, trial->samples, sample);
    }
    for (int i = 0; i < AXES; i++) {
        Sample first = trial->samples.items[pick(trial, 2)];
        int factor = pick(trial, 3), extra = factor ? pick(trial, 2) : 2 + pick(trial, 7);
        sample.dim = dim_axis(i, dim_addi(dim_muli(first.dim, factor), extra));
        for (int p = 0; p < POINTS; p++)
            sample.at[p] = trial->axes[p][i] = pick(trial, (int)first.at[p] * factor + extra);
        LIST_PUSH(&trial->arena, trial->samples, sample);
    }
    for (int i = 0; i < 4; i++) {
        sample.dim = dim_int(trial->pool, constants[pick(trial, COUNT_OF(constants))]);
        for (int p = 0; p < POINTS; p++) sample.at[p] = sample.dim->value;
        LIST_PUSH(&trial->arena, trial->samples, sample);
    }
}

static int64_t floored(int64_t a, int64_t b) { return (int64_t)floor((double)a / (double)b); }

// False when the operation would divide by zero or grow too large.
static bool combine(int operation, const Sample *x, const Sample *y, Sample *out) {
    static Dim (*const builders[])(Dim, Dim) = {dim_add,  dim_sub,   dim_mul, dim_min, dim_max,
                                                dim_less, dim_equal, dim_div, dim_mod, dim_ceil_div};
    for (int p = 0; p < POINTS; p++) {
        int64_t a = x->at[p], b = y->at[p], divisor = b ? b : 1, quotient = floored(a, divisor);
        out->at[p] = (int64_t[]){a + b, a - b,  a * b,    MIN(a, b),        MAX(a, b),
                                 a < b, a == b, quotient, a - b * quotient, -floored(-a, divisor)}[operation];
        if ((operation >= 7 && !b) || llabs(out->at[p]) > 100000) return false;
    }
    out->dim = builders[operation](x->dim, y->dim);
    return true;
}

static bool agrees(Trial *trial, const Sample *sample) {
    for (int p = 0; p < POINTS; p++) {
        Dim position[AXES];
        for (int i = 0; i < AXES; i++) position[i] = dim_int(trial->pool, trial->axes[p][i]);
        Dim placed = dim_substitute(sample->dim, position);
        int64_t *values = NEW_ARRAY(&trial->arena, int64_t, trial->pool->nodes.count), wanted = sample->at[p];
        dim_evaluate_all(trial->pool, trial->pool->nodes.count, trial->symbols[p], values);
        if (values[placed->id] == wanted && wanted >= sample->dim->low && wanted <= sample->dim->high &&
            (wanted >= 0 || !dim_known_nonnegative(sample->dim)))
            continue;
        printf("%s is %" PRId64 ", within %" PRId64 "..%" PRId64 ", and should be %" PRId64 "\n", dim_text(sample->dim),
               values[placed->id], sample->dim->low, sample->dim->high, wanted);
        return false;
    }
    return true;
}

static bool random_expressions_keep_their_values(int round) {
    Trial trial = {.seed = {1, round, round >> 16}};
    trial.pool = dim_pool_new(&trial.arena);
    add_leaves(&trial);
    bool right = true;
    for (int i = 0; i < GROWTH && right; i++) {
        Sample sample;
        int operation = (int[]){0, 0, 0, 1, 2, 2, 2, 3, 4, 5, 6, 7, 7, 7, 8, 8, 9}[pick(&trial, 17)];
        const Sample *x = any_sample(&trial), *y = any_sample(&trial);
        if (!combine(operation, x, y, &sample)) continue;
        right = agrees(&trial, &sample);
        if (!right)
            printf("round %d: operation %d of %s and %s\n", round, operation, dim_text(x->dim), dim_text(y->dim));
        LIST_PUSH(&trial.arena, trial.samples, sample);
    }
    arena_free(&trial.arena);
    return right;
}

static int differs(Dim got, Dim wanted) {
    if (got != wanted) printf("%s should be %s\n", got ? dim_text(got) : "nothing", dim_text(wanted));
    return got != wanted;
}

static int identities_broken(void) {
    Arena arena = {0};
    DimPool *pool = dim_pool_new(&arena);
    Dim batch = dim_symbol(pool, "batch", 0, 8, INT32_MAX), length = dim_symbol(pool, "length", 0, 128, INT32_MAX);
    Dim width = dim_addi(dim_divi(dim_addi(length, -1), 2), 1), sixty_four = dim_int(pool, 64), one = dim_int(pool, 1);
    Dim b = dim_axis(0, batch), t = dim_axis(1, length), w = dim_axis(1, width),
        m = dim_axis(0, dim_mul(batch, length));
    Dim c = dim_axis(2, dim_int(pool, 768)), by_head = dim_add(dim_muli(dim_divi(c, 64), 4096), dim_mod(c, sixty_four));
    int broken = differs(dim_div(dim_add(dim_mul(b, length), t), length), b);
    broken += differs(dim_mod(dim_add(dim_mul(b, width), w), width), w);
    broken += differs(dim_add(dim_mul(dim_div(m, length), length), dim_mod(m, length)), m);
    broken += differs(dim_div(dim_add(dim_muli(m, 768), c), dim_muli(length, 768)), dim_div(m, length));
    broken += differs(dim_less(dim_div(m, length), batch), one);
    broken += differs(dim_less(dim_mod(c, sixty_four), sixty_four), one);
    broken += differs(dim_ceil_divi(width, 2), dim_ceil_divi(length, 4));
    broken += differs(dim_min(dim_int(pool, INT64_MAX), length), length);
    broken += differs(dim_max(dim_min(length, sixty_four), length), length);
    broken += differs(dim_run_stride(by_head, 2, dim_int(pool, 768), 16, NULL), one);
    broken += dim_stride(by_head, 2) != NULL;
    Dim two = dim_int(pool, 2), phase = dim_add(dim_muli(dim_mod(t, two), 2), dim_mod(b, two)); // of a pixel shuffle
    broken += differs(dim_divi(dim_add(dim_muli(c, 4), phase), 4), c);
    Dim j = dim_axis(3, dim_int(pool, 256)), dealt = dim_add(dim_muli(dim_mod(j, sixty_four), 4), dim_divi(j, 64));
    broken += differs(dim_divi(dealt, 4), dim_mod(j, sixty_four));
    arena_free(&arena);
    return broken;
}

int main(int argc, char **argv) {
    int failures = identities_broken(), rounds = argc > 1 ? (int)strtol(argv[1], NULL, 10) : ROUNDS;
    for (int round = 0; round < rounds && failures < 10; round++)
        failures += !random_expressions_keep_their_values(round);
    return failures != 0;
}
