// Walks a file, folder or archive, and those within it, and yields the files that are not hidden.
#pragma once
#include "data/stream.h"

enum { MAX_WALK_DEPTH = 32, MAX_ARCHIVE_DEPTH = 4 };

typedef enum FileKind {
    FILE_OTHER,
    FILE_NPY,
    FILE_NPZ,
    FILE_JSON_LINES,
    FILE_IMAGE,
    FILE_TENSOR,
    FILE_ARCHIVE
} FileKind;

FileKind kind_by_name(const char *name);

// Valid until the next is asked for.
typedef struct Entry {
    FileKind kind;
    const char *label; // such as "data.tar: a/b.npy"
    const char *name;  // its path on the disk or in its archive
    FILE *stream;      // may be NULL for FILE_OTHER
    int64_t bytes;     // as its folder or archive states them, or -1
    bool on_disk;      // a regular file, which can be opened again by its name
    bool is_named;     // by the user, and not found in a folder or an archive
} Entry;

typedef struct FileWalk FileWalk;

FileWalk *walk_open(const char *path, const char *name, Error *err); // as in SampleOptions
// Sets *entry to NULL at the end. A folder's files come in the order of their names, with numbers by their value.
bool walk_next(FileWalk *walk, const Entry **entry, Error *err);
// Replaces an error's message if it came of a damaged archive that the current entry is in.
void walk_blame_archive(const FileWalk *walk, Error *err);
// The same, and leads the message with the entry's label. Returns false.
bool walk_explain(const FileWalk *walk, Error *err);
void walk_close(FileWalk *walk); // takes NULL
