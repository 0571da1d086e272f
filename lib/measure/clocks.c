// The few calls of NVML that give a GPU's clocks. Each returns 0 for success.
#include "measure/clocks.h"

#include <dlfcn.h>

enum { NVML_MULTIPROCESSOR_CLOCK = 1, NVML_MEMORY_CLOCK = 2 };

struct ClockReader {
    void *device;
    int (*clock)(void *device, int kind, unsigned *megahertz);
    int (*shut_down)(void);
};

// NVML numbers the GPUs in its own way, so the one that CUDA found is known by its place on the bus.
ClockReader *clock_reader_open(Arena *arena, const Gpu *gpu) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library) return NULL;
    int (*start)(void) = dlsym(library, "nvmlInit_v2");
    int (*find)(const char *place, void **device) = dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2");
    ClockReader reader = {NULL, dlsym(library, "nvmlDeviceGetClockInfo"), dlsym(library, "nvmlShutdown")};
    dlclose(library);
    if (!start || !find || !reader.clock || !reader.shut_down || start()) return NULL;
    const char *place = arena_printf(arena, "%08x:%02x:%02x.0", gpu_attribute(gpu, CU_DEVICE_PCI_DOMAIN),
                                     gpu_attribute(gpu, CU_DEVICE_PCI_BUS), gpu_attribute(gpu, CU_DEVICE_PCI_SLOT));
    if (!find(place, &reader.device)) return arena_copy(arena, &reader, sizeof reader);
    reader.shut_down();
    return NULL;
}

void clock_reader_add(const ClockReader *reader, ClockReadings *readings) {
    unsigned clock, memory_clock;
    if (!reader || reader->clock(reader->device, NVML_MULTIPROCESSOR_CLOCK, &clock) ||
        reader->clock(reader->device, NVML_MEMORY_CLOCK, &memory_clock))
        return;
    readings->lowest = readings->count++ ? MIN(readings->lowest, clock) : clock;
    readings->mean += (clock - readings->mean) / readings->count;
    readings->memory_mean += (memory_clock - readings->memory_mean) / readings->count;
}

void clock_reader_close(ClockReader *reader) {
    if (reader) reader->shut_down();
}
