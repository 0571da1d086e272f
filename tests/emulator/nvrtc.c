// The stand-in for NVRTC: writes a program's files to a folder and has translate.py compile them for the host.
#include "base/arena.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CREATION_FAILED = 2, COMPILATION_FAILED = 6 };

typedef struct Contents {
    const char *bytes;
    size_t size; // with a final zero
} Contents;

typedef struct Program {
    Arena arena;
    char *folder;
    Contents log, image;
} Program;

static char *path_of(Program *program, const char *name) {
    return arena_printf(&program->arena, "%s/%s", program->folder, name);
}

static bool save(Program *program, const char *name, const char *text) {
    char *path = path_of(program, name);
    for (char *slash = path + strlen(program->folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    return file && (fputs(text, file) >= 0) + !fclose(file) == 2;
}

static Contents load(Program *program, const char *name) {
    struct stat status;
    int file = open(path_of(program, name), O_RDONLY | O_CLOEXEC);
    if (file < 0 || fstat(file, &status)) return (Contents){"", 1};
    char *bytes = arena_alloc(&program->arena, status.st_size + 1);
    ssize_t size = read(file, bytes, status.st_size);
    close(file);
    return (Contents){bytes, size + 1};
}

int nvrtcVersion(int *major, int *minor) {
    *major = 13;
    *minor = 99; // no real one's, so caches stay apart
    return 0;
}

int nvrtcCreateProgram(Program **created, const char *source, const char *name, int count, const char *const *headers,
                       const char *const *header_names) {
    Program *program = *created = calloc(1, sizeof *program);
    program->folder = arena_printf(&program->arena, "%s/emulated-XXXXXX", P_tmpdir);
    bool saved =
        mkdtemp(program->folder) &&
        save(program, "source.cu", arena_printf(&program->arena, "#line 1 \"%s\"\n%s", name ? name : "source", source));
    for (int i = 0; saved && i < count; i++) saved = save(program, header_names[i], headers[i]);
    return saved ? 0 : CREATION_FAILED;
}

int nvrtcCompileProgram(Program *program, int count, const char *const *options) {
    Dl_info library;
    if (!dladdr((void *)nvrtcVersion, &library)) return COMPILATION_FAILED;
    const char *beside = dirname(arena_printf(&program->arena, "%s", library.dli_fname));
    const char *fixed[] = {"python3", "-IS", arena_printf(&program->arena, "%s/translate.py", beside), program->folder};
    const char **arguments = NEW_ARRAY(&program->arena, const char *, COUNT_OF(fixed) + count + 1);
    memcpy(mempcpy(arguments, fixed, sizeof fixed), options, count * sizeof *options);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, path_of(program, "log"), O_WRONLY | O_CREAT, 0600);
    pid_t child;
    int status = 1;
    if (!posix_spawnp(&child, fixed[0], &actions, NULL, (char **)arguments, environ)) waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    program->log = load(program, "log");
    program->image = load(program, "module.so");
    return status ? COMPILATION_FAILED : 0;
}

int nvrtcGetProgramLogSize(const Program *program, size_t *size) {
    *size = program->log.size;
    return 0;
}
int nvrtcGetProgramLog(const Program *program, char *log) {
    memcpy(log, program->log.bytes, program->log.size);
    return 0;
}
int nvrtcGetCUBINSize(const Program *program, size_t *size) {
    *size = program->image.size;
    return 0;
}
int nvrtcGetCUBIN(const Program *program, char *image) {
    memcpy(image, program->image.bytes, program->image.size);
    return 0;
}
int nvrtcGetPTXSize(const Program *program, size_t *size) { return nvrtcGetCUBINSize(program, size); }
int nvrtcGetPTX(const Program *program, char *image) { return nvrtcGetCUBIN(program, image); }

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

int nvrtcDestroyProgram(Program **program) {
    nftw((*program)->folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
    arena_free(&(*program)->arena);
    free(*program);
    *program = NULL;
    return 0;
}
