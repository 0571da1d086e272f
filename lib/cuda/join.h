// Runs of neighbouring kernels that one launch can do, with the tensors between them kept on the chip.
#pragma once
#include "cuda/body.h"

// Marks the runs, with Kernel.joined. Each is the longest that a joining tactic takes, from its first kernel.
void join_kernels(Site *site);

// How many kernels from `first` on each joining tactic can do in one launch; 0 or 1 for no run.
int chain_span(Site *site, const Kernel *first, int most);

int run_span(const Site *site); // of the run that the site's kernel starts
bool kernel_stores_to(const Kernel *kernel, int buffer);
// Whether only the `span` kernels from `first` read the buffer, so that a joined launch need not write it.
bool is_private_to_run(const Program *program, const Kernel *first, int span, int buffer);
// The number of the body's store that is this tensor, or -1.
int find_store(const BodySummary *body, BodyTensor tensor);
