// Plan files: a tar archive of one model's programs for one or more targets, their GPU code and their weights.
#pragma once
#include "base/file.h"
#include "program/program.h"

enum { PLAN_VERSION = 2, MAX_TARGETS = 16 };

typedef struct Plan {
    Arena arena;
    LIST(Program *) programs; // with their weights mapped; each has a DimPool of its own
    Mapping mapping;
    bool is_copy; // the mapping is memory of the process's own, and not the file
} Plan;

Plan *plan_load(const char *path, Error *err);               // checks every checksum
Plan *plan_load_copy(const char *path, Error *err);          // the same, but maps only one that is huge
Plan *plan_read(const void *data, size_t bytes, Error *err); // the same, from memory that outlives it
void plan_free(Plan *plan);                                  // after its engines; takes NULL

// Writes a plan to an open file. The same programs always give the same bytes.
bool plan_write(FILE *file, Program *const *programs, int count, const WeightSource *source, Error *err);
