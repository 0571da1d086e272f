// Writes each chain of roundings as calls of round_within, in math.cuh.
#include "cuda/tactics/attention/roundings.h"

#define FORMAT(...) arena_printf(source->site->arena, __VA_ARGS__)

static const char *term(Source *source, double x) { return source_term(source, TYPE_F32, (Number){.real = (float)x}); }

static const char *rounded(Source *source, const ToSteps *list, int count) {
    const char *x = "x";
    for (const ToSteps *each = list; each < list + count && each->scale != 0; each++) {
        const char *scale = term(source, each->scale), *low = term(source, each->low), *high = term(source, each->high);
        x = FORMAT("round_within<%d>(%s * %s, %s, %s)", each->is_e4m3, x, scale, low, high);
    }
    return x;
}

static void emit_function(Source *source, const char *name, const char *result) {
    text_printf(&source->code, "DEVICE float %s(const Parameters &p, float x) { return %s; }\n\n", name, result);
}

void roundings_emit(Source *source) {
    const Attention *how = &source->site->kernel->attributes.attention;
    const Roundings *all = &how->roundings;
    source_real(source, "SCALE", how->is_quantized ? 1 : how->scale);
    source_define(source, "IS_QUANTIZED", how->is_quantized);
    source_define(source, "ROUNDS_SCORES", rounds_scores(how));
    source_define(source, "ROUNDS_WEIGHTS", rounds_weights(how));
    if (how->is_quantized) {
        const char *steps = rounded(source, all->products, MOST_ROUNDINGS);
        emit_function(source, "scaled_product", FORMAT("%s * %s", steps, term(source, how->scale)));
    }
    if (rounds_scores(how)) {
        const char *steps = rounded(source, &all->scores, 1), *step = term(source, 1.0 / all->scores.scale);
        emit_function(source, "rounded_score", FORMAT("x == float_from_bits(0xff800000) ? x : %s * %s", steps, step));
    }
    if (rounds_weights(how)) emit_function(source, "rounded_weight", rounded(source, all->weights, MOST_ROUNDINGS));
}
