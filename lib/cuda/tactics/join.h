// What tactics ask of neighbouring kernels, to do them in one launch with the tensors between them kept on the chip.
#pragma once
#include "cuda/emit/body.h"

bool kernel_gathers(const Kernel *kernel);
int kernel_reads_from(const Kernel *reader, const Kernel *writer); // how often it reads what the other stores
// The number of the body's store that is this tensor, or -1.
int find_store(const BodySummary *body, BodyTensor tensor);
