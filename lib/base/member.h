// Writes the members of tar and zip archives, with no owner or time, so that the same contents give the same bytes.
#pragma once
#include <archive.h>
#include <stdbool.h>

// After a failure, libarchive has its cause.
bool member_begin(struct archive *archive, const char *name, size_t bytes);
bool member_append(struct archive *archive, const void *data, size_t bytes);
bool member_write(struct archive *archive, const char *name, const void *data, size_t bytes); // both
