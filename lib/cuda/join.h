// What tactics ask of neighbouring kernels, to do them in one launch with the tensors between them kept on the chip.
#pragma once
#include "cuda/body.h"

bool kernel_stores_to(const Kernel *kernel, int buffer);
// Whether only the `span` kernels from `first` read the buffer, so that a joined launch need not write it.
bool is_private_to_run(const Program *program, const Kernel *first, int span, int buffer);
// The number of the body's store that is this tensor, or -1.
int find_store(const BodySummary *body, BodyTensor tensor);
