// The widths of wgmma that a kernel uses.
#pragma once
#include "cuda/emit/source.h"

// Spells out what wgmma.cuh needs for each. A width may be listed twice, and 0 stands for none.
void wgmma_widths_emit(Source *source, const int *widths, int count);
