// Copies between Triton's buffers and an instance's own, wherever each lies.
#pragma once
#include "plugin.h"
#include "runtime/cuda/driver.h"

// Bytes in the memory of a GPU, or with QUENCH_CPU in the host's.
typedef struct Region {
    char *data;
    size_t bytes;
    int device;
} Region;

// Starts as {0}. Copies that touch a GPU are queued on one stream, and the instance's runs go on it too.
typedef struct Mover {
    Gpu gpu;
    CuStream stream; // NULL until a GPU is met
} Mover;

bool mover_use_gpu(Mover *mover, int gpu, Error *err);             // the first one stays
bool mover_copy(Mover *mover, Region to, Region from, Error *err); // from.bytes of them
bool mover_wait(Mover *mover, Error *err);
// Makes `held`, which starts with only its device, at least this long. Its contents are lost.
bool mover_reserve(Mover *mover, Region *held, size_t bytes, Error *err);
void mover_release(Mover *mover, Region *held);
void mover_close(Mover *mover);

static inline Region span_part(Region span, size_t start, size_t bytes) {
    return (Region){span.data + start, bytes, span.device};
}
