// Kept samples: the few with the lowest hashes of their content, so that neither order nor sharding changes which.
#pragma once
#include "base/file.h"
#include "base/shapes.h"

typedef struct KeptSample {
    uint64_t hash;
    bool counted;    // it is in the statistics. The others are held out, to measure the error on.
    Tensor *tensors; // one an input
} KeptSample;

typedef LIST(KeptSample) KeptSamples; // by rising hash

uint64_t sample_hash(const Tensor *tensors, int count);
uint64_t kept_hash(const KeptSamples *samples); // names the set
// Takes a sample that repeats once, and as counted if any of its repeats is.
KeptSamples kept_select(Arena *arena, const KeptSamples *samples, bool counted);

// Reads the samples that statistics name by `hash`, and the size of the largest that their source held.
bool kept_read(Arena *arena, const char *path, uint64_t hash, const InputSpecs *inputs, KeptSamples *samples,
               int64_t *largest_bytes, Error *err);

// The samples being kept while a stream is read. Their data waits in a temporary file.
typedef struct Reservoir Reservoir;
// Adds a sample to the statistics.
typedef bool SampleCounter(void *context, const Tensor *tensors, const char *label, Error *err);

Reservoir *reservoir_open(Arena *arena, int input_count, SampleCounter *count, void *context, Error *err);
// Counts the sample, unless it is counted already or may yet be held out.
bool reservoir_offer(Reservoir *reservoir, const KeptSample *sample, const char *label, Error *err);
void reservoir_expect(Reservoir *reservoir, int64_t sample_bytes); // as if a sample of this size had been offered
// Where many of the `*total` samples nearly repeat others, leaves one of each kind, none of them counted, and lowers
// the total to match. The caller then starts its statistics afresh.
bool reservoir_thin(Reservoir *reservoir, int64_t *total, Error *err);
// Counts all but the held-out share of `total` samples. A shard skips this, and leaves the choice to the merge.
bool reservoir_settle(Reservoir *reservoir, int64_t total, Error *err);
KeptSamples reservoir_samples(const Reservoir *reservoir);                                 // without their data
bool reservoir_load(Reservoir *reservoir, Arena *arena, KeptSamples *samples, Error *err); // some counted ones
bool reservoir_write(Reservoir *reservoir, Output *output, Error *err);
void reservoir_close(Reservoir *reservoir); // takes NULL
