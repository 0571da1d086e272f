// The driver tells host memory from each GPU's by its address, so one call makes every kind of copy.
#include "triton/mover.h"

#include <stdlib.h>
#include <string.h>

bool mover_use_gpu(Mover *mover, int gpu, Error *err) {
    if (mover->stream) return true;
    if (!gpu_find(&mover->gpu, gpu, err) || !gpu_open(&mover->gpu, err)) return false;
    GpuVisit visit = gpu_enter(&mover->gpu);
    CuResult result = mover->gpu.stream_create(&mover->stream, CU_STREAM_NON_BLOCKING);
    gpu_leave(visit);
    return gpu_check(&mover->gpu, result, "make a stream", err);
}

bool mover_copy(Mover *mover, Region to, Region from, Error *err) {
    if (!from.bytes) return true;
    if (to.device == QUENCH_CPU && from.device == QUENCH_CPU) return memcpy(to.data, from.data, from.bytes);
    if (!mover_use_gpu(mover, MAX(to.device, from.device), err)) return false;
    GpuVisit visit = gpu_enter(&mover->gpu);
    CuResult result = mover->gpu.copy((CuAddress)to.data, (CuAddress)from.data, from.bytes, mover->stream);
    gpu_leave(visit);
    return gpu_check(&mover->gpu, result, "copy a tensor", err);
}

bool mover_wait(Mover *mover, Error *err) {
    if (!mover->stream) return true;
    GpuVisit visit = gpu_enter(&mover->gpu);
    CuResult result = mover->gpu.stream_synchronize(mover->stream);
    gpu_leave(visit);
    return gpu_check(&mover->gpu, result, "copy a tensor", err);
}

// It grows by doubling, as releasing a GPU's memory stalls every stream.
bool mover_reserve(Mover *mover, Region *held, size_t bytes, Error *err) {
    if (held->data && bytes <= held->bytes) return true;
    bytes = MAX(MAX(bytes, 1), 2 * held->bytes);
    mover_release(mover, held);
    if (held->device == QUENCH_CPU) {
        if (!(held->data = malloc(bytes))) return error_out_of_memory(err, bytes);
    } else {
        GpuVisit visit = gpu_enter(&mover->gpu);
        CuAddress address;
        bool allocated = gpu_allocate(&mover->gpu, &address, bytes, err);
        gpu_leave(visit);
        if (!allocated) return false;
        held->data = (char *)address; // NOLINT(*-int-to-ptr)
    }
    held->bytes = bytes;
    return true;
}

void mover_release(Mover *mover, Region *held) {
    if (held->device == QUENCH_CPU) {
        free(held->data);
    } else if (held->data) {
        GpuVisit visit = gpu_enter(&mover->gpu);
        mover->gpu.release((CuAddress)held->data);
        gpu_leave(visit);
    }
    *held = (Region){.device = held->device};
}

void mover_close(Mover *mover) {
    if (!mover->stream) return;
    GpuVisit visit = gpu_enter(&mover->gpu);
    mover->gpu.stream_destroy(mover->stream);
    gpu_leave(visit);
}
