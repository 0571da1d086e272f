// Samples: a stream of inferences, read from arrays, images, folders and archives, and fitted to a model's inputs.
#pragma once
#include "base/shapes.h"

// Parses one ONNX TensorProto, for test_data_set_* folders. The tensor and its name, which may be empty, go in the
// arena.
typedef bool TensorParser(Arena *arena, const void *data, size_t bytes, Tensor *tensor, const char **name, Error *err);

typedef struct SampleOptions {
    const char *path;  // a file, a folder, or an archive; a pipe or "-" is read as a stream
    const char *name;  // NULL, or the name that an unfinished output at `path` will have
    const char *image; // how images are preprocessed, such as "imagenet"; NULL refuses images
    // With 0, arrays that fit the inputs make one inference and images come one at a time. Others are cut, gathered or
    // padded only where the inputs are `by_rows`, or take just one row. Any other number vouches that rows may be
    // regrouped: an inference then has at most this many where the first axis is free, and images of one size are
    // grouped up to it.
    int64_t batch;
    int shard, shard_count;     // keeps every shard_count-th sample, from number `shard`; a count of 0 keeps all
    bool refuse_nan;            // NaN or infinity is an error that names the sample
    TensorParser *parse_tensor; // NULL refuses .pb files
    Strings frozen;             // inputs whose defaults have become constants, so that a value for one is an error
    struct SampleCompleter *completer; // makes the inferences from samples of other inputs; or NULL
    // Hears, at the end, of the files that were passed over. May be NULL.
    void (*tell)(void *listener, const char *note);
    void *listener;
} SampleOptions;

// One inference. It is valid until the next is read.
typedef struct Sample {
    const char *label; // for messages, such as "data.tar: a.npz, rows 32 to 63"
    Tensor *tensors;   // one an input, in order and in the input's type; aligned to 16 bytes
    int64_t rows;      // the first axis's size, less `padding`; 1 when the inputs share no first axis
    int64_t padding;   // repeats of the last row that fill a batch which the model needs larger
} Sample;

typedef struct Samples Samples;

typedef struct SampleCompleter {
    InputSpecs given; // what the files hold
    void (*restart)(struct SampleCompleter *completer);
    bool (*next)(struct SampleCompleter *completer, Samples *given, const Sample **sample, Error *err);
} SampleCompleter;

// `options` is copied; `inputs` must outlive the stream.
Samples *samples_open(const SampleOptions *options, const InputSpecs *inputs, Error *err);
// Sets *sample to NULL at the end. A source with no samples at all is an error.
bool samples_next(Samples *samples, const Sample **sample, Error *err);
void samples_close(Samples *samples); // harmless on NULL

// Valid random inputs: normal floats, ids within their table, masks of ones, and lengths that fill their axis.
// Sizes come from `shapes` (which may be NULL) and else are the typical ones. Returns one tensor an input.
Tensor *samples_random(Arena *arena, const InputSpecs *inputs, const Shapes *shapes, uint64_t seed, Error *err);
// Overwrites those that a list of NAME:FILE names with the files' raw elements.
bool samples_load_raw(Arena *arena, const InputSpecs *inputs, const char *list, Tensor *tensors, Error *err);
