// What the fuzz targets share. Each gives one reader arbitrary bytes, which it may refuse but must survive.
#pragma once
#include "base/file.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

// The bytes as a file in $TMPDIR, which the caller removes.
static inline const char *as_file(Arena *arena, const uint8_t *data, size_t bytes, const char *suffix) {
    const char *folder = getenv("TMPDIR");
    char *path = arena_printf(arena, "%s/fuzz-XXXXXX%s", folder ? folder : "/tmp", suffix);
    int descriptor = mkstemps(path, (int)strlen(suffix));
    if (descriptor < 0 || write(descriptor, data, bytes) != (ssize_t)bytes || close(descriptor)) abort();
    return path;
}

static inline char *as_text(Arena *arena, const uint8_t *data, size_t bytes) {
    return memcpy(arena_alloc(arena, bytes + 1), data, bytes);
}
