// The ports that a job's plan is to have: what the user asks of them, and what its samples suggest.
#pragma once
#include "builder/ports.h"
#include "cli/tool.h"

// Where there are no shapes, takes those of the record's samples as the sizes to tune for. Returns whether it did.
bool job_take_sample_shapes(Job *job, const OnnxModel *model, ShapeRanges *ranges);
// Lowers the model for plan-build. With `may_sample`, a request that has no shapes gets those of the record's
// samples to tune for. What was changed of the ports goes in the record.
Graph *job_lower(Job *job, const OnnxModel *model, PortRequest *request, bool may_sample, Error *err);
// Lowers a model with the ports of the record's plan, to compare the two.
Graph *job_lower_as_plan(Job *job, const OnnxModel *model, Error *err);
bool job_ports_changed(const Job *job);
