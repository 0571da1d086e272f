// What the tactics share for the primitives with dense operands and no body: scan, sort, scatter and histogram.
#pragma once
#include "cuda/emit/emitter.h"

// Of a tensor [outer, length, inner], or [outer, length].
static inline Dim element_count(const Access *x) { return shape_count(x->offset->pool, &x->shape); }
static inline Dim inner_size(const Access *x) {
    return x->shape.rank > 2 ? x->shape.dims[2] : dim_int(x->offset->pool, 1);
}
static inline Dim line_count(const Access *x) { return dim_mul(x->shape.dims[0], inner_size(x)); }

// Offers a candidate at the time that the memory takes: no two of a kernel's compete.
void dense_offer(Site *site, Dim guard, int choice, const char *name);
Source *dense_source(Site *site, const Access *x, const Access *out); // starts one with `Element`, p.x and p.out
void dense_operand(Source *source, const char *name, const Access *access);
// Defines `NAME(p, outer, at, inner)`, which gives an element, as stored, of a tensor with any strides.
void dense_reader(Source *source, const char *name, const Access *access);
