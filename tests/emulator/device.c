// The driver's devices, memory and modules. Device memory is host memory that ends at a page that nothing may touch.
#include "driver.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 256, MARGIN = 1 << 16, UNWRITTEN = 0xff };

typedef struct Module {
    Arena arena;
    void *library;
    int file;
} Module;

static _Thread_local int context_depth;
static _Atomic size_t allocated;

bool has_context(void) { return context_depth > 0; }

static int emulated_sm(void) {
    const char *text = getenv("QUENCH_EMULATED_SM");
    return text ? (int)strtol(text, NULL, 10) : 90;
}

// With only a few, small cases give each persistent block many tiles.
int emulated_multiprocessors(void) {
    const char *text = getenv("QUENCH_EMULATED_MULTIPROCESSORS");
    return text ? (int)strtol(text, NULL, 10) : MULTIPROCESSORS;
}

static size_t memory_bytes(void) {
    const char *text = getenv("QUENCH_EMULATED_BYTES");
    return text ? strtoull(text, NULL, 10) : 16ULL << 30;
}

static int shared_limit(void) {
    int sm = emulated_sm();
    return sm == 90 ? MAX_SHARED : (sm == 80 || sm == 87 ? 163 : sm == 75 ? 64 : 99) * 1024;
}

int blocks_at_once(int threads, size_t shared_bytes) {
    enum { THREADS = 2048, RESERVED_BYTES = 1024 };
    return (int)MIN(THREADS / (size_t)threads, (shared_limit() + RESERVED_BYTES) / (shared_bytes + RESERVED_BYTES));
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const Function *function, int threads, size_t bytes) {
    REQUIRE(has_context() && function && threads > 0);
    *blocks = blocks_at_once(threads, bytes);
    return 0;
}

int cuDriverGetVersion(int *version) {
    const char *text = getenv("QUENCH_EMULATED_DRIVER");
    *version = text ? (int)strtol(text, NULL, 10) : 13000;
    return 0;
}

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : 0; }
int cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}
int cuDeviceGet(int *device, int ordinal) {
    *device = 0;
    return cuInit(ordinal);
}
int cuDeviceGetName(char *name, int capacity, int device) {
    snprintf(name, capacity, "emulated GPU");
    return cuInit(device);
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &allocated;
    return cuInit(device);
}
int cuCtxPushCurrent_v2(const void *context) {
    context_depth++;
    return context == &allocated ? 0 : INVALID_VALUE;
}
int cuCtxPopCurrent_v2(void **context) {
    if (context) *context = &allocated;
    return context_depth-- ? 0 : INVALID_VALUE;
}
int cuMemGetInfo_v2(size_t *available, size_t *total) {
    *available = memory_bytes() - allocated;
    *total = memory_bytes();
    return 0;
}

int cuGetErrorString(int result, const char **text) {
    *text = result == OUT_OF_MEMORY   ? "out of memory"
            : result == INVALID_IMAGE ? "device kernel image is invalid"
                                      : "invalid argument";
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    const int values[] = {
        [CU_DEVICE_CLOCK_KHZ] = 1980000,           [CU_DEVICE_MULTIPROCESSORS] = emulated_multiprocessors(),
        [CU_DEVICE_MEMORY_CLOCK_KHZ] = 2619000,    [CU_DEVICE_L2_BYTES] = 50 << 20,
        [CU_DEVICE_MAJOR] = emulated_sm() / 10,    [CU_DEVICE_MINOR] = emulated_sm() % 10,
        [CU_DEVICE_SHARED_BYTES] = shared_limit(), [CU_DEVICE_PCI_BUS] = 0x1b};
    REQUIRE(device == 0 && attribute >= 0 && attribute < COUNT_OF(values));
    *value = values[attribute];
    return 0;
}

static size_t mapped_bytes(size_t bytes) { return ROUND_UP(bytes, MARGIN) + 2UL * MARGIN; }

// A mapping starts with the allocation's size. Fresh bytes read as NaN or -1.
int cuMemAlloc_v2(char **address, size_t bytes) {
    REQUIRE(has_context() && bytes > 0 && !check_unsafe_call());
    if (bytes > memory_bytes() - allocated) return OUT_OF_MEMORY;
    size_t total = mapped_bytes(bytes);
    char *start = mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED || mprotect(start + total - MARGIN, MARGIN, PROT_NONE)) return OUT_OF_MEMORY;
    *address = start + total - MARGIN - ROUND_UP(bytes, ALIGNMENT);
    memset(*address - ALIGNMENT, UNWRITTEN, ROUND_UP(bytes, ALIGNMENT) + ALIGNMENT);
    ((size_t *)(*address - ALIGNMENT))[-1] = bytes;
    allocated += bytes;
    return 0;
}

int cuMemFree_v2(char *address) {
    REQUIRE(has_context() && address && !check_unsafe_call());
    size_t bytes = ((size_t *)(address - ALIGNMENT))[-1], rounded = ROUND_UP(bytes, ALIGNMENT);
    for (size_t i = 0; i < ALIGNMENT; i++)
        if ((address - ALIGNMENT)[i] != (char)UNWRITTEN ||
            (bytes + i < rounded && address[bytes + i] != (char)UNWRITTEN))
            fail("something wrote just outside an allocation of %zu bytes", bytes);
    allocated -= bytes;
    return munmap(address + rounded + MARGIN - mapped_bytes(bytes), mapped_bytes(bytes));
}

int cuMemHostAlloc(char **address, size_t bytes, unsigned flags) {
    return flags > 7 ? INVALID_VALUE : cuMemAlloc_v2(address, bytes);
}
int cuMemFreeHost(char *address) { return cuMemFree_v2(address); }

int cuModuleUnload(Module *module) {
    if (module->library) dlclose(module->library);
    close(module->file);
    arena_free(&module->arena);
    free(module);
    return 0;
}

// An image is a shared object from the stand-in for NVRTC, which ends with its section headers.
int cuModuleLoadData(Module **loaded, const void *image) {
    REQUIRE(has_context());
    ElfW(Ehdr) header;
    memcpy(&header, image, sizeof header);
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_type != ET_DYN) return INVALID_IMAGE;
    Module *module = *loaded = calloc(1, sizeof *module);
    module->file = memfd_create("module", MFD_CLOEXEC);
    if (write(module->file, image, header.e_shoff + (size_t)header.e_shnum * header.e_shentsize) > 0)
        module->library = dlopen(arena_printf(&module->arena, "/proc/self/fd/%d", module->file), RTLD_NOW);
    return module->library ? 0 : (fprintf(stderr, "emulator: %s\n", dlerror()), cuModuleUnload(module), INVALID_IMAGE);
}

int cuModuleGetFunction(Function **found, Module *module, const char *name) {
    Function *function = *found = NEW(&module->arena, Function);
    function->name = arena_printf(&module->arena, "%s", name);
    function->shared_limit = 48 * 1024;
    function->entry = dlsym(module->library, arena_printf(&module->arena, "entry_%s", name));
    return function->entry ? 0 : NOT_FOUND;
}

// Static shared memory is the host compiler's, and counts for nothing.
int cuFuncGetAttribute(int *value, int attribute, Function *function) {
    REQUIRE(function && attribute == CU_FUNCTION_STATIC_SHARED_BYTES);
    *value = 0;
    return 0;
}

int cuFuncSetAttribute(Function *function, int attribute, int value) {
    REQUIRE(attribute != CU_FUNCTION_SHARED_BYTES || value <= shared_limit());
    if (attribute == CU_FUNCTION_SHARED_BYTES) function->shared_limit = value;
    return 0;
}
