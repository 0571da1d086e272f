// The rules for gathers, in the pass on scales.
#pragma once
#include "compile/pass.h"

Value *gather_before_widening(Pass *pass, Value *x);
Value *gather_both_axes(Pass *pass, Value *x);
Value *join_tables(Pass *pass, Value *x);
