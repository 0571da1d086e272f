// What tool_main keeps about a job: private to the frame of the tools.
#pragma once
#include "base/map.h"
#include "cli/tool.h"

// One run of a tool.
typedef struct Invocation {
    Arena *arena;
    const Tool *tool;
    CommandLine line;
    const char *output, *out_dir;
    Strings files;
    Map inputs;  // the paths of `files`, by FileIdentity
    Map written; // the paths of the outputs so far
    Progress *progress;
    int status;
    bool stopped; // standard output is lost
} Invocation;

typedef struct JobState {
    Invocation *invocation;
    Map inputs; // this job's, likewise
    LIST(Output *) outputs;
    const char *main_path;
    json_t *added_records;
} JobState;

void note_input(Map *inputs, const char *path); // passes over NULL, and a file that is not there
bool job_commit(Job *job, Error *err);
void job_discard(Job *job);
