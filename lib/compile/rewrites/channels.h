// The rule for convolutions that read a slice of channels, which the pass on scales often uncovers.
#pragma once
#include "compile/pass.h"

Value *read_slice_in_place(Pass *pass, Value *x);
