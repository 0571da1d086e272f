// Some inputs, such as sound, have no limit, and are louder in some samples than in others. A few samples seldom
// include the loudest that the model will meet, so calibration also counts louder copies of its loudest.
#pragma once
#include "quant/calibrate/kept.h"
#include "quant/network/network.h"

// The logarithm of 1, to which sound is scaled. A few samples of it look log-normal, and do not show that ceiling.
enum { FULL_SCALE = 0 };

// Of the samples and of those that were joined from them, in the arena. None where a few samples' peaks reach a common
// limit, as pictures' do, or where enough were `counted`.
KeptSamples louder_samples(Arena *arena, const Network *network, const KeptSamples *samples, const KeptSamples *joined,
                           int64_t counted);
