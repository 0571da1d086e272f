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
int norm_meeting_bytes(int rows, int parts); // of shared memory, for a meeting there
// Emits the product's body and the norm's, with the names, width and own stores of their options.
void norm_emit_bodies(Source *source, const Product *product, const ProductNorm *norm, BodyOptions body,
                      BodyOptions own);
// Emits them as `Body` and `Norm`, for tiles that each hold a part of a row.
void norm_emit(Source *source, const Product *product, const ProductNorm *norm, int tile_columns, int width);

// The load that a kernel's reductions along its last axis are the moments of, or NULL.
const Instruction *normed_load(const Kernel *kernel, bool *centred);
// The product with one more store, which hands another body the value of store `number` before it is rounded.
Kernel with_wide_store(Arena *arena, const Kernel *product, int number);
