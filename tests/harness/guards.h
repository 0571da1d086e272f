// Runs a context with every piece of its memory poisoned, and between guard bytes.
#pragma once
#include "runtime/engine.h"

// The inputs and outputs are on the host, and the outputs come with their expected shapes and room for their data.
// With `exact` there are no guards. One thread at a time.
bool run_guarded(const Engine *engine, const Tensor *inputs, Tensor *outputs, bool exact, Error *err);
