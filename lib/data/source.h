// Turns the files of a walk into sets of arrays, one for each of a model's inputs.
#pragma once
#include "data/array.h"
#include "data/samples.h"

// What one file, line, or folder of files holds: the arrays of one or more inferences.
typedef struct ArraySet {
    Arena arena;
    const char *label;
    const char *folder; // of its files, when there is one for each input
    Array *arrays;      // in the order of the inputs
    LIST(FILE *) files;
    bool is_image;
} ArraySet;

typedef struct SampleSource SampleSource;

// The arguments must outlive it.
SampleSource *source_open(const SampleOptions *options, const InputSpecs *inputs, Error *err);
// Sets *set to NULL at the end. A set is valid until the next. Images of other shards are passed over, undecoded.
bool source_next(SampleSource *source, ArraySet **set, Error *err);
// Counts one sample, and says whether it belongs to this shard. Images have been counted.
bool source_keeps_next(SampleSource *source);
// Leads an error in reading the current set's arrays with a label. Returns false.
bool source_explain(const SampleSource *source, const char *label, Error *err);
void source_close(SampleSource *source); // takes NULL
