// What tool_main keeps about a job: private to the frame of the tools.
#pragma once
#include "base/tool.h"

// One run of a tool.
typedef struct Invocation {
    Arena *arena;
    const Tool *tool;
    CommandLine line;
    const char *output, *out_dir;
    Strings files, written;
    Progress *progress;
    int status;
    bool stopped; // standard output is lost
} Invocation;

typedef struct JobState {
    Invocation *invocation;
    Strings inputs;
    LIST(Output *) outputs;
    const char *main_path;
    json_t *added_records;
} JobState;

bool job_commit(Job *job, Error *err);
void job_discard(Job *job);
