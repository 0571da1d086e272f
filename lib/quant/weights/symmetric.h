// Symmetric matrices, stored by rows on and below the diagonal. The work is cut into OpenMP tasks of fixed sizes, so
// threads that wait in the caller's parallel region share it, and their number does not change the rounding.
#pragma once
#include <stdbool.h>

// Keeps BLAS to one thread a call, as these functions need.
void blas_use_one_thread(void);

// Adds to `sums` [order, order] the outer product of each of `count` vectors, which lie `stride` apart.
void symmetric_add_products(float *sums, int order, const float *vectors, int count, int stride);
// Replaces the matrix by L, where it is L times L transposed. False when it is not positive definite.
bool symmetric_factor(float *matrix, int order);
