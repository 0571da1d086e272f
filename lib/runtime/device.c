// Names devices, and finds them.
#include "runtime/device.h"

#include "runtime/backend.h"

#include <stdlib.h>
#include <string.h>

bool device_parse(const char *text, int *device, Error *err) {
    const char prefix[] = "cuda:";
    if (!text || !strcmp(text, "cpu") || !strcmp(text, "cuda")) {
        *device = !text ? DEVICE_ANY : !strcmp(text, "cpu") ? DEVICE_CPU : 0;
        return true;
    }
    const char *number = strncmp(text, prefix, strlen(prefix)) ? text : text + strlen(prefix);
    size_t digits = strspn(number, "0123456789");
    if (digits < 1 || digits > 4 || number[digits]) {
        error_set(err, "\"%s\" is no device", text);
        return error_hint(err, "cpu, cuda, or cuda:N for GPU number N");
    }
    *device = (int)strtol(number, NULL, 10);
    return true;
}

bool device_resolve(int *device, int *sm, Error *err) {
    if (*device < DEVICE_ANY) return error_set(err, "there is no device number %d", *device);
    bool is_unusable;
    *sm = *device == DEVICE_CPU ? 0 : cuda_device_sm(MAX(*device, 0), &is_unusable, err);
    if (*device == DEVICE_ANY) *device = *sm ? 0 : DEVICE_CPU;
    return *sm || *device == DEVICE_CPU;
}

bool driver_is_unusable(Error *cause) {
    bool is_unusable;
    cuda_device_sm(0, &is_unusable, cause);
    return is_unusable;
}

const char *device_text(Arena *arena, int device) {
    return device < 0 ? "cpu" : arena_printf(arena, "cuda:%d", device);
}

const char *target_text(Arena *arena, int sm) { return sm ? arena_printf(arena, "sm_%d", sm) : "cpu"; }
