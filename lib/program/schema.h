// A program as JSON. schema.c describes it once, for codec.c to write, read or walk.
#pragma once
#include "program/codec.h"

#include <jansson.h>

// Where bytes that are too many for JSON are kept. Each fails with a NULL.
typedef struct Blobs {
    // Stores a weight, or else the data, and returns its name.
    const char *(*write)(void *context, const Buffer *weight, const void *data, size_t bytes, Error *err);
    const void *(*read)(void *context, const char *name, size_t *bytes);
    void *context;
} Blobs;

bool program_print(FILE *stream, const Program *program, const Blobs *blobs,
                   Error *err); // the caller checks the stream
// Fails, by its name, on a feature that the stored program requires and this reader lacks.
bool program_check_features(const json_t *json, Error *err);
Program *program_from_json(Arena *arena, json_t *json, const Blobs *blobs, Error *err);

typedef void SizeVisitor(void *context, Dim size);
void kernel_sizes(const Program *program, const Kernel *kernel, SizeVisitor *visit, void *context); // GPU code's too

// Between codec.c, schema.c and launch_schema.c.
void program_codec(Codec *codec, void *item);
void kernel_codec(Codec *codec, void *item);
void cuda_program_codec(Codec *codec, struct ProgramCode **code); // called before the kernels'
void cuda_kernel_codec(Codec *codec, struct KernelCode **code);
void codec_weight(Codec *codec, const char *key, Buffer *weight);
bool codec_has(Codec *codec, const char *key, bool is_present); // when reading, whether the key is there
// Defines the `name` of codec_choice for an enum that counts from 0.
#define NAMES(function, ...)                                                                                           \
    static const char *function(int value) { return (const char *const[]){__VA_ARGS__}[value]; }
int codec_choice(Codec *codec, const char *key, int value, const char *(*name)(int value), int count);
