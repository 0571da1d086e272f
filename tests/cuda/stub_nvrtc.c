// An NVRTC that compiles nothing, for tests of what happens around it. Its version is given as -DMAJOR and -DMINOR.
// It refuses each source that holds the text in $STUB_REFUSES.
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#ifndef MAJOR
#define MAJOR 13
#define MINOR 0
#endif

enum { COMPILATION_FAILED = 6 };

static const char image[] = "no code", message[] = "error: the stub refuses it";
static bool is_refused; // a process compiles one source at a time

static int give_size(size_t *bytes, size_t size) {
    *bytes = size;
    return 0;
}

int nvrtcVersion(int *major, int *minor) {
    *major = MAJOR;
    *minor = MINOR;
    return 0;
}

int nvrtcCreateProgram(void **program, const char *source) {
    const char *refused = getenv("STUB_REFUSES");
    is_refused = refused && strstr(source, refused);
    *program = &is_refused;
    return 0;
}

int nvrtcCompileProgram(const bool *program) { return *program ? COMPILATION_FAILED : 0; }
int nvrtcDestroyProgram(void **program) { return !*program; }
int nvrtcGetProgramLogSize(void *program, size_t *bytes) { return !program || give_size(bytes, sizeof message); }
int nvrtcGetProgramLog(void *program, char *log) { return !program || !memcpy(log, message, sizeof message); }
int nvrtcGetCUBINSize(void *program, size_t *bytes) { return !program || give_size(bytes, sizeof image); }
int nvrtcGetCUBIN(void *program, char *code) { return !program || !memcpy(code, image, sizeof image); }
int nvrtcGetPTXSize(void *program, size_t *bytes) { return nvrtcGetCUBINSize(program, bytes); }
int nvrtcGetPTX(void *program, char *code) { return nvrtcGetCUBIN(program, code); }
