// The rules for gathers.
#pragma once
#include "compile/pass.h"

Value *windows_as_view(Pass *pass, Value *x);
Value *gather_before_widening(Pass *pass, Value *x);
Value *gather_before_cast(Pass *pass, Value *x);
Value *gather_both_axes(Pass *pass, Value *x);
Value *join_tables(Pass *pass, Value *x);
