// Opening a model as one of a tool's inputs.
#pragma once
#include "cli/tool.h"
#include "onnx/model.h"

// onnx_open, after which no output of the job may replace the model or its weight files.
static inline OnnxModel *job_open_model(Job *job, const char *path, Error *err) {
    OnnxModel *model = onnx_open(path, err);
    if (!model) return NULL;
    job_protect(job, path);
    LIST_EACH (mapping, model->mappings)
        if (mapping->path) job_protect(job, arena_printf(job->arena, "%s", mapping->path));
    return model;
}
