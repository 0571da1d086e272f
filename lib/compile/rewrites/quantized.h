// What the pass on scales needs of the one on 8-bit products.
#pragma once
#include "compile/pass.h"

// For `x`, which stands for a convolution of signed steps less what each border owes a zero point of -128: a
// convolution of unsigned steps, which owes nothing. Else NULL.
Value *unsigned_convolution(Pass *pass, Value *x);
