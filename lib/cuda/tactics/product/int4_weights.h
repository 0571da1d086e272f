// Weights that a model keeps in 4 bits, and a plan does too: the host's side of int4.cuh.
//
// The graph has an ordinary 16-bit product whose constant operand is a dequantization. The tactic for few rows reads
// what that reads. Where it serves the smallest sizes, the 16-bit weights are never stored: int4_unpack.cu makes them
// for others.
#pragma once
#include "compile/analyses/dequantized.h"
#include "cuda/tactics/product/product.h"

enum { MOST_FEW_ROWS = 16 }; // that its blocks take at once

typedef struct Int4Weights {
    Dequantized form; // as as_nibbles gives it
    int group;
    bool has_zeros; // that differ
    double fixed_zero;
} Int4Weights;

bool int4_describe(Graph *g, const Product *product, Int4Weights *weights);
int int4_unit_factor_bytes(const Int4Weights *weights); // the scales and zero points of one unit of one column
void int4_emit(Source *source, const Product *product, const Int4Weights *weights);

bool int4_is_kept(Site *site, const Kernel *kernel); // whether the kernel is a product with such weights
// Makes the site's variant unpack the kernel's weights into its workspace first, if it reads them in 16 bits. The
// kernel is one that the variant spans.
void int4_unpack_first(Site *site, const Kernel *kernel);
double int4_unpack_time(const Site *site); // that this adds for the site's kernel
