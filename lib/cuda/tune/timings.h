// The timing cache: a JSON file of microseconds by key.
#pragma once
#include "base/arena.h"

#include <jansson.h>

// A file that is missing, damaged or of another version gives an empty object. `path` may be NULL.
json_t *timings_read(const char *path);
// Adds the times to what the file holds now, so that builds that run at once lose little of each other's.
bool timings_write(const char *path, json_t *times, Error *err);
// A file named by the user is never replaced unless it is a timing cache, or was one.
bool timings_check(const char *path, Error *err);
