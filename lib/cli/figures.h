// Figures that several tools report, so that they read alike: shares of work, errors and losses.
#pragma once
#include "cli/tool.h"
#include "measure/metric.h"
#include "program/cost.h"
#include "quant/budget/criteria.h"

#define CRITERIA_OPTIONS(criteria, loss_help)                                                                          \
    TEXT_OPTION("outputs", &(criteria).outputs, "RE",                                                                  \
                "judge only the outputs whose names match (default: the manifest's choice, or all)"),                  \
        TEXT_OPTION("metric", &(criteria).metric, METRIC_NAMES "|COMMAND",                                             \
                    "also measure the loss in the task's terms; a command gets two .npz files, and prints it"),        \
        REAL_OPTION("max-loss", &(criteria).max_loss, "X", loss_help)

bool criteria_check(const Criteria *criteria, Error *err);

// Sets the shares' keys in `report`, and returns them as text, each led by a comma.
const char *describe_shares(Arena *arena, const ProgramCost *cost, json_t *report);
const char *estimate_text(Arena *arena, Estimate estimate); // such as "0.041 +- 0.003"
// Fails, for a loss that had nothing to count.
bool refuse_empty_loss(const char *metric, Error *err);
// Says the loss, and sets its keys in `report`.
void report_loss(Job *job, json_t *report, const char *metric, double loss, double max_loss, int64_t samples);
