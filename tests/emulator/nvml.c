// A stand-in for NVML: the emulated GPU runs below its highest clocks, as one does at its power limit.
#include <string.h>

enum { NOT_FOUND = 6, MULTIPROCESSOR_CLOCK = 1 };

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *place, void **device) {
    *device = NULL;
    return strcmp(place, "00000000:1b:00.0") != 0 ? NOT_FOUND : 0;
}

int nvmlDeviceGetClockInfo(void *device, int kind, unsigned *megahertz) {
    (void)device;
    *megahertz = kind == MULTIPROCESSOR_CLOCK ? 1755 : 2600;
    return 0;
}
