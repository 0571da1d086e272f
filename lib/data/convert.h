// Conversions between element types, for samples.
#pragma once
#include "base/dtype.h"
#include "base/error.h"

// Losing more than rounding is an error that shows the value. The elements are aligned for their types.
bool elements_convert(DType from, const void *in, DType to, void *out, int64_t count, Error *err);
bool elements_are_finite(DType type, const void *data, int64_t count);
