// TensorRT's calibration cache: a header line, then `name: 3c010a14`, the bits of a tensor's float32 scale.
#pragma once
#include "quant/calibrate/statistics.h"
#include "quant/scales/clip.h"

// Adds each tensor's range to the statistics, as its peak.
bool tensorrt_cache_read(Statistics *statistics, const void *data, size_t bytes, Error *err);
bool tensorrt_cache_write(const Statistics *statistics, Method method, Output *output, Error *err);
