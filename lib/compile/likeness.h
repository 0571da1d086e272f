// Tells whether a model's program has the structure and the precisions of one in an earlier plan.
#pragma once
#include "program/program.h"

// The error is the first difference. Weights and numbers may differ, and GPU code is not compared.
bool programs_are_alike(const Program *former, const Program *program, Error *err);
