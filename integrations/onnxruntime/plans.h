// Gets the plan for a model: from the cache, or else from plan-build.
#pragma once
#include "onnx/model.h"
#include "onnxruntime/settings.h"
#include "plugin.h"

QuenchPlan *plan_for(const ProviderSettings *settings, const OnnxModel *model, Error *err);
