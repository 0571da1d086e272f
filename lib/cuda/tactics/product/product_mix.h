// A kernel that mixes a product's columns within groups, which the product's own launch can do: a gated unit, a rotary
// embedding, or a norm of each head. This is the host's side of product_mix.cuh.
#pragma once
#include "cuda/tactics/product/product.h"

enum { MOST_MIX_INPUTS = 4 };

typedef struct ProductMix {
    Kernel kernel; // with each of its loads of the product's result as a numbered anchor
    Plane plane;   // its space as the product's rows
    int input_count;
    const int *sources[MOST_MIX_INPUTS]; // for each of its columns, the product's column that an input reads
    int group, result_group;             // the columns of the product, and of the kernel, that go together
    int width;                           // of runs, such that a thread holds all that it reads
    int reductions;                      // none, the sum of squares, or the sum and the sum of squared deviations
    int normed;                          // the columns that share those
    bool repeats_loads;                  // its other loads are the same for every group
    bool is_private;                     // nothing else reads the product's result
} ProductMix;

Plane plane_of_rows(const Shape *space, Dim rows, int64_t columns); // in the order of its points
bool mix_takes_result(const Product *product);                      // whether its body only stores a matrix of floats
// Sets a mix's kernel, inputs and reductions. False unless each row of the plane reads only that row of the result.
bool mix_read(const Site *site, const Kernel *next, Plane plane, const BodyTensor *result, ProductMix *mix);

// Whether the kernel after the product is such a one. Then it sets product->mix, and product->body sums up both bodies.
bool mix_describe(Site *site, Product *product);
bool mix_fits(const Product *product, int columns); // whether a quad of threads with so many has whole groups
// Emits the product's `Body`, or with a mix all that product_mix.cuh needs, and defines HAS_MIX.
void product_emit_body(Source *source, const Product *product, int width);

// Moves each product whose first reader may be such a kernel to just before it. In a decoder its other
// readers come next.
void mix_reorder(Program *program);
