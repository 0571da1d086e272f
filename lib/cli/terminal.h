// What the tools write to standard error: summaries, errors and progress bars.
#pragma once
#include "base/error.h"
#include "base/progress.h"

void terminal_say(const char *tool, const char *subject, const char *message); // the subject may be NULL
void terminal_error(const char *tool, const Error *err);
bool terminal_is_interactive(void);
void terminal_show_progress(const Progress *progress);
