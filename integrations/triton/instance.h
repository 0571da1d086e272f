// An instance of a model: a context of its plan, which answers the requests that Triton hands it.
#pragma once
#include "triton/triton.h"

typedef struct Instance Instance;

// With `has_batch`, the first axis of each request counts its rows.
Instance *instance_open(TritonInstance *handle, const QuenchPlan *plan, bool has_batch, Error *err);
void instance_close(Instance *instance); // takes NULL
// Answers and releases every request. One that fails gets its own error, and harms no other.
void instance_serve(Instance *instance, TritonRequest *const *handles, int count);
