// The rules for short sums.
#pragma once
#include "compile/pass.h"

Value *join_sums(Pass *pass, Value *x);
Value *window_product_as_sum(Pass *pass, Value *x);
