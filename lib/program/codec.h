// Stores structs as JSON and reads them back. One function describes a struct for both directions:
//
//     static void launch_codec(Codec *codec, void *item) {
//         Launch *launch = item;
//         CODEC_INT(codec, "threads", launch->threads, 1, 1024);
//         codec_dim(codec, "blocks", &launch->blocks);
//         CODEC_LIST(codec, "arguments", launch->arguments, argument_codec);
//     }
//
// Zero and NULL fields are left out of the JSON, and an enum is stored by name. Reading trusts nothing: a field that is
// unknown, of the wrong kind or out of range jumps straight back to the reader's caller, with an error that names it.
#pragma once
#include "program/features.h"
#include "program/program.h"

typedef struct Codec Codec;
typedef void ItemCodec(Codec *codec, void *item);

bool codec_reading(const Codec *codec);
const Program *codec_program(const Codec *codec); // when reading: its sizes and buffers, and what came before
void codec_require(Codec *codec, bool condition, const char *format, ...) PRINTF_LIKE(3);
void codec_uses(Codec *codec, Feature feature); // lists it in the program's `requires`

// Inside the function of an array's item, a NULL key stands for the item itself.
int64_t codec_int(Codec *codec, const char *key, int64_t value, int64_t low, int64_t high);
void codec_string(Codec *codec, const char *key, const char **string); // never NULL once read
void codec_optional_string(Codec *codec, const char *key, const char **string);
void codec_float(Codec *codec, const char *key, float *real); // to the bit
void codec_type(Codec *codec, const char *key, DType *type);
void codec_dim(Codec *codec, const char *key, Dim *dim); // never NULL once read
void codec_optional_dim(Codec *codec, const char *key, Dim *dim);
void codec_dims(Codec *codec, const char *key, Dim *dims, int count);
void codec_ints(Codec *codec, const char *key, int *values, int count, int low, int high);
void codec_shape(Codec *codec, const char *key, Shape *shape);
void codec_buffer(Codec *codec, const char *key, int *buffer); // the number of one of the program's buffers
// Bytes kept as a member of the archive, under its checksum. Once read they are mapped, and aligned to 512.
void codec_blob(Codec *codec, const char *key, const void **data, size_t *bytes);
void codec_struct(Codec *codec, const char *key, void *item, ItemCodec *describe);
// Returns the items, which reading allocates.
void *codec_array(Codec *codec, const char *key, void *items, int *count, size_t item_bytes, ItemCodec *describe);
void *codec_pointer(Codec *codec, const char *key, void *item, size_t item_bytes, ItemCodec *describe); // never NULL

// For a field of any integer, enum or bool type.
#define CODEC_INT(codec, key, field, low, high) ((field) = (__typeof__(field))codec_int(codec, key, field, low, high))
#define CODEC_LIST(codec, key, list, describe)                                                                         \
    ((list).items = codec_array(codec, key, (list).items, &(list).count, sizeof *(list).items, describe))
#define CODEC_POINTER(codec, key, pointer, describe)                                                                   \
    ((pointer) = codec_pointer(codec, key, pointer, sizeof *(pointer), describe))
