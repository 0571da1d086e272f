// Arrays that are read a few rows at a time, whatever they come from, and converted to the type that is wanted.
#pragma once
#include "data/convert.h"
#include "data/stream.h"

#include <jansson.h>

// A file of one array that is no larger than this is read at once, which costs less than keeping it open.
enum { SMALL_ARRAY_BYTES = 256 << 10 };

typedef struct Array {
    Tensor whole; // `data` is NULL when the elements are still in `stream`
    FILE *stream;
    Unpacker *unpacker; // where the stream comes from, or NULL
    bool swapped;       // the stream is big-endian
    bool untyped;       // raw items, as NumPy saves bfloat16 and float8; `type` is an integer of their size
    int64_t taken;      // the elements read so far
} Array;

bool npy_read_header(Arena *arena, FILE *stream, Array *array, bool *fortran_order, Error *err);
// Reads a .npy file's header. A Fortran-order array is read whole, into the arena.
bool array_from_npy(Arena *arena, FILE *stream, Array *array, Error *err);
// Nested lists of numbers or booleans.
bool array_from_json(Arena *arena, const json_t *value, Array *array, Error *err);

// Reads the next `count` elements as `type`. Losing more than rounding is an error that shows the value.
bool array_take(Array *array, int64_t count, DType type, void *out, Error *err);
bool array_skip(Array *array, int64_t count, Error *err);
// Reads all of an array that nothing has been taken from into the arena, after which it needs no stream.
bool array_hold(Arena *arena, Array *array, Error *err);

// The bytes of `count` elements, or an error when they pass the limit on what is held at once.
bool held_bytes(int64_t count, DType type, size_t *bytes, Error *err);

DType npy_stored_type(DType type);                                         // the nearest that NumPy has
const char *npy_header(Arena *arena, const Tensor *tensor, size_t *bytes); // for a tensor of a stored type
