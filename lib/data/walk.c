// A stack of open folders and archives. Their files are known by extension, and the one that the user names by content.
#include "data/walk.h"
#include "base/file.h"
#include "base/words.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// A file that is open, and if it is a folder or an archive, how far it has been read.
typedef struct Level {
    Arena arena;
    Entry entry;
    bool owns_stream;
    Unpacker *unpacker;
    struct dirent **children;
    int child_count, next_child;
} Level;

struct FileWalk {
    Level levels[MAX_WALK_DEPTH + 1];
    int depth;
    bool top_is_new; // it has been opened, and neither yielded nor entered
};

// Images in formats that cannot be decoded count too, so that they are refused and not left out unseen.
FileKind kind_by_name(const char *name) {
    static const char *const extensions[] = {
        [FILE_NPY] = ".npy",
        [FILE_NPZ] = ".npz",
        [FILE_JSON_LINES] = ".jsonl .ndjson",
        [FILE_IMAGE] = (".jpg .jpeg .jpe .jfif .png .apng .webp .bmp .dib .gif .tif .tiff .heic .heif .avif .jxl .jp2 "
                        ".j2k .jpx .ppm .pgm .pbm .pnm .pam .pfm .tga .pcx .qoi .exr .hdr .dng .dcm .psd .sgi .ras"),
        [FILE_TENSOR] = ".pb",
        [FILE_ARCHIVE] = ".tar .zip .tgz .txz .tzst .tbz .tbz2 .gz .xz .zst .bz2",
    };
    const char *extension = strrchr(path_base(name), '.');
    for (int kind = FILE_OTHER + 1; extension && kind < COUNT_OF(extensions); kind++)
        if (is_listed(extensions[kind], extension, strlen(extension))) return kind;
    return FILE_OTHER;
}

static FileKind kind_by_content(FILE *stream) {
    int first = ungetc(getc(stream), stream);
    if (first == 0x93 || first == 0x80) return FILE_NPY;
    if (first == 0xff || first == 0x89) return FILE_IMAGE;
    return first > 0 && strchr("{[ \t\r\n\xef", first) ? FILE_JSON_LINES : FILE_ARCHIVE;
}

// What file managers and archivers leave behind, such as .DS_Store and __MACOSX/._a.jpg.
static bool is_hidden(const char *path) {
    for (const char *part = path; part; part = strchr(part, '/')) {
        part += *part == '/';
        if ((*part == '.' && part[strspn(part, ".")] != '/') || !strncmp(part, "__MACOSX", 8)) return true;
    }
    return false;
}

static Level *top(FileWalk *walk) { return &walk->levels[walk->depth - 1]; }

static void pop(FileWalk *walk) {
    Level *level = top(walk);
    unpacker_close(level->unpacker);
    if (level->owns_stream) fclose(level->entry.stream);
    for (int i = 0; i < level->child_count; i++) free(level->children[i]);
    free(level->children);
    arena_free(&level->arena);
    *level = (Level){0};
    walk->depth--;
    walk->top_is_new = false;
}

static Level *push(FileWalk *walk) {
    walk->depth++;
    walk->top_is_new = true;
    return top(walk);
}

static bool open_on_disk(Level *level, bool is_named_by_user, Error *err) {
    Entry *entry = &level->entry;
    struct stat status;
    entry->label = entry->name;
    entry->kind = kind_by_name(entry->name);
    bool exists = !stat(entry->name, &status);
    if (exists && S_ISDIR(status.st_mode)) {
        entry->kind = FILE_OTHER;
        level->child_count = scandir(entry->name, &level->children, NULL, versionsort);
        return level->child_count >= 0 || error_errno(err, "%s", entry->name);
    }
    entry->on_disk = exists && S_ISREG(status.st_mode);
    entry->bytes = entry->on_disk ? status.st_size : -1;
    if (!is_named_by_user && exists && !entry->on_disk) entry->kind = FILE_OTHER;
    if (!is_named_by_user && entry->kind == FILE_OTHER) return true;
    entry->stream = fopen(entry->name, "re");
    level->owns_stream = entry->stream;
    return entry->stream || error_errno(err, "%s", entry->name);
}

FileWalk *walk_open(const char *path, const char *name, Error *err) {
    FileWalk *walk = calloc(1, sizeof *walk);
    if (!walk) abort();
    Level *level = push(walk);
    level->entry = (Entry){.label = "standard input", .name = arena_printf(&level->arena, "%s", path), .bytes = -1};
    if (!strcmp(path, "-")) level->entry.stream = stdin;
    if (!level->entry.stream && !open_on_disk(level, true, err)) {
        walk_close(walk);
        return NULL;
    }
    if (name) {
        level->entry.label = name;
        level->entry.kind = kind_by_name(name);
    }
    if (level->entry.stream && !level->entry.kind) level->entry.kind = kind_by_content(level->entry.stream);
    return walk;
}

static bool step_in_folder(FileWalk *walk, Error *err) {
    Level *folder = top(walk);
    const char *name = folder->children[folder->next_child++]->d_name, *path = folder->entry.name;
    if (*name == '.' || is_hidden(name)) return true;
    Level *level = push(walk);
    level->entry.name = arena_printf(&level->arena, "%s%s%s", path, path_ends_with(path, "/") ? "" : "/", name);
    return open_on_disk(level, false, err);
}

static bool step_in_archive(FileWalk *walk, Error *err) {
    Level *archive = top(walk);
    const char *name;
    if (!unpacker_next(archive->unpacker, &name, err)) return walk_explain(walk, err);
    if (!name) pop(walk);
    if (!name || is_hidden(name)) return true;
    Level *level = push(walk);
    Entry *entry = &level->entry;
    entry->stream = unpacker_stream(archive->unpacker);
    entry->bytes = unpacker_stated_bytes(archive->unpacker);
    entry->name = *name ? arena_printf(&level->arena, "%s", name) : path_stem(&level->arena, archive->entry.name);
    entry->label = *name ? arena_printf(&level->arena, "%s: %s", archive->entry.label, name) : archive->entry.label;
    entry->kind = kind_by_name(entry->name);
    if (!*name && !entry->kind && walk->depth == 2) entry->kind = kind_by_content(entry->stream);
    if (!entry->kind || !unpacker_is_link(archive->unpacker)) return true;
    error_set(err, "%s: it is a link, which cannot be followed within an archive", entry->label);
    return error_hint(err, "tar --dereference --hard-dereference");
}

static bool enter_archive(FileWalk *walk, Error *err) {
    Level *level = top(walk);
    int archives = 0;
    for (int i = 0; i < walk->depth; i++) archives += walk->levels[i].unpacker != NULL;
    if (archives < MAX_ARCHIVE_DEPTH)
        level->unpacker = unpacker_open(level->entry.stream, level->entry.on_disk, err);
    else
        error_set(err, "archives are nested deeper than the limit of %d", MAX_ARCHIVE_DEPTH);
    return level->unpacker || walk_explain(walk, err);
}

bool walk_next(FileWalk *walk, const Entry **entry, Error *err) {
    *entry = NULL;
    while (walk->depth) {
        Level *level = top(walk);
        bool is_new = walk->top_is_new, stepped = true;
        walk->top_is_new = false;
        if (walk->depth > MAX_WALK_DEPTH)
            return error_set(err,
                             "%s: folders are nested deeper than the limit of %d, or a link leads back to its folder",
                             level->entry.label, MAX_WALK_DEPTH);
        if (is_new && level->entry.kind == FILE_ARCHIVE) {
            stepped = enter_archive(walk, err);
        } else if (is_new && !level->children) {
            level->entry.is_named = walk->depth == 1;
            *entry = &level->entry;
            return true;
        } else if (level->unpacker) {
            stepped = step_in_archive(walk, err);
        } else if (level->next_child < level->child_count) {
            stepped = step_in_folder(walk, err);
        } else {
            pop(walk);
        }
        if (!stepped) return false;
    }
    return true;
}

void walk_blame_archive(const FileWalk *walk, Error *err) {
    for (int i = walk->depth - 1; i >= 0; i--) unpacker_explain(walk->levels[i].unpacker, err);
}

bool walk_explain(const FileWalk *walk, Error *err) {
    walk_blame_archive(walk, err);
    return walk->depth && error_context(err, "%s", walk->levels[walk->depth - 1].entry.label);
}

void walk_close(FileWalk *walk) {
    while (walk && walk->depth) pop(walk);
    free(walk);
}
