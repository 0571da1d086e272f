// NumPy's .npz files: named arrays in a zip archive.
#pragma once
#include "base/arena.h"
#include "base/file.h"
#include "data/array.h"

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
// The same in pieces: the array's type and shape, whose `data` is not read, and then its elements in order.
bool npz_begin_array(NpzWriter *writer, const char *name, const Tensor *shape, Error *err);
bool npz_append(NpzWriter *writer, const Tensor *piece, Error *err);
// Frees the writer, so call it after a failure too, with a NULL `err`. The caller commits the output.
bool npz_end(NpzWriter *writer, Error *err);

// What a first pass over a file finds. The small arrays are read on the way, and the others are left without a type.
typedef struct NpzIndex {
    Strings names;
    LIST(Array) arrays;
} NpzIndex;

// For readers that stream. `file` is seekable, and any number of its arrays may be open at once.
bool npz_index(Arena *arena, FILE *file, NpzIndex *index, Error *err);
// Opens the array at `place` in the index. The caller closes its unpacker, after a failure too.
bool npz_open_array(Arena *arena, FILE *file, const NpzIndex *index, int place, Array *array, Error *err);
