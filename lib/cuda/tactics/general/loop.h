// Takes the passes of a counted loop off the host, which would otherwise start each one and copy what it carries.
#pragma once
#include "cuda/tactics/tactic.h"

// If the site's segment is the body of a counted loop, gives the first kernel code that does so, and changes the loop's
// steps to match. `step` is the segment's, and `microseconds` its time kernel by kernel.
//
// The code is a bundle that repeats, which the site's variant is used for; or else it has only its `repeat` set.
KernelCode *loop_take_over(Site *site, int step, double microseconds);
bool loop_is_one_launch(const KernelCode *code); // of a segment's first kernel
