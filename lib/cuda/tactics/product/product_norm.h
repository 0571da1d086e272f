// A norm over the rows of a product, which the product's own launch can do: the host's side of product_norm.cuh.
#pragma once
#include "cuda/tactics/product/product.h"

typedef struct ProductNorm {
    Kernel kernel; // the norm, with the product's result as its anchor
    BodySummary body;
    int input;       // the product's store that it reads
    bool centred;    // a layer norm, and no RMS norm
    bool is_private; // nothing else reads that store
} ProductNorm;

// The kernel after the product, when it is such a norm; else NULL. Adds its work to the product's, for estimates.
const ProductNorm *norm_describe(Site *site, Product *product);
bool norm_fits(const Site *site, const Product *product, int tile_columns);
int norm_table_bytes(const ProductNorm *norm, int tile_columns, int width);
// Emits `Body` and all that product_norm.cuh needs. The grid must be a multiple of the tiles in a row.
void norm_emit(Source *source, const Product *product, const ProductNorm *norm, int tile_columns, int width);

// The load that a kernel's reductions along its last axis are the moments of, or NULL.
const Instruction *normed_load(const Kernel *kernel, bool *centred);
// The product with one more store, which hands another body the value of store `number` before it is rounded.
Kernel with_wide_store(Arena *arena, const Kernel *product, int number);
