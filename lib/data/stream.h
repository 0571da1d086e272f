// Byte streams for the readers of samples: members of archives, and scratch copies of what cannot be read twice.
#pragma once
#include "base/arena.h"

#include <locale.h>
#include <stdint.h>
#include <stdio.h>

#define MAX_HELD_BYTES ((int64_t)4 << 30) // of one array or image in memory, or one member in a scratch file

// A tar or zip archive, compressed or not, or a single compressed file, read from first member to last.
typedef struct Unpacker Unpacker;

// With `seekable`, the stream is read from its start and may be shared with other unpackers. It is left open.
Unpacker *unpacker_open(FILE *source, bool seekable, Error *err);
// Sets *name to the next regular file's or link's, or to NULL at the end. A single compressed file has an empty name.
bool unpacker_next(Unpacker *unpacker, const char **name, Error *err);
FILE *unpacker_stream(Unpacker *unpacker);               // of that file; valid until the next
int64_t unpacker_stated_bytes(const Unpacker *unpacker); // of that file, or -1
bool unpacker_is_link(const Unpacker *unpacker);
// Replaces the message with what was wrong with the archive, if a read of its stream has failed. Returns false.
bool unpacker_explain(const Unpacker *unpacker, Error *err);
void unpacker_close(Unpacker *unpacker); // takes NULL

bool stream_read(FILE *stream, void *data, size_t bytes, Error *err);
static inline bool stream_has_more(FILE *stream) { return ungetc(getc(stream), stream) != EOF; }
bool stream_fits(int64_t bytes, Error *err); // within MAX_HELD_BYTES
// The rest of a stream, in memory that the caller frees.
void *stream_read_all(FILE *stream, size_t *bytes, Error *err);
bool scratch_failed(Error *err); // the error for errno, after a call on a scratch file
const char *scratch_folder(void);
FILE *scratch_open(Error *err);               // a nameless file in $TMPDIR
FILE *scratch_copy(FILE *stream, Error *err); // of the rest of the stream, ready to be read

// libarchive converts names to and from the thread's locale, so calls that handle names run under this one. The
// caller frees it. It is NULL on a system that lacks it, and uselocale then changes nothing.
locale_t utf8_locale(void);
