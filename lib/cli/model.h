// Opening a model as one of a tool's inputs.
#pragma once
#include "cli/tool.h"
#include "graph/plugin.h"
#include "onnx/pairs.h"

// onnx_open, with the definitions of --operators. No output of the job may then replace any of their files.
OnnxModel *job_open_model(Job *job, const char *path, Error *err);
bool job_plugins(Job *job, Plugins *plugins, Error *err);                              // those of --plugins, or none
bool job_state_pairs(Job *job, const OnnxModel *model, StatePairs *pairs, Error *err); // those of --state, or none
