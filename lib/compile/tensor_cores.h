// What the rewrites and the tactics both do to fit a product to tensor cores.
#pragma once
#include "graph/build.h"

enum { STEP_BYTES = 32 }; // the part of a sum that one tensor-core instruction does

// Spreads weights over a larger shape, in blocks along the diagonal of its first and last axes, with zeros elsewhere.
// A block has `block_rows` rows and all of the weights' last axis. The rows repeat, and so does the diagonal, as
// needed.
Value *block_diagonal(Graph *g, Value *w, Shape shape, int64_t block_rows);
// The weights with 0 for each -0, which is then free to mark gaps: see Conv.has_gaps.
Value *without_negative_zeros(Graph *g, Value *w);
