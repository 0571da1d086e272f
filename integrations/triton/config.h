// A model's configuration, as JSON: completing it from the plan, and checking it against the plan.
#pragma once
#include "triton/triton.h"

#include <jansson.h>

json_t *config_read(TritonModel *model, Error *err);
// Fills in what the user left out, if the server allows that, and tells the server.
bool config_complete(TritonModel *model, json_t *config, const QuenchPlan *plan, Error *err);
bool config_check(const json_t *config, const QuenchPlan *plan, Error *err);

int config_batch(const json_t *config);  // max_batch_size
int config_device(const json_t *config); // that of the first instance, as the runtime numbers it
