// Presents the members of archives as stdio streams, through libarchive. Nothing is written under a member's name.
#include "data/stream.h"
#include "base/file.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 64 << 10 };
// Deflate reaches about 1,000 to 1 on zeros, and samples that are real come nowhere near it.
enum { MAX_EXPANSION = 2000, ALWAYS_UNPACKED_BYTES = 256 << 20 };

struct Unpacker {
    struct archive *archive;
    FILE *source, *member;
    bool seekable, failed, is_link;
    locale_t locale;
    int64_t position, bytes_read, bytes_unpacked, stated_bytes, chunk_bytes;
    char chunk[CHUNK_BYTES];
};

locale_t utf8_locale(void) { return newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL); }

static bool check_expansion(Unpacker *unpacker, int64_t unpacked) {
    if (unpacked <= ALWAYS_UNPACKED_BYTES + unpacker->bytes_read * MAX_EXPANSION) return true;
    archive_set_error(unpacker->archive, EFBIG, "it unpacks to more than the limit of %d times its size",
                      MAX_EXPANSION);
    return false;
}

static la_ssize_t read_source(struct archive *archive, void *context, const void **data) {
    Unpacker *unpacker = context;
    if (unpacker->seekable && fseeko(unpacker->source, unpacker->position, SEEK_SET)) return 0;
    size_t bytes = fread(unpacker->chunk, 1, sizeof unpacker->chunk, unpacker->source);
    unpacker->position += bytes;
    unpacker->bytes_read += bytes;
    unpacker->chunk_bytes = bytes;
    *data = unpacker->chunk;
    if (!ferror(unpacker->source)) return bytes;
    archive_set_error(archive, errno, "%s", strerror(errno));
    return -1;
}

static la_int64_t seek_source(struct archive *archive, void *context, la_int64_t offset, int whence) {
    Unpacker *unpacker = context;
    (void)archive;
    if (whence == SEEK_CUR) {
        offset += unpacker->position;
        whence = SEEK_SET;
    }
    if (fseeko(unpacker->source, offset, whence)) return ARCHIVE_FATAL;
    return unpacker->position = ftello(unpacker->source);
}

static bool archive_failure(const Unpacker *unpacker, Error *err) {
    const char *cause = archive_error_string(unpacker->archive);
    return error_set(err, "the archive cannot be read: %s", cause ? cause : "it is cut short or damaged");
}

Unpacker *unpacker_open(FILE *source, bool seekable, Error *err) {
    Unpacker *unpacker = calloc(1, sizeof *unpacker);
    struct archive *archive = archive_read_new();
    if (!unpacker || !archive) abort();
    unpacker->archive = archive;
    unpacker->source = source;
    unpacker->seekable = seekable;
    unpacker->locale = utf8_locale();
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_tar(archive);
    archive_read_support_format_zip(archive);
    archive_read_support_format_raw(archive);
    archive_read_support_format_empty(archive);
    archive_read_set_format_option(archive, "tar", "read_concatenated_archives", "1");
    if (seekable) archive_read_set_seek_callback(archive, seek_source);
    if (archive_read_open(archive, unpacker, NULL, read_source, NULL) == ARCHIVE_OK) return unpacker;
    archive_failure(unpacker, err);
    unpacker_close(unpacker);
    return NULL;
}

static void close_member(Unpacker *unpacker) {
    if (unpacker->member) fclose(unpacker->member);
    unpacker->member = NULL;
}

// Passing over a member of a compressed archive unpacks it too, so that is done here, where it is counted.
static int read_header(Unpacker *unpacker, struct archive_entry **entry) {
    struct archive *archive = unpacker->archive;
    int status = archive_filter_count(archive) > 1 && archive_file_count(archive) ? ARCHIVE_OK : ARCHIVE_EOF;
    while (status == ARCHIVE_OK) {
        const void *block;
        size_t bytes;
        la_int64_t offset;
        status = archive_read_data_block(archive, &block, &bytes, &offset);
        if (!check_expansion(unpacker, archive_filter_bytes(archive, 0))) return ARCHIVE_FATAL;
    }
    return status == ARCHIVE_FATAL ? status : archive_read_next_header(archive, entry);
}

// On a pipe, libarchive stops at a zip's directory. Whether the start of a member lies beyond that.
static bool zip_goes_on(Unpacker *unpacker) {
    enum { MEMBER_START = 'P' << 24 | 'K' << 16 | 3 << 8 | 4 };
    int64_t unread = unpacker->position - archive_filter_bytes(unpacker->archive, 0);
    uint32_t last_four = 0;
    for (int64_t at = MAX(unpacker->chunk_bytes - unread, 0); last_four != MEMBER_START; at++) {
        int byte = at < unpacker->chunk_bytes ? (uint8_t)unpacker->chunk[at] : getc(unpacker->source);
        if (byte == EOF) return false;
        last_four = last_four << 8 | byte;
    }
    return true;
}

// libarchive takes any end of the bytes between two members for the end of the archive.
static bool check_end(Unpacker *unpacker, Error *err) {
    struct archive *archive = unpacker->archive;
    int format = archive_format(archive) & ARCHIVE_FORMAT_BASE_MASK;
    if (format == ARCHIVE_FORMAT_TAR && archive_filter_bytes(archive, 0) == archive_read_header_position(archive))
        return error_set(err, "the archive is cut short: it lacks the blocks of zeros that end a tar");
    if (format != ARCHIVE_FORMAT_ZIP || unpacker->seekable || archive_filter_count(archive) > 1 ||
        !zip_goes_on(unpacker))
        return true;
    error_set(err, "it holds one .npz or zip file after another");
    return error_hint(err, "tar -c in place of cat");
}

static bool next_header(Unpacker *unpacker, const char **name, Error *err) {
    struct archive_entry *entry;
    int status;
    while ((status = read_header(unpacker, &entry)) != ARCHIVE_EOF) {
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN) return archive_failure(unpacker, err);
        bool is_raw = archive_format(unpacker->archive) == ARCHIVE_FORMAT_RAW;
        if (is_raw && archive_filter_count(unpacker->archive) < 2) {
            error_set(err, "it is not in a format that holds samples");
            return error_hint(err, ".npy, .npz, JSON Lines, JPEG or PNG, or a folder, tar or zip of them");
        }
        unpacker->is_link = archive_entry_filetype(entry) == AE_IFLNK || archive_entry_hardlink(entry);
        if (archive_entry_filetype(entry) != AE_IFREG && !unpacker->is_link) continue;
        unpacker->stated_bytes = archive_entry_size_is_set(entry) ? archive_entry_size(entry) : -1;
        *name = is_raw ? "" : archive_entry_pathname(entry);
        return *name || error_set(err, "the archive has a member whose name is not UTF-8");
    }
    return check_end(unpacker, err);
}

bool unpacker_next(Unpacker *unpacker, const char **name, Error *err) {
    close_member(unpacker);
    *name = NULL;
    locale_t before = uselocale(unpacker->locale);
    bool read = next_header(unpacker, name, err);
    uselocale(before);
    return read;
}

static ssize_t read_member(void *context, char *data, size_t bytes) {
    Unpacker *unpacker = context;
    la_ssize_t got = unpacker->failed ? -1 : archive_read_data(unpacker->archive, data, bytes);
    if (got >= 0 && check_expansion(unpacker, unpacker->bytes_unpacked += got)) return got;
    unpacker->failed = true;
    errno = EIO;
    return -1;
}

FILE *unpacker_stream(Unpacker *unpacker) {
    if (unpacker->member) return unpacker->member;
    unpacker->member = fopencookie(unpacker, "r", (cookie_io_functions_t){.read = read_member});
    if (!unpacker->member) abort();
    return unpacker->member;
}

int64_t unpacker_stated_bytes(const Unpacker *unpacker) { return unpacker->stated_bytes; }
bool unpacker_is_link(const Unpacker *unpacker) { return unpacker->is_link; }

bool unpacker_explain(const Unpacker *unpacker, Error *err) {
    return unpacker && unpacker->failed && archive_failure(unpacker, err);
}

void unpacker_close(Unpacker *unpacker) {
    if (!unpacker) return;
    close_member(unpacker);
    archive_read_free(unpacker->archive);
    if (unpacker->locale) freelocale(unpacker->locale);
    free(unpacker);
}

bool stream_read(FILE *stream, void *data, size_t bytes, Error *err) {
    if (!bytes || fread(data, 1, bytes, stream) == bytes) return true;
    return ferror(stream) ? error_errno(err, "cannot read it") : error_set(err, "the file is cut short");
}

const char *scratch_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : P_tmpdir;
}

bool scratch_failed(Error *err) {
    error_errno(err, "cannot write a scratch file in %s", scratch_folder());
    return error_hint(err, "TMPDIR set to a folder with room");
}

bool stream_fits(int64_t bytes, Error *err) {
    if (bytes <= MAX_HELD_BYTES) return true;
    error_set(err, "it is larger than the limit of %d GiB", (int)(MAX_HELD_BYTES >> 30));
    return error_hint(err, "smaller files, or an .npz that is a file of its own");
}

static bool copy_stream(FILE *from, FILE *to, Error *err) {
    char chunk[CHUNK_BYTES];
    int64_t total = 0;
    for (size_t bytes; (bytes = fread(chunk, 1, sizeof chunk, from));) {
        if (!stream_fits(total += bytes, err)) return false;
        if (fwrite(chunk, 1, bytes, to) < bytes) break;
    }
    if (ferror(from)) return error_errno(err, "cannot read it");
    return (!ferror(to) && !fflush(to)) || scratch_failed(err);
}

void *stream_read_all(FILE *stream, size_t *bytes, Error *err) {
    char *data = NULL;
    *bytes = 0;
    for (size_t capacity = CHUNK_BYTES; stream_fits(*bytes, err); capacity = MIN(2 * capacity, MAX_HELD_BYTES + 1)) {
        char *grown = realloc(data, capacity);
        if (!grown) {
            error_out_of_memory(err, capacity);
            break;
        }
        data = grown;
        *bytes += fread(data + *bytes, 1, capacity - *bytes, stream);
        if (*bytes == capacity) continue;
        if (!ferror(stream)) return data;
        error_errno(err, "cannot read it");
        break;
    }
    free(data);
    return NULL;
}

FILE *scratch_open(Error *err) {
    int descriptor = file_open_scratch(scratch_folder());
    FILE *scratch = descriptor < 0 ? NULL : fdopen(descriptor, "w+");
    if (!scratch) scratch_failed(err);
    return scratch;
}

FILE *scratch_copy(FILE *stream, Error *err) {
    FILE *scratch = scratch_open(err);
    if (!scratch) return NULL;
    if (copy_stream(stream, scratch, err)) {
        rewind(scratch);
        return scratch;
    }
    fclose(scratch);
    return NULL;
}
