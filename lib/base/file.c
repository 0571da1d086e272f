// Maps inputs, and writes outputs under no name, or a hidden one, until they are whole.
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OUTPUT_BUFFER_BYTES = 256 << 10 };

static bool is_lfs_pointer(const Mapping *mapping) {
    static const char start[] = "version https://git-lfs";
    return mapping->bytes >= sizeof start && mapping->bytes < 1024 && !memcmp(mapping->data, start, sizeof start - 1);
}

static bool copy_descriptor(int descriptor, const char *path, size_t bytes, Mapping *mapping, Error *err) {
    uint8_t *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return error_out_of_memory(err, bytes) || error_context(err, "%s", path);
    *mapping = (Mapping){data, bytes};
    madvise(data, bytes, MADV_HUGEPAGE);
    for (size_t done = 0; done < bytes;) {
        ssize_t got = read(descriptor, data + done, bytes - done);
        done += MAX(got, 0);
        if (got > 0 || (got < 0 && errno == EINTR)) continue;
        if (got < 0)
            error_errno(err, "%s", path);
        else
            error_set(err, "%s: it was cut short while it was being read", path);
        file_unmap(mapping);
        return false;
    }
    return true;
}

static bool map_descriptor(int descriptor, const char *path, size_t largest_copied, Mapping *mapping, Error *err) {
    struct stat status;
    if (fstat(descriptor, &status)) return error_errno(err, "%s", path);
    if (S_ISDIR(status.st_mode)) return error_set(err, "%s: this is a folder, not a file", path);
    if (!S_ISREG(status.st_mode)) {
        error_set(err, "%s: this is a pipe or a device, not a file", path);
        return error_hint(err, "save it to a file first");
    }
    if (status.st_size && (size_t)status.st_size <= largest_copied)
        return copy_descriptor(descriptor, path, status.st_size, mapping, err);
    const void *data = status.st_size ? mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (data == MAP_FAILED) return error_errno(err, "%s: cannot map it", path);
    *mapping = (Mapping){data, status.st_size};
    return true;
}

bool file_map(const char *path, Mapping *mapping, Error *err) { return file_copy_or_map(path, 0, mapping, err); }

bool file_copy_or_map(const char *path, size_t largest_copied, Mapping *mapping, Error *err) {
    *mapping = (Mapping){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // opening a pipe would otherwise wait for a writer
    if (descriptor < 0) return error_errno(err, "%s", path);
    bool mapped = map_descriptor(descriptor, path, largest_copied, mapping, err);
    close(descriptor);
    if (!mapped || !is_lfs_pointer(mapping)) return mapped;
    file_unmap(mapping);
    error_set(err, "%s: this is a Git LFS pointer, not the file that it stands for", path);
    return error_hint(err, "git lfs pull");
}

void file_unmap(Mapping *mapping) {
    if (mapping->bytes) munmap((void *)mapping->data, mapping->bytes);
    *mapping = (Mapping){0};
}

bool file_identify(const char *path, FileIdentity *identity) {
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode)) return false;
    *identity = (FileIdentity){status.st_dev, status.st_ino};
    return true;
}

// The first is held open meanwhile: were it replaced, a new file could take its number.
bool file_same(const char *a, const char *b) {
    struct stat first;
    FileIdentity second;
    int held = open(a, O_PATH | O_CLOEXEC);
    bool same = held >= 0 && !fstat(held, &first) && file_identify(b, &second) && first.st_dev == second.device &&
                first.st_ino == second.inode;
    if (held >= 0) close(held);
    return same;
}

// With its parents.
static bool folder_make(const char *path, Error *err) {
    char partial[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof partial) return error_set(err, "%.100s..: the path is too long", path);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && path[end] != '/') continue;
        *(char *)mempcpy(partial, path, end) = 0;
        if (access(partial, F_OK) && mkdir(partial, 0777) && errno != EEXIST)
            return error_errno(err, "cannot make the folder %s", partial);
    }
    return true;
}

const char *folder_make_temporary(Arena *arena, const char *parent, Error *err) {
    char *path = arena_printf(arena, "%s/.quench-XXXXXX", parent);
    bool made = folder_make(parent, err) && (mkdtemp(path) || error_errno(err, "cannot make a folder in %s", parent));
    return made ? path : NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

void folder_remove(const char *path) {
    enum { MOST_OPEN_FOLDERS = 16 };
    nftw(path, remove_entry, MOST_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

// stdio forgets why a write failed, so the stream writes through this, which remembers.
typedef struct OutputFile {
    Output output;
    int descriptor, failure;
    const char *hidden; // the name that it has, or takes for a moment, beside the target
} OutputFile;

static ssize_t write_through(void *cookie, const char *data, size_t bytes) {
    OutputFile *file = cookie;
    size_t done = 0;
    while (done < bytes && !file->failure) {
        ssize_t written = write(file->descriptor, data + done, bytes - done);
        if (written >= 0) done += written;
        if (written < 0 && errno != EINTR) file->failure = errno;
    }
    if (file->failure) errno = file->failure;
    return done;
}

static int seek_through(void *cookie, off64_t *offset, int whence) {
    *offset = lseek(((OutputFile *)cookie)->descriptor, *offset, whence);
    return *offset < 0 ? -1 : 0;
}

static void open_temporary(Arena *arena, OutputFile *file) {
    Output *output = &file->output;
    const char *folder = path_folder(arena, output->target);
    uint64_t unique = 0;
    if (getrandom(&unique, sizeof unique, 0) < 0) return;
    file->hidden = arena_printf(arena, "%s/.quench-%016llx.partial", folder, (unsigned long long)unique);
    file->descriptor = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    output->is_named = file->descriptor < 0; // network file systems have no nameless files
    if (output->is_named) file->descriptor = open(file->hidden, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
    output->temporary = output->is_named ? file->hidden : arena_printf(arena, "/proc/self/fd/%d", file->descriptor);
}

static void open_descriptor(Arena *arena, OutputFile *file) {
    Output *output = &file->output;
    struct stat status;
    char resolved[PATH_MAX];
    bool exists = !stat(output->path, &status);
    if (!exists && errno != ENOENT) return;
    if (exists && !S_ISREG(status.st_mode)) {
        file->descriptor = open(output->path, O_WRONLY | O_CLOEXEC);
        return;
    }
    if (exists && (access(output->path, W_OK) || !realpath(output->path, resolved))) return;
    if (exists) output->target = arena_printf(arena, "%s", resolved);
    open_temporary(arena, file);
    if (exists && file->descriptor >= 0) fchmod(file->descriptor, status.st_mode & 0777);
}

Output *output_open(Arena *arena, const char *path, Error *err) {
    if (!*path_base(path)) {
        error_set(err, "cannot write \"%s\": it is not the name of a file", path);
        return NULL;
    }
    if (!folder_make(path_folder(arena, path), err)) return NULL;
    OutputFile *file = NEW(arena, OutputFile);
    file->output.path = file->output.target = arena_printf(arena, "%s", path);
    file->descriptor = -1;
    open_descriptor(arena, file);
    if (file->descriptor < 0) {
        error_errno(err, "cannot write %s", path);
        return NULL;
    }
    file->output.stream = fopencookie(file, "w", (cookie_io_functions_t){.write = write_through, .seek = seek_through});
    if (!file->output.stream) abort();
    setvbuf(file->output.stream, arena_alloc(arena, OUTPUT_BUFFER_BYTES), _IOFBF, OUTPUT_BUFFER_BYTES);
    return &file->output;
}

static bool check_writes(const OutputFile *file, Error *err) {
    errno = file->failure;
    return !file->failure || error_errno(err, "cannot write %s", file->output.path);
}

bool output_write(Output *output, const void *data, size_t bytes, Error *err) {
    if (bytes) fwrite(data, 1, bytes, output->stream);
    return check_writes((OutputFile *)output, err);
}

bool output_flush(Output *output, Error *err) {
    fflush(output->stream);
    return check_writes((OutputFile *)output, err);
}

// A link cannot replace a file, so a nameless one takes its hidden name first.
static bool give_name(OutputFile *file) {
    Output *output = &file->output;
    // Closing a duplicate makes a network file system report the writes that it had put off.
    if (close(dup(file->descriptor))) return false;
    if (!output->is_named && linkat(AT_FDCWD, output->temporary, AT_FDCWD, file->hidden, AT_SYMLINK_FOLLOW))
        return false;
    output->is_named = rename(file->hidden, output->target) != 0;
    return !output->is_named;
}

bool output_commit(Output *output, Error *err) {
    bool done = output_flush(output, err) && (!output->temporary || give_name((OutputFile *)output) ||
                                              error_errno(err, "cannot write %s", output->path));
    output_discard(output);
    return done;
}

void output_discard(Output *output) {
    if (!output || !output->stream) return;
    OutputFile *file = (OutputFile *)output;
    file->failure = ECANCELED; // what is still buffered goes nowhere
    fclose(output->stream);
    close(file->descriptor);
    if (output->is_named) unlink(file->hidden);
    output->stream = NULL;
}

int file_open_scratch(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/.quench-XXXXXX", folder);
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0) unlink(path);
    return descriptor;
}

bool file_write(const char *path, const void *data, size_t bytes, Error *err) {
    Arena arena = {0};
    Output *output = output_open(&arena, path, err);
    bool done = output && output_write(output, data, bytes, err) && output_commit(output, err);
    output_discard(output);
    arena_free(&arena);
    return done;
}

const char *path_base(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_stem(Arena *arena, const char *path) {
    const char *base = path_base(path), *dot = strrchr(base, '.');
    return arena_printf(arena, "%.*s", dot && dot > base ? (int)(dot - base) : (int)strlen(base), base);
}

const char *path_folder(Arena *arena, const char *path) {
    int length = (int)(path_base(path) - path);
    return length ? arena_printf(arena, "%.*s", MAX(length - 1, 1), path) : ".";
}

bool path_ends_with(const char *path, const char *suffix) {
    size_t length = strlen(path), suffix_length = strlen(suffix);
    return length >= suffix_length && !strcasecmp(path + length - suffix_length, suffix);
}

bool name_has_hash(const char *name) {
    enum { HASH_DIGITS = 12 };
    for (; (name = strpbrk(name, "-.")); name++)
        if (strspn(name + 1, "0123456789abcdef") == HASH_DIGITS && name[1 + HASH_DIGITS] == '.') return true;
    return false;
}
