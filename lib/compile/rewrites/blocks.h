// The rules for convolutions of an image whose blocks of pixels have been made channels.
#pragma once
#include "compile/pass.h"

Value *blocks_as_taps(Pass *pass, Value *x); // once the Q and DQ between its slices have cancelled
Value *blocks_without_borders(Pass *pass, Value *x);
