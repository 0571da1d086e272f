// The driver's green contexts. Their handles, and those of their resources, are numbers of multiprocessors.
#include "driver.h"

int cuGreenCtxGetDevResource(uintptr_t partition, CuResource *resource, int type) {
    REQUIRE(type == CU_RESOURCE_MULTIPROCESSORS);
    *resource = (CuResource){type, .multiprocessors = (unsigned)partition};
    return 0;
}

int cuDeviceGetDevResource(int device, CuResource *resource, int type) {
    REQUIRE(device == 0);
    return cuGreenCtxGetDevResource(emulated_multiprocessors(), resource, type);
}

int cuDevSmResourceSplitByCount(CuResource *parts, const unsigned *count, const CuResource *whole,
                                const CuResource *rest, unsigned flags, unsigned multiprocessors) {
    REQUIRE(*count == 1 && !rest && !flags && multiprocessors <= whole->multiprocessors);
    return cuGreenCtxGetDevResource(multiprocessors, parts, whole->type);
}

int cuDevResourceGenerateDesc(uintptr_t *description, const CuResource *resources, unsigned count) {
    REQUIRE(count == 1);
    *description = resources->multiprocessors;
    return 0;
}

int cuGreenCtxCreate(uintptr_t *partition, uintptr_t description, int device, unsigned flags) {
    REQUIRE(device == 0 && flags == 1);
    *partition = description;
    return 0;
}
