// Loads the CUDA driver and opens a GPU.
#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { OLDEST_DRIVER = 12000 };

static bool report_old_driver(int version, const char *missing, Error *err) {
    if (version && version < OLDEST_DRIVER)
        error_set(err, "the NVIDIA driver is too old: it is for CUDA %d.%d", cuda_major(version), cuda_minor(version));
    else
        error_set(err, "the NVIDIA driver is too old: it lacks %s", missing);
    return error_hint(err, "install a driver for CUDA %d or later", cuda_major(OLDEST_DRIVER));
}

// The library is never unloaded: it has threads of its own, and other code in the process may share it.
static bool load_driver(Gpu *gpu, Error *err) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library) return error_set(err, "no NVIDIA driver is installed (%s)", dlerror());
    const char *missing = NULL;
#define X(name, symbol, parameters)                                                                                    \
    if (!(*(void **)&gpu->name = dlsym(library, #symbol))) missing = #symbol;
    DRIVER_FUNCTIONS(X)
#undef X
#define X(name, symbol, parameters) *(void **)&gpu->name = dlsym(library, #symbol);
    NEWER_DRIVER_FUNCTIONS(X)
#undef X
    dlclose(library);
    if (gpu->version) gpu->version(&gpu->driver_version);
    gpu->is_unusable = missing || (gpu->driver_version && gpu->driver_version < OLDEST_DRIVER);
    if (gpu->is_unusable) return report_old_driver(gpu->driver_version, missing, err);
    CuResult result = gpu->init(0);
    gpu->is_unusable = result && result != CU_NO_DEVICE && result != CU_STUB_LIBRARY;
    return gpu_check(gpu, result, "start the NVIDIA driver", err);
}

bool gpu_find(Gpu *gpu, int ordinal, Error *err) {
    *gpu = (Gpu){0};
    int count = 0;
    if (!load_driver(gpu, err) || !gpu_check(gpu, gpu->device_count(&count), "count the GPUs", err)) return false;
    if (ordinal < 0 || ordinal >= count)
        return error_set(err, "there is no GPU %d: this machine has %d", ordinal, count);
    if (!gpu_check(gpu, gpu->device_get(&gpu->device, ordinal), "find the GPU", err) ||
        !gpu_check(gpu, gpu->device_name(gpu->name, sizeof gpu->name, gpu->device), "read the GPU's name", err))
        return false;
    gpu->multiprocessors = gpu_attribute(gpu, CU_DEVICE_MULTIPROCESSORS);
    gpu->sm = 10 * gpu_attribute(gpu, CU_DEVICE_MAJOR) + gpu_attribute(gpu, CU_DEVICE_MINOR);
    const char *older = getenv("QUENCH_OLDER_SM");
    if (older && *older) gpu->sm = MIN(gpu->sm, (int)strtol(older, NULL, 10));
    return true;
}

bool gpu_open(Gpu *gpu, Error *err) {
    return gpu_check(gpu, gpu->context_retain(&gpu->context, gpu->device), "open the GPU", err);
}

GpuVisit gpu_enter(const Gpu *gpu) {
    GpuVisit visit = {gpu, CU_CAPTURE_RELAXED};
    gpu->context_push(gpu->context);
    gpu->capture_mode_swap(&visit.capture_mode);
    return visit;
}

void gpu_leave(GpuVisit visit) {
    CuContext left;
    visit.gpu->capture_mode_swap(&visit.capture_mode);
    visit.gpu->context_pop(&left);
}

int gpu_attribute(const Gpu *gpu, int attribute) {
    int value = 0;
    gpu->device_attribute(&value, attribute, gpu->device);
    return value;
}

bool gpu_check(const Gpu *gpu, CuResult result, const char *action, Error *err) {
    if (result == 0) return true;
    const char *text = NULL;
    gpu->error_string(result, &text);
    return error_set(err, "cannot %s: %s (CUDA error %d)", action, text ? text : "unknown error", result);
}

bool gpu_allocate(const Gpu *gpu, CuAddress *address, size_t bytes, Error *err) {
    CuResult result = gpu->allocate(address, MAX(bytes, 1));
    if (result != CU_OUT_OF_MEMORY) return gpu_check(gpu, result, "allocate GPU memory", err);
    size_t available = 0, total = 0;
    gpu->memory_info(&available, &total);
    error_set(err, "out of GPU memory: %.1f MB more are needed, and %.1f MB of the %s's %.1f MB are free",
              (double)bytes / 1e6, (double)available / 1e6, gpu->name, (double)total / 1e6);
    err->exhausted = true;
    return error_hint(err, "use smaller shapes, cut the model with onnx-split --parts, or stop other users of the GPU");
}
