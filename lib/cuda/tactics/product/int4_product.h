// Lets the other tactics run a product whose weights a plan keeps in 4 bits.
#pragma once
#include "cuda/tactics/tactic.h"

// Makes the site's variant unpack the kernel's weights into its workspace first, if it reads them in FP16. The kernel
// is one that the variant spans, and that the int4 tactic takes at the site's sizes.
void int4_unpack_first(Site *site, const Kernel *kernel);
double int4_unpack_time(const Site *site); // that this adds for the site's kernel
