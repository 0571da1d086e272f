// The samples that a tool's options name, or else its record.
#pragma once
#include "cli/tool.h"
#include "data/samples.h"

#define BATCH_OPTION_HELP                                                                                              \
    "the most rows in one inference; this vouches that the first axis may be cut (default: arrays as they are)"

// Any of the options may be NULL or 0. The result's `path` is NULL when nothing names samples.
SampleOptions job_samples(Job *job, const char *data, const char *image, int64_t batch);
bool path_can_be_read_again(const char *path); // a file or a folder, and no pipe; takes NULL
// For the steps that write models: what the user vouches for holds of later steps too.
void job_keep_batch(Job *job, int64_t batch);
