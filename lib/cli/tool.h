// The frame of every tool: options, the loop over files or manifests, outputs, messages and the exit status.
// This is the one part of the library that prints.
#pragma once
#include "base/file.h"
#include "base/progress.h"
#include "cli/manifest.h"
#include "cli/options.h"

// One model's turn in a tool.
typedef struct Job {
    Arena *arena;       // freed when the step has returned and its outputs are committed
    json_t *record;     // the step adds its keys; it is written out afterwards, or passed on as it came with `error`
    const char *name;   // the model's
    const char *input;  // the path under the tool's `input_key`
    Progress *progress; // NULL unless standard error is a terminal
    struct JobState *state;
} Job;

typedef struct Example {
    const char *purpose, *command;
} Example;

typedef struct Tool {
    const char *name;
    const char *summary;          // one line in lower case
    const char *description;      // paragraphs for --help and the man page
    const Option *options;        // ends with {0}; --help and --version are added, and -o and --out-dir if it `writes`
    const Option *const *foreign; // tables of other tools' options, for the names that are left; may be NULL
    const Example *examples;      // ends with {0}
    const char *input_key;        // "model" or "plan": what a file argument is, and what a record must have
    const char *input_aliases;    // options that name an input file, such as "onnx"
    const char *output_aliases;   // other names for -o, such as "saveEngine"
    bool writes;                  // it calls job_output
    bool prints;                  // standard output carries its own text in place of manifests
    bool (*check)(Error *err);    // optional: runs once, after the options are parsed. Its failure is wrong usage.
    // For each record that has no error. tool_main puts the input's path before a message that does not start with it.
    bool (*step)(Job *job, Error *err);
    // In place of `step`: runs once with an array of all records, failed ones too. File arguments are manifests.
    bool (*gather)(Job *job, json_t *records, Error *err);
} Tool;

// Returns the exit status: 0 done, 1 a model failed, 2 wrong usage.
int tool_main(const Tool *tool, int argc, char **argv);

// Opens an output; call it before the work. The first is the main one, at -o or else OUT-DIR/NAME-HASH`suffix`, where
// the hash covers the input, the settings and the options. Later ones lie beside it, with their own `suffix` in place
// of its extension. If the step succeeds all are committed, the main one last; otherwise none is. No input is replaced.
Output *job_output(Job *job, const char *suffix, Error *err);
const char *job_output_option(const Job *job); // what -o gave, or NULL
// Opens an output at a path that an option gave, on the same terms. output_discard drops one that is not needed.
Output *job_output_at(Job *job, const char *path, Error *err);
// Marks one more file as an input, such as a model's external weights.
void job_protect(Job *job, const char *path);

// The option's value when it was given, which is also stored in the record; else the record's; else NULL.
const char *job_setting(Job *job, const char *key, const char *option);
// For a step that makes several models: returns a new copy of the record. Copies are written in place of the record.
json_t *job_add_record(Job *job);
// A line of the summary on standard error, led by the tool's name and the model's.
void job_say(Job *job, const char *format, ...) PRINTF_LIKE(2);
