// Reads and writes .npz files through libarchive.
#include "data/npz.h"
#include "base/member.h"

#include <string.h>

enum { MOST_INDEXED_BYTES = 64 << 20 }; // of the small arrays that an index holds
enum { MAX_NAME_BYTES = 65000 };        // a zip counts them in 16 bits, and libarchive does not check

// Sets *name to the next array's, or to NULL at the end.
static bool next_array(Arena *arena, Unpacker *unpacker, const char **name, Error *err) {
    do {
        if (!unpacker_next(unpacker, name, err)) return false;
    } while (*name && !path_ends_with(*name, ".npy"));
    if (*name) *name = arena_printf(arena, "%.*s", (int)(strlen(*name) - strlen(".npy")), *name);
    return true;
}

static bool open_current(Arena *arena, Unpacker *unpacker, Array *array, Error *err) {
    bool opened = array_from_npy(arena, unpacker_stream(unpacker), array, err);
    array->unpacker = unpacker;
    return opened || unpacker_explain(unpacker, err);
}

static bool read_whole(Arena *arena, Unpacker *unpacker, Array *array, Error *err) {
    return open_current(arena, unpacker, array, err) && array_hold(arena, array, err);
}

// An array that cannot be read may be one that nobody wants, so its error waits until it is opened.
static Array read_if_small(Arena *arena, Unpacker *unpacker, int64_t *room) {
    Array array;
    Error ignored;
    int64_t bytes = unpacker_stated_bytes(unpacker);
    if (bytes < 0 || bytes > MIN(SMALL_ARRAY_BYTES, *room)) return (Array){0};
    *room -= bytes;
    if (!open_current(arena, unpacker, &array, &ignored) || (int64_t)tensor_bytes(&array.whole) > bytes ||
        !array_hold(arena, &array, &ignored))
        return (Array){0};
    array.unpacker = NULL;
    return array;
}

bool npz_index(Arena *arena, FILE *file, NpzIndex *index, Error *err) {
    Unpacker *unpacker = unpacker_open(file, true, err);
    const char *name;
    int64_t room = MOST_INDEXED_BYTES;
    bool read = unpacker;
    *index = (NpzIndex){0};
    while (read && (read = next_array(arena, unpacker, &name, err)) && name) {
        LIST_PUSH(arena, index->names, name);
        LIST_PUSH(arena, index->arrays, read_if_small(arena, unpacker, &room));
    }
    unpacker_close(unpacker);
    return read;
}

bool npz_open_array(Arena *arena, FILE *file, const NpzIndex *index, int place, Array *array, Error *err) {
    *array = index->arrays.items[place];
    if (array->whole.type) return true;
    array->unpacker = unpacker_open(file, true, err);
    const char *name;
    for (int i = 0; i <= place; i++) {
        if (!array->unpacker || !next_array(arena, array->unpacker, &name, err)) return false;
        if (!name) return error_set(err, "the file changed while it was read");
    }
    return open_current(arena, array->unpacker, array, err);
}

bool npz_read(Arena *arena, const char *path, NamedTensors *arrays, Error *err) {
    *arrays = (NamedTensors){0};
    FILE *file = fopen(path, "re");
    if (!file) return error_errno(err, "%s", path);
    Unpacker *unpacker = unpacker_open(file, true, err);
    const char *name;
    Array array;
    bool read = unpacker;
    while (read && (read = next_array(arena, unpacker, &name, err)) && name) {
        read = read_whole(arena, unpacker, &array, err) || error_context(err, "array \"%s\"", name);
        if (read) LIST_PUSH(arena, *arrays, (NamedTensor){name, array.whole});
    }
    unpacker_close(unpacker);
    fclose(file);
    return read || error_context(err, "%s", path);
}

struct NpzWriter {
    struct archive *archive;
    Output *output;
    locale_t locale;
};

// The output remembers a failure, and is asked for it afterwards.
static la_ssize_t write_output(struct archive *archive, void *output, const void *data, size_t bytes) {
    (void)archive;
    fwrite(data, 1, bytes, ((Output *)output)->stream);
    return bytes;
}

static bool check_written(NpzWriter *writer, bool written, Error *err) {
    return output_write(writer->output, NULL, 0, err) &&
           (written ||
            error_set(err, "cannot write %s: %s", writer->output->path, archive_error_string(writer->archive)));
}

NpzWriter *npz_begin(Arena *arena, Output *output, Error *err) {
    NpzWriter *writer = NEW(arena, NpzWriter);
    *writer = (NpzWriter){archive_write_new(), output, utf8_locale()};
    bool opened = archive_write_set_format_zip(writer->archive) == ARCHIVE_OK &&
                  archive_write_zip_set_compression_store(writer->archive) == ARCHIVE_OK &&
                  archive_write_set_bytes_per_block(writer->archive, 0) == ARCHIVE_OK &&
                  archive_write_open(writer->archive, output, NULL, write_output, NULL) == ARCHIVE_OK;
    if (check_written(writer, opened, err)) return writer;
    npz_end(writer, NULL);
    return NULL;
}

bool npz_begin_array(NpzWriter *writer, const char *name, const Tensor *shape, Error *err) {
    if (strlen(name) > MAX_NAME_BYTES)
        return error_set(err, "the name \"%.40s..\" is longer than the limit of %d bytes in an .npz", name,
                         MAX_NAME_BYTES);
    Arena arena = {0};
    Tensor stored = *shape;
    stored.type = npy_stored_type(shape->type);
    size_t header_bytes;
    const char *header = npy_header(&arena, &stored, &header_bytes);
    locale_t before = uselocale(writer->locale);
    bool written =
        member_begin(writer->archive, arena_printf(&arena, "%s.npy", name), header_bytes + tensor_bytes(&stored)) &&
        member_append(writer->archive, header, header_bytes);
    uselocale(before);
    arena_free(&arena);
    return check_written(writer, written, err);
}

bool npz_append(NpzWriter *writer, const Tensor *piece, Error *err) {
    Arena arena = {0};
    Tensor stored = *piece;
    stored.type = npy_stored_type(piece->type);
    if (stored.type != piece->type) {
        if (!(stored.data = arena_try_alloc(&arena, tensor_bytes(&stored), err))) return false;
        elements_convert(piece->type, piece->data, stored.type, stored.data, tensor_count(piece), err); // widens
    }
    bool written = member_append(writer->archive, stored.data, tensor_bytes(&stored));
    arena_free(&arena);
    return check_written(writer, written, err);
}

bool npz_add(NpzWriter *writer, const char *name, const Tensor *tensor, Error *err) {
    return npz_begin_array(writer, name, tensor, err) && npz_append(writer, tensor, err);
}

bool npz_end(NpzWriter *writer, Error *err) {
    if (!writer) return false;
    bool closed = err && check_written(writer, archive_write_close(writer->archive) == ARCHIVE_OK, err);
    archive_write_free(writer->archive);
    if (writer->locale) freelocale(writer->locale);
    return closed;
}
