// The options of trtexec and of Model Optimizer that a tool has no row of its own for: each is accepted as needless, or
// refused with its reason. Each list of tables ends with NULL.
#pragma once
#include "cli/options.h"

extern const Option *const TRTEXEC_FOR_BUILDING[];
extern const Option *const TRTEXEC_FOR_RUNNING[];
extern const Option *const MODEL_OPTIMIZER_OPTIONS[];
