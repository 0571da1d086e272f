// Files: inputs that are mapped, and outputs that appear whole or not at all.
#pragma once
#include "base/arena.h"

#include <stdint.h>
#include <stdio.h>

typedef struct Mapping {
    const uint8_t *data; // never NULL once mapped, even for an empty file
    size_t bytes;
} Mapping;

// Maps a regular file, read-only. Errors name the path, and say so when it is a folder or a Git LFS pointer.
bool file_map(const char *path, Mapping *mapping, Error *err);
// The same, but a file of up to that size is read, so that what later happens to it does not matter.
bool file_copy_or_map(const char *path, size_t largest_copied, Mapping *mapping, Error *err);
void file_unmap(Mapping *mapping);            // harmless on a zeroed one
bool file_same(const char *a, const char *b); // both exist and are one file

// What all the names of one file share.
typedef struct FileIdentity {
    uint64_t device, inode;
} FileIdentity;

bool file_identify(const char *path, FileIdentity *identity); // false unless it is a regular file

// A file being written. It has no visible name until it is committed, so an earlier file survives a failure or a kill.
// A path that is a pipe or a device is written directly.
typedef struct Output {
    const char *path;
    FILE *stream;          // seekable. A failed write is remembered, and fails output_flush and output_commit.
    const char *temporary; // a path at which what has been flushed can be read; NULL for a pipe or device
    const char *target;    // `path` with its links resolved
    bool is_named;         // `temporary` is a name in the target's folder
} Output;

// Makes the missing folders. Fails at once when the path cannot be written, so call it before the work.
Output *output_open(Arena *arena, const char *path, Error *err);
bool output_write(Output *output, const void *data, size_t bytes, Error *err);
bool output_flush(Output *output, Error *err);
bool output_commit(Output *output, Error *err); // closes it and gives it its name; discards it on failure
void output_discard(Output *output);            // harmless on NULL, and after a commit

const char *folder_make_temporary(Arena *arena, const char *parent, Error *err); // a new one; makes `parent` too
void folder_remove(const char *path);                                            // with all that it holds

int file_open_scratch(const char *folder); // a descriptor of a new file that has no name, or -1 with errno set

bool file_write(const char *path, const void *data, size_t bytes, Error *err); // all of the above

const char *path_base(const char *path);                 // a/b.onnx -> b.onnx
const char *path_stem(Arena *arena, const char *path);   // a/b.onnx -> b
const char *path_folder(Arena *arena, const char *path); // a/b.onnx -> a, and b.onnx -> .
bool name_has_hash(const char *name); // as in NAME-HASH.plan and NAME.HASH.weights, which the tools write
bool path_ends_with(const char *path, const char *suffix); // in either case
