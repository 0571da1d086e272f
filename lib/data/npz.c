// Reads and writes .npz files through libarchive.
#include "data/npz.h"
#include "data/array.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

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

bool npz_list(Arena *arena, FILE *file, Strings *names, Error *err) {
    Unpacker *unpacker = unpacker_open(file, true, err);
    const char *name;
    bool read = unpacker;
    while (read && (read = next_array(arena, unpacker, &name, err)) && name) LIST_PUSH(arena, *names, name);
    unpacker_close(unpacker);
    return read;
}

bool npz_open_array(Arena *arena, FILE *file, int place, Array *array, Error *err) {
    *array = (Array){.unpacker = unpacker_open(file, true, err)};
    const char *name;
    for (int i = 0; i <= place; i++) {
        if (!array->unpacker || !next_array(arena, array->unpacker, &name, err)) return false;
        if (!name) return error_set(err, "the file changed while it was read");
    }
    return open_current(arena, array->unpacker, array, err);
}

static bool read_whole(Arena *arena, Unpacker *unpacker, Tensor *tensor, Error *err) {
    Array array;
    size_t bytes;
    if (!open_current(arena, unpacker, &array, err)) return false;
    *tensor = array.whole;
    if (!held_bytes(tensor_count(tensor), tensor->type, &bytes, err)) return false;
    tensor->data = arena_alloc(arena, bytes);
    return array_take(&array, tensor_count(tensor), tensor->type, tensor->data, err);
}

bool npz_read(Arena *arena, const char *path, NamedTensors *arrays, Error *err) {
    *arrays = (NamedTensors){0};
    FILE *file = fopen(path, "re");
    if (!file) return error_errno(err, "%s", path);
    Unpacker *unpacker = unpacker_open(file, true, err);
    NamedTensor array;
    bool read = unpacker;
    while (read && (read = next_array(arena, unpacker, &array.name, err)) && array.name) {
        read = read_whole(arena, unpacker, &array.tensor, err) || error_context(err, "array \"%s\"", array.name);
        if (read) LIST_PUSH(arena, *arrays, array);
    }
    unpacker_close(unpacker);
    fclose(file);
    return read || error_context(err, "%s", path);
}

struct NpzWriter {
    struct archive *archive;
    Output *output;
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
    *writer = (NpzWriter){archive_write_new(), output};
    bool opened = archive_write_set_format_zip(writer->archive) == ARCHIVE_OK &&
                  archive_write_zip_set_compression_store(writer->archive) == ARCHIVE_OK &&
                  archive_write_set_bytes_per_block(writer->archive, 0) == ARCHIVE_OK &&
                  archive_write_open(writer->archive, output, NULL, write_output, NULL) == ARCHIVE_OK;
    if (check_written(writer, opened, err)) return writer;
    npz_end(writer, NULL);
    return NULL;
}

static bool write_member_header(struct archive *archive, const char *name, size_t bytes) {
    void *before = names_as_utf8();
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, bytes);
    bool written = archive_write_header(archive, entry) >= ARCHIVE_WARN;
    archive_entry_free(entry);
    names_as_before(before);
    return written;
}

static bool write_member_data(struct archive *archive, const char *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        la_ssize_t written = archive_write_data(archive, data + done, MIN(bytes - done, 1 << 20));
        if (written <= 0) return false;
        done += written;
    }
    return true;
}

bool npz_add(NpzWriter *writer, const char *name, const Tensor *tensor, Error *err) {
    Arena arena = {0};
    Tensor stored = *tensor;
    stored.type = npy_stored_type(tensor->type);
    if (stored.type != tensor->type) {
        stored.data = arena_alloc(&arena, tensor_bytes(&stored));
        elements_convert(tensor->type, tensor->data, stored.type, stored.data, tensor_count(tensor), err); // widens
    }
    size_t header_bytes, bytes = tensor_bytes(&stored);
    const char *header = npy_header(&arena, &stored, &header_bytes);
    bool written = write_member_header(writer->archive, arena_printf(&arena, "%s.npy", name), header_bytes + bytes) &&
                   write_member_data(writer->archive, header, header_bytes) &&
                   write_member_data(writer->archive, stored.data, bytes);
    arena_free(&arena);
    return check_written(writer, written, err);
}

bool npz_end(NpzWriter *writer, Error *err) {
    if (!writer) return false;
    bool closed = err && check_written(writer, archive_write_close(writer->archive) == ARCHIVE_OK, err);
    archive_write_free(writer->archive);
    return closed;
}
