// Writes an archive's members through libarchive.
#include "base/member.h"
#include "base/arena.h"

#include <archive_entry.h>

enum { PIECE_BYTES = 1 << 20 }; // a zip's checksum and its copy then find a piece in the cache

bool member_begin(struct archive *archive, const char *name, size_t bytes) {
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (int64_t)bytes);
    bool written = archive_write_header(archive, entry) >= ARCHIVE_WARN;
    archive_entry_free(entry);
    return written;
}

bool member_append(struct archive *archive, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        la_ssize_t written = archive_write_data(archive, (const char *)data + done, MIN(bytes - done, PIECE_BYTES));
        if (written <= 0) return false;
        done += written;
    }
    return true;
}

bool member_write(struct archive *archive, const char *name, const void *data, size_t bytes) {
    return member_begin(archive, name, bytes) && member_append(archive, data, bytes);
}
