// The settings that a plan remembers, so that plan-build --refit need not be given them again.
#pragma once
#include "cli/build_job.h"

// As a text for Program.settings, with the ranges that the build came to use.
const char *settings_remember(Job *job, const BuildSettings *settings, const ShapeRanges *ranges);
// Fills in what the user has not given, in the settings and in the job's record.
bool settings_recall(Job *job, const Plan *former, BuildSettings *settings, Error *err);
const Program *plan_program_for(const Plan *plan, int sm, Error *err);
