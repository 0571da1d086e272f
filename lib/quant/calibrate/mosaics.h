// Lays pictures side by side, for a model that sums or counts across them and whose plans will take larger ones.
#pragma once
#include "quant/calibrate/lengths.h"

// As join_samples. A result's length is the longest side. None is made unless `max_shapes` has a larger picture.
bool join_pictures(Network *network, const KeptSamples *kept, const Shapes *max_shapes, JoinRequest *requests,
                   int count, Error *err);
