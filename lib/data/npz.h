// NumPy's .npz files: named arrays in a zip archive.
#pragma once
#include "base/dtype.h"
#include "base/file.h"
#include "base/options.h"

typedef struct NamedTensor {
    const char *name;
    Tensor tensor;
} NamedTensor;

typedef LIST(NamedTensor) NamedTensors;

// Reads every array into the arena, in the file's order, row-major and in this machine's byte order.
bool npz_read(Arena *arena, const char *path, NamedTensors *arrays, Error *err);

typedef struct NpzWriter NpzWriter;

// The same arrays give the same bytes. Types that NumPy lacks are widened: floats to float32, integers to 8 bits.
NpzWriter *npz_begin(Arena *arena, Output *output, Error *err);
bool npz_add(NpzWriter *writer, const char *name, const Tensor *tensor, Error *err);
// Frees the writer, so call it after a failure too, with a NULL `err`. The caller commits the output.
bool npz_end(NpzWriter *writer, Error *err);

// For readers that stream. `file` is seekable, and any number of its arrays may be open at once.
struct Array;
bool npz_list(Arena *arena, FILE *file, Strings *names, Error *err);
// Opens the array at `place` in that list. The caller closes its unpacker, after a failure too.
bool npz_open_array(Arena *arena, FILE *file, int place, struct Array *array, Error *err);
