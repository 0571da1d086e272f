// Runs another program and waits for it.
#pragma once
#include "base/error.h"

enum { PROCESS_KILLED = 128 }; // plus the signal's number, as a shell reports it

typedef struct Process {
    const char *const *words;            // the program, which may be on PATH, and its arguments; ends with NULL
    const char *input, *output, *errors; // paths. With no `errors`, they go to `output`.
} Process;

bool process_run(const Process *process, int *status, Error *err);
