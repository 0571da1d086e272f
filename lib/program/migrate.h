// Brings the programs of older plans up to date as they are read.
#pragma once
#include <jansson.h>

enum { OLDEST_PLAN_VERSION = 1 };

// Rewrites a stored program of that version in place. What is malformed is left so, for the reader to refuse.
void program_migrate(json_t *program, int version);
