// Rules that gather constant factors and terms, so that scales, biases, smoothing and normalization together cost one
// multiply-add for each tensor that is read.
#pragma once
#include "compile/pass.h"

Value *one_multiply_add(Pass *pass, Value *x);  // after a product
Value *simplify_quantize(Pass *pass, Value *x); // before a SATURATE; drops one that only undoes a dequantizing
// Where x is a constant factor and shift of a converted tensor, gives that tensor and sets those; else NULL.
Value *narrow_source(Pass *pass, Value *x, Value **scale, Value **shift);
