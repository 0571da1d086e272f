// Loads a plan: finds the archive's members where they are mapped, checks them, and reads the programs.
#include "program/archive.h"

#include "base/attempt.h"
#include "program/members.h"
#include "program/migrate.h"
#include "program/schema.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <string.h>

enum { MAX_PROGRAM_BYTES = 1 << 30, LARGEST_COPIED = 512 << 20 };

typedef struct Reader {
    Arena arena;
    Mapping file;
    Map members;    // of Mapping, by name
    Text checksums; // of the members so far
    int version;
    Plan *plan;
    struct archive *archive;
    json_t *root;
} Reader;

static bool damaged(Error *err) {
    error_context(err, "the plan is damaged");
    return error_hint(err, "copy it again, or build it again with plan-build");
}

static bool not_a_plan(Error *err) {
    error_set(err, "this is not a Quench plan");
    return error_hint(err, "plan-build makes one from an ONNX model; a compressed plan must be unpacked first");
}

static bool check_format(Reader *reader, const char *name, Mapping member, Error *err) {
    const char *text = arena_printf(&reader->arena, "%.*s", (int)MIN(member.bytes, 32), (const char *)member.data);
    if (strcmp(name, FORMAT_MEMBER) != 0 || strncmp(text, FORMAT_PREFIX, strlen(FORMAT_PREFIX)) != 0)
        return not_a_plan(err);
    const char *version = text + strlen(FORMAT_PREFIX);
    for (reader->version = OLDEST_PLAN_VERSION; reader->version <= PLAN_VERSION; reader->version++)
        if (!strcmp(version, arena_printf(&reader->arena, "%d\n", reader->version))) return true;
    error_set(err, "the plan has format version %.*s, and this Quench reads versions %d to %d",
              (int)strspn(version, "0123456789"), version, OLDEST_PLAN_VERSION, PLAN_VERSION);
    return error_hint(err, "update Quench, or build the plan again with this plan-build");
}

// A member's data lies right after its header.
static bool add_member(Reader *reader, struct archive *archive, struct archive_entry *entry, Error *err) {
    const char *name = archive_entry_pathname(entry);
    size_t start = archive_filter_bytes(archive, 0), bytes = archive_entry_size(entry);
    if (!name || start > reader->file.bytes || bytes > reader->file.bytes - start)
        return error_set(err, "it is cut short") || damaged(err);
    Mapping member = {reader->file.data + start, bytes};
    if (!reader->members.count && !check_format(reader, name, member, err)) return false;
    if (bytes > MAX_PROGRAM_BYTES && !strcmp(name, PROGRAM_MEMBER))
        return error_set(err, "its " PROGRAM_MEMBER " is past the limit of 1 GiB");
    map_put(&reader->members, name, arena_copy(&reader->arena, &member, sizeof member));
    if (strcmp(name, CHECKSUM_MEMBER) != 0)
        text_printf(&reader->checksums, "%s  %s\n", checksum_of(member.data, bytes).digits, name);
    return true;
}

static bool find_members(Reader *reader, Error *err) {
    struct archive *archive = reader->archive = archive_read_new();
    struct archive_entry *entry;
    if (!archive || archive_read_support_format_tar(archive) != ARCHIVE_OK) return error_set(err, "out of memory");
    int status = archive_read_open_memory(archive, reader->file.data, reader->file.bytes);
    bool done = true;
    while (done && status == ARCHIVE_OK && (status = archive_read_next_header(archive, &entry)) == ARCHIVE_OK)
        done = add_member(reader, archive, entry, err);
    if (done && status == ARCHIVE_FATAL && archive_errno(archive) == ENOMEM) return error_set(err, "out of memory");
    if (done && !reader->members.count) done = not_a_plan(err);
    if (done && status != ARCHIVE_EOF) done = error_set(err, "it is cut short, or a header is corrupt") || damaged(err);
    return done;
}

static bool check_checksums(const Reader *reader, Error *err) {
    const Mapping *stored = map_get(&reader->members, CHECKSUM_MEMBER);
    if (!stored) return error_set(err, "it is cut short");
    const char *found = reader->checksums.chars, *line = found;
    size_t same = 0;
    for (; same < stored->bytes && found[same] && found[same] == (char)stored->data[same]; same++)
        if (found[same] == '\n') line = found + same + 1;
    if (!found[same]) return same == stored->bytes || error_set(err, "a member is missing");
    const char *name = line + MIN(strcspn(line, "\n"), sizeof(Checksum) + 1);
    return error_set(err, "the checksum of \"%.*s\" is wrong", (int)strcspn(name, "\n"), name);
}

static const void *find_blob(void *context, const char *name, size_t *bytes) {
    const Mapping *member = map_get(&((Reader *)context)->members, name);
    if (member) *bytes = member->bytes;
    return member ? member->data : NULL;
}

static bool malformed(Error *err) { return error_context(err, PROGRAM_MEMBER) || damaged(err); }

static bool check_root(const json_t *root, Error *err) {
    const json_t *list = json_object_get(root, "programs");
    size_t count = json_array_size(list);
    for (size_t i = 0; i < count; i++)
        if (!program_check_features(json_array_get(list, i), err)) return false;
    if (count < 1 || count > MAX_TARGETS)
        return error_set(err, "it has %zu targets, and the limit is 1 to %d", count, MAX_TARGETS) || malformed(err);
    return json_object_size(root) == 1 || error_set(err, "it has a key other than \"programs\"") || malformed(err);
}

static bool read_programs(Reader *reader, Error *err) {
    Plan *plan = reader->plan;
    const Mapping *text = map_get(&reader->members, PROGRAM_MEMBER);
    if (!text) return error_set(err, PROGRAM_MEMBER " is missing") || damaged(err);
    json_error_t problem;
    errno = 0;
    json_t *root = reader->root = json_loadb((const char *)text->data, text->bytes, 0, &problem), *stored;
    if (!root && errno == ENOMEM) return error_out_of_memory(err, text->bytes);
    if (!root) return error_set(err, "%s", problem.text) || malformed(err);
    bool done = check_root(root, err);
    for (size_t i = 0; done && (stored = json_array_get(json_object_get(root, "programs"), i)); i++) {
        if (!program_migrate(stored, reader->version)) return error_out_of_memory(err, text->bytes);
        Program *program = program_from_json(&plan->arena, stored, &(Blobs){NULL, find_blob, reader}, err);
        LIST_PUSH(&plan->arena, plan->programs, program);
        done = program || malformed(err);
    }
    return done;
}

static bool read_archive(void *context, Error *err) {
    Reader *reader = context;
    temporary_open(&reader->arena, &reader->plan->arena);
    reader->members.arena = reader->checksums.arena = &reader->arena;
    bool done =
        find_members(reader, err) && (check_checksums(reader, err) || damaged(err)) && read_programs(reader, err);
    temporary_close(&reader->arena);
    return done;
}

Plan *plan_read(const void *data, size_t bytes, Error *err) {
    Arena arena = {0};
    Plan *plan = arena_try_alloc(&arena, sizeof *plan, err);
    if (!plan) return NULL;
    plan->arena = arena;
    Reader reader = {.file = {data, bytes}, .plan = plan};
    bool done = attempt(&plan->arena, read_archive, &reader, err);
    archive_read_free(reader.archive);
    json_decref(reader.root);
    if (done) return plan;
    plan_free(plan);
    return NULL;
}

static Plan *load(const char *path, size_t largest_copied, Error *err) {
    Mapping mapping = {0};
    if (!file_copy_or_map(path, largest_copied, &mapping, err)) return NULL;
    Plan *plan = plan_read(mapping.data, mapping.bytes, err);
    if (plan) {
        plan->mapping = mapping;
        plan->is_copy = mapping.bytes <= largest_copied;
        return plan;
    }
    file_unmap(&mapping);
    error_context(err, "%s", path);
    return NULL;
}

Plan *plan_load(const char *path, Error *err) { return load(path, 0, err); }
Plan *plan_load_copy(const char *path, Error *err) { return load(path, LARGEST_COPIED, err); }

void plan_free(Plan *plan) {
    if (!plan) return;
    file_unmap(&plan->mapping);
    Arena arena = plan->arena;
    arena_free(&arena);
}
