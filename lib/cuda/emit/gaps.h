// Keeps an infinity or NaN from spreading through the zeros that restating a convolution puts among its weights.
//
// Those zeros change no finite sum. So a kernel only looks for sums that are not finite, and does those again, slowly,
// from their true taps.
#pragma once
#include "cuda/emit/source.h"

// Gives the members of a Body that do so: HAS_GAPS, and if it is set `true_sum(p, row, column)`.
// `joins_groups` says that the template itself adds such zeros.
const char *gaps_members(Source *source, const Kernel *kernel, bool joins_groups);
