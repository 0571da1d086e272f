// Writes a plan, one weight at a time. Members with equal contents are stored once.
#include "program/archive.h"

#include "base/member.h"
#include "program/members.h"
#include "program/memory.h"
#include "program/schema.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct Writer {
    Arena arena;
    struct archive *archive;
    const WeightSource *source;
    Text checksums;
    Map names; // by checksum
    void *staging;
    size_t staging_bytes;
} Writer;

static bool failure(const Writer *writer, Error *err) {
    errno = archive_errno(writer->archive);
    return error_errno(err, "cannot write the plan");
}

static bool add_member(Writer *writer, const char *name, const void *data, size_t bytes, Error *err) {
    return member_write(writer->archive, name, data, bytes) || failure(writer, err);
}

static bool add_checked(Writer *writer, const char *name, const void *data, size_t bytes, Checksum checksum,
                        Error *err) {
    text_printf(&writer->checksums, "%s  %s\n", checksum.digits, name);
    return add_member(writer, name, data, bytes, err);
}

static bool add_text(Writer *writer, const char *name, const char *text, Error *err) {
    return add_checked(writer, name, text, strlen(text), checksum_of(text, strlen(text)), err);
}

static const void *weight_data(Writer *writer, const Buffer *weight, size_t bytes, Error *err) {
    if (weight->data) return weight->data;
    if (!writer->staging || bytes > writer->staging_bytes) {
        free(writer->staging);
        writer->staging = host_allocate(bytes, err);
        writer->staging_bytes = bytes;
    }
    return writer->staging && writer->source->write(writer->source->context, weight, writer->staging, err)
               ? writer->staging
               : NULL;
}

static const char *add_blob(void *context, const Buffer *weight, const void *data, size_t bytes, Error *err) {
    Writer *writer = context;
    if (weight && !(data = weight_data(writer, weight, bytes, err))) return NULL;
    Checksum checksum = checksum_of(data, bytes);
    const char *name = map_get(&writer->names, checksum.digits);
    if (name) return name;
    name = arena_printf(&writer->arena, "%s/%zu", weight ? "weights" : "code", writer->names.count);
    map_put(&writer->names, checksum.digits, name);
    return add_checked(writer, name, data, bytes, checksum, err) ? name : NULL;
}

static bool add_programs(Writer *writer, Program *const *programs, int count, Error *err) {
    char *text;
    size_t bytes;
    FILE *stream = open_memstream(&text, &bytes);
    if (!stream) return error_errno(err, "cannot write the plan");
    bool done = true;
    for (int i = 0; done && i < count; i++) {
        fputs(i ? "," : "{\"programs\":[", stream);
        done = program_print(stream, programs[i], &(Blobs){add_blob, NULL, writer}, err);
    }
    bool is_whole = fputs("]}", stream) >= 0 && !ferror(stream);
    is_whole &= !fclose(stream) && text;
    done = done && (is_whole ? add_text(writer, PROGRAM_MEMBER, text, err) : error_out_of_memory(err, bytes));
    free(text);
    return done;
}

bool plan_write(FILE *file, Program *const *programs, int count, const WeightSource *source, Error *err) {
    Writer writer = {.archive = archive_write_new(), .source = source};
    writer.checksums.arena = writer.names.arena = &writer.arena;
    archive_write_set_format_pax_restricted(writer.archive);
    archive_write_set_bytes_per_block(writer.archive, 0);
    bool done =
        (archive_write_open_FILE(writer.archive, file) == ARCHIVE_OK || failure(&writer, err)) &&
        add_text(&writer, FORMAT_MEMBER, arena_printf(&writer.arena, FORMAT_PREFIX "%d\n", PLAN_VERSION), err) &&
        add_programs(&writer, programs, count, err) &&
        add_member(&writer, CHECKSUM_MEMBER, writer.checksums.chars, writer.checksums.length, err) &&
        (archive_write_close(writer.archive) == ARCHIVE_OK || failure(&writer, err));
    archive_write_free(writer.archive);
    free(writer.staging);
    arena_free(&writer.arena);
    return done;
}
