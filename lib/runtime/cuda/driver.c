// Loads the CUDA driver and opens a GPU.
#include "runtime/cuda/driver.h"

#include <dlfcn.h>

enum { OLDEST_DRIVER = 12000 };

// The library is never unloaded: it has threads of its own, and other code in the process may share it.
static bool load_driver(Gpu *gpu, Error *err) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library) return error_set(err, "no NVIDIA driver is installed (%s)", dlerror());
    const char *missing = NULL;
#define X(name, symbol, parameters)                                                                                    \
    if (!(*(void **)&gpu->name = dlsym(library, #symbol))) missing = #symbol;
    DRIVER_FUNCTIONS(X)
#undef X
    dlclose(library);
    if (missing) {
        error_set(err, "the NVIDIA driver is too old: it lacks %s", missing);
        return error_hint(err, "install a driver for CUDA %d or later", OLDEST_DRIVER / 1000);
    }
    return gpu_check(gpu, gpu->init(0), "start the NVIDIA driver", err) &&
           gpu_check(gpu, gpu->version(&gpu->driver_version), "read the driver's version", err);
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
    return true;
}

bool gpu_open(Gpu *gpu, Error *err) {
    return gpu_check(gpu, gpu->context_retain(&gpu->context, gpu->device), "open the GPU", err);
}

void gpu_enter(const Gpu *gpu) { gpu->context_push(gpu->context); }

void gpu_leave(const Gpu *gpu) {
    CuContext left;
    gpu->context_pop(&left);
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
