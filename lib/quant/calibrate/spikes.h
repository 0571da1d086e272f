// An input's values may have a heavy tail, as counts and prices do. A few samples then miss the values that cause most
// of the error, so calibration also counts copies in which one value is as large as is to be expected.
#pragma once
#include "quant/calibrate/kept.h"
#include "quant/calibrate/observe.h"

// Tries the copies on the observer. There are none for an input whose tail is light, or which the samples show well.
bool count_spiked_samples(Observer *observer, const KeptSamples *samples, Error *err);
