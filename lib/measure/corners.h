// Finds where a timed plan loses its time, and says what a user can do about it.
#pragma once
#include "base/json.h"

// `kernels` are those of kernels_describe, with their times and limits. The result has the longest first.
json_t *corners_find(const json_t *kernels);
// The sum of the least times that the card's compute and memory rates allow the kernels, in milliseconds.
double corners_limit(const json_t *kernels);
void corners_table(Text *text, const json_t *corners);
