// Brings the programs of older plans up to date as they are read.
#pragma once
#include <jansson.h>
#include <stdbool.h>

enum { OLDEST_PLAN_VERSION = 1 };

// Rewrites a stored program of that version in place. What is malformed is left so, for the reader to refuse.
// False if memory ran out.
bool program_migrate(json_t *program, int version);
