// A TensorRT calibration cache.
#include "../statistics.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    Arena arena = {0};
    Error err;
    Statistics *statistics = statistics_new(&arena);
    if (tensorrt_cache_read(statistics, data, bytes, &err)) use_statistics(&arena, statistics);
    arena_free(&arena);
    return 0;
}
