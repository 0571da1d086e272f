// Generates what a quantized attention does to its products, scores and weights.
#pragma once
#include "cuda/emit/source.h"

// Defines SCALE, and IS_QUANTIZED, ROUNDS_SCORES and ROUNDS_WEIGHTS. For each of those that is set it emits
// `float scaled_product(p, x)`, `rounded_score` or `rounded_weight`. Their numbers are parameters, so that layers
// share their code.
void roundings_emit(Source *source);
