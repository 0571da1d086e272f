// What tool_main keeps about a job: private to the frame of the tools.
#pragma once
#include "base/map.h"
#include "cli/tool.h"

// The files and folders that have been read, or that a record descends from.
typedef struct InputFiles {
    Map by_identity;        // the files' paths, by FileIdentity
    Strings paths, folders; // with links resolved
} InputFiles;

// One run of a tool.
typedef struct Invocation {
    Arena *arena;
    const Tool *tool;
    CommandLine line;
    const char *output, *out_dir;
    const char *operators, *plugins, *state; // every tool takes these, and passes them on
    Strings files;
    InputFiles inputs; // `files`
    Map written;       // the paths of the outputs so far
    Progress *progress;
    int status;
    bool stopped; // standard output is lost
} Invocation;

typedef struct JobState {
    Invocation *invocation;
    InputFiles inputs;
    LIST(Output *) outputs;
    const char *main_path;
    uint64_t hash; // in the names of all its outputs; 0 until the first is opened
    json_t *added_records;
} JobState;

// inputs.c
void note_input(InputFiles *inputs, const char *path); // passes over NULL, and a file that is not there
void job_protect_inputs(Job *job);                     // those that its record and its options name
// Fails if writing there would replace one of them. `suffix` is that of the output's kind, or NULL.
bool job_may_write(const Job *job, const char *path, const char *suffix, Error *err);
json_t *job_note_ancestors(const Job *job, json_t *record); // returns the record
// Text that differs for any two things that a path could have held.
const char *job_input_stamp(const Job *job, const char *path);

// outputs.c
bool job_commit(Job *job, Error *err);
void job_discard(Job *job);
