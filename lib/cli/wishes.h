// What --state and --plugins ask of a plan.
#pragma once
#include "builder/build.h"
#include "cli/tool.h"
#include "lower/lower.h"

bool job_wishes(Job *job, const OnnxModel *model, const Targets *targets, int64_t max_state, Wishes *wishes,
                Error *err);
void job_say_states(Job *job, const Program *program);
