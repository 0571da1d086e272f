// Which of a model's inputs and outputs are a state, as --state names them.
#pragma once
#include "onnx/model.h"

typedef struct StatePair {
    const char *input, *output;
} StatePair;
typedef LIST(StatePair) StatePairs;

// `text` is "IN=OUT,..", or "auto" to go by the names that exporters use. NULL gives no pairs.
bool onnx_state_pairs(Arena *arena, const OnnxModel *model, const char *text, StatePairs *pairs, Error *err);
