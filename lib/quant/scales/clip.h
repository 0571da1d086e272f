// The scale methods: each picks from a histogram the largest magnitude to keep.
#pragma once
#include <stdint.h>

enum { INT8_LEVELS = 127 }; // from zero to the largest magnitude

typedef enum Method { METHOD_AUTO, METHOD_MAX, METHOD_PERCENTILE, METHOD_ENTROPY, METHOD_MSE } Method;
#define METHOD_NAMES "auto|max|percentile|entropy|mse"

// `histogram` is by the top 16 bits of each float. The result is the upper edge of a bin, or 0 when all are 0.
float clip_range(const int64_t *histogram, Method method);
