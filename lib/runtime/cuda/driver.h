// The CUDA driver, loaded with dlopen. The few types and functions in use are declared here, so no toolkit is needed.
#pragma once
#include "base/arena.h"

#include <stdint.h>

typedef int CuResult;
typedef uint64_t CuAddress;
typedef struct CUctx_st *CuContext;
typedef struct CUmod_st *CuModule;
typedef struct CUfunc_st *CuFunction;
typedef struct CUstream_st *CuStream;
typedef struct CUevent_st *CuEvent;
typedef struct CUgraph_st *CuGraph;
typedef struct CUgraphNode_st *CuGraphNode;
typedef struct CUgraphExec_st *CuGraphExec;
typedef struct CUgreenCtx_st *CuGreenContext;

// The driver's own numbers.
enum {
    CU_OUT_OF_MEMORY = 2,
    CU_STUB_LIBRARY = 34,
    CU_NO_DEVICE = 100,
    CU_DEVICE_CLOCK_KHZ = 13,
    CU_DEVICE_MULTIPROCESSORS = 16,
    CU_DEVICE_PCI_BUS = 33,
    CU_DEVICE_PCI_SLOT = 34,
    CU_DEVICE_MEMORY_CLOCK_KHZ = 36,
    CU_DEVICE_L2_BYTES = 38,
    CU_DEVICE_PCI_DOMAIN = 50,
    CU_DEVICE_MAJOR = 75,
    CU_DEVICE_MINOR = 76,
    CU_DEVICE_SHARED_BYTES = 97,
    CU_FUNCTION_STATIC_SHARED_BYTES = 1,
    CU_FUNCTION_SHARED_BYTES = 8,
    CU_MAP_U64 = 4,
    CU_LAUNCH_COOPERATIVE = 2,
    CU_LAUNCH_CLUSTER = 4,
    CU_LAUNCH_DEPENDENT = 6,
    CU_LAUNCH_SHARED_CARVEOUT = 14,
    CU_PORT_PROGRAMMATIC = 1,
    CU_EDGE_PROGRAMMATIC = 1,
    CU_RESOURCE_MULTIPROCESSORS = 1,
    CU_STREAM_NON_BLOCKING = 1,
    CU_EVENT_NO_TIMING = 2,
    CU_CAPTURE_RELAXED = 2,
    CU_HOST_MAPPED = 3, // portable, and mapped into the device's addresses
};

typedef struct CuLaunchAttribute {
    int id;
    _Alignas(8) unsigned values[16];
} CuLaunchAttribute;

typedef struct CuLaunchConfig {
    unsigned grid[3], block[3], shared_bytes;
    CuStream stream;
    CuLaunchAttribute *attributes;
    unsigned attribute_count;
} CuLaunchConfig;

typedef struct CuKernelNode {
    CuFunction function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra, *kernel;
    CuContext context;
} CuKernelNode;

typedef struct CuEdge {
    uint8_t from_port, to_port, type, reserved[5];
} CuEdge;

typedef struct CuResource {
    _Alignas(8) int type;
    char reserved[92];
    unsigned multiprocessors;
    char rest[44];
} CuResource;

// CUDA numbers its versions so: 12040 is 12.4.
static inline int cuda_major(int version) { return version / 1000; }
static inline int cuda_minor(int version) { return version % 1000 / 10; }

// X(our name, the driver's symbol, parameters). Each returns a CuResult, 0 for success.
// clang-format off
#define DRIVER_FUNCTIONS(X)                                                                                            \
    X(init,                 cuInit,                       (unsigned flags))                                            \
    X(version,              cuDriverGetVersion,           (int *version))                                              \
    X(error_string,         cuGetErrorString,             (CuResult result, const char **text))                        \
    X(device_count,         cuDeviceGetCount,             (int *count))                                                \
    X(device_get,           cuDeviceGet,                  (int *device, int ordinal))                                  \
    X(device_name,          cuDeviceGetName,              (char *name, int capacity, int device))                      \
    X(device_attribute,     cuDeviceGetAttribute,         (int *value, int attribute, int device))                     \
    X(context_retain,       cuDevicePrimaryCtxRetain,     (CuContext *context, int device))                            \
    X(context_push,         cuCtxPushCurrent_v2,          (CuContext context))                                         \
    X(context_pop,          cuCtxPopCurrent_v2,           (CuContext *context))                                        \
    X(memory_info,          cuMemGetInfo_v2,              (size_t *available, size_t *total))                          \
    X(allocate,             cuMemAlloc_v2,                (CuAddress *address, size_t bytes))                          \
    X(release,              cuMemFree_v2,                 (CuAddress address))                                         \
    X(host_allocate,        cuMemHostAlloc,               (void **address, size_t bytes, unsigned flags))              \
    X(host_release,         cuMemFreeHost,                (void *address))                                             \
    X(copy,                 cuMemcpyAsync,                (CuAddress to, CuAddress from, size_t bytes, CuStream on))   \
    X(fill,                 cuMemsetD8Async,              (CuAddress to, uint8_t byte, size_t bytes, CuStream on))     \
    X(module_load,          cuModuleLoadData,             (CuModule *module, const void *image))                       \
    X(module_unload,        cuModuleUnload,               (CuModule module))                                           \
    X(module_function,      cuModuleGetFunction,          (CuFunction *function, CuModule module, const char *name))   \
    X(function_get,         cuFuncGetAttribute,           (int *value, int attribute, CuFunction function))            \
    X(function_set,         cuFuncSetAttribute,           (CuFunction function, int attribute, int value))             \
    X(occupancy,            cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *blocks, CuFunction function,            \
                                                           int threads, size_t shared_bytes))                          \
    X(launch,               cuLaunchKernelEx,             (const CuLaunchConfig *config, CuFunction function,          \
                                                           void **parameters, void **extra))                           \
    X(stream_create,        cuStreamCreate,               (CuStream *stream, unsigned flags))                          \
    X(stream_destroy,       cuStreamDestroy_v2,           (CuStream stream))                                           \
    X(stream_synchronize,   cuStreamSynchronize,          (CuStream stream))                                           \
    X(stream_wait,          cuStreamWaitEvent,            (CuStream stream, CuEvent event, unsigned flags))            \
    X(capture_mode_swap,    cuThreadExchangeStreamCaptureMode, (int *mode))                                            \
    X(capture_status,       cuStreamIsCapturing,          (CuStream stream, int *status))                              \
    X(graph_create,         cuGraphCreate,                (CuGraph *graph, unsigned flags))                            \
    X(graph_add_kernel,     cuGraphAddKernelNode_v2,      (CuGraphNode *node, CuGraph graph, const CuGraphNode *after, \
                                                           size_t count, const CuKernelNode *kernel))                  \
    X(node_set,             cuGraphKernelNodeSetAttribute, (CuGraphNode node, int attribute, const void *value))       \
    X(graph_update_kernel,  cuGraphExecKernelNodeSetParams_v2, (CuGraphExec exec, CuGraphNode node,                    \
                                                           const CuKernelNode *kernel))                                \
    X(graph_instantiate,    cuGraphInstantiateWithFlags,  (CuGraphExec *exec, CuGraph graph, uint64_t flags))          \
    X(graph_launch,         cuGraphLaunch,                (CuGraphExec exec, CuStream stream))                         \
    X(graph_upload,         cuGraphUpload,                (CuGraphExec exec, CuStream stream))                         \
    X(graph_destroy,        cuGraphDestroy,               (CuGraph graph))                                             \
    X(graph_exec_destroy,   cuGraphExecDestroy,           (CuGraphExec exec))                                          \
    X(event_create,         cuEventCreate,                (CuEvent *event, unsigned flags))                            \
    X(event_destroy,        cuEventDestroy_v2,            (CuEvent event))                                             \
    X(event_record,         cuEventRecord,                (CuEvent event, CuStream stream))                            \
    X(event_synchronize,    cuEventSynchronize,           (CuEvent event))                                             \
    X(event_elapsed,        cuEventElapsedTime,           (float *milliseconds, CuEvent start, CuEvent end))           \
    X(encode_tiled,         cuTensorMapEncodeTiled,       (void *map, int type, unsigned rank, CuAddress address,      \
                                                           const uint64_t *sizes, const uint64_t *strides,             \
                                                           const unsigned *box, const unsigned *steps, int interleave, \
                                                           int swizzle, int promotion, int fill))                      \
    X(encode_im2col,        cuTensorMapEncodeIm2col,      (void *map, int type, unsigned rank, CuAddress address,      \
                                                           const uint64_t *sizes, const uint64_t *strides,             \
                                                           const int *lower, const int *upper, unsigned channels,      \
                                                           unsigned pixels, const unsigned *steps, int interleave,     \
                                                           int swizzle, int promotion, int fill))

// Drivers before CUDA 12.3 and 12.4 lack these, which are then NULL.
#define NEWER_DRIVER_FUNCTIONS(X)                                                                                      \
    X(graph_add_edges,      cuGraphAddDependencies_v2,    (CuGraph graph, const CuGraphNode *from,                     \
                                                           const CuGraphNode *to, const CuEdge *edges, size_t count))  \
    X(stream_partition,     cuStreamGetGreenCtx,          (CuStream stream, CuGreenContext *partition))                \
    X(partition_resource,   cuGreenCtxGetDevResource,     (CuGreenContext partition, CuResource *resource, int type))
// clang-format on

// One GPU, through its primary context, which it shares with other CUDA code in the process.
typedef struct Gpu {
#define X(name, symbol, parameters) CuResult(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    DRIVER_FUNCTIONS(X)
    NEWER_DRIVER_FUNCTIONS(X)
#undef X
    int device;
    CuContext context;
    char name[128];
    int multiprocessors;
    int sm;             // the compute capability, such as 90
    int driver_version; // the newest CUDA that it runs, such as 13000
    bool is_unusable;   // when it was not found: the cause is the driver, and not that there is no GPU
} Gpu;

bool gpu_find(Gpu *gpu, int ordinal, Error *err); // enough to ask about it; holds nothing
// Lets one that was found run work. Its context stays until the process ends, as making one takes a long time.
bool gpu_open(Gpu *gpu, Error *err);

// What a thread had before it entered the GPU.
typedef struct GpuVisit {
    const Gpu *gpu;
    int capture_mode;
} GpuVisit;

// Driver calls go between these two, which leave the thread as it was. Such calls do not disturb a stream that other
// code is capturing, in this thread or another.
GpuVisit gpu_enter(const Gpu *gpu);
void gpu_leave(GpuVisit visit);

int gpu_attribute(const Gpu *gpu, int attribute);
// True for success; else sets `err` to "cannot <action>: <the driver's words>".
bool gpu_check(const Gpu *gpu, CuResult result, const char *action, Error *err);
// Running out of memory says how much was needed and how much is free.
bool gpu_allocate(const Gpu *gpu, CuAddress *address, size_t bytes, Error *err);
