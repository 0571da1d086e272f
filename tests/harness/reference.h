// Evaluates a graph plainly, one element at a time, as primitive.h defines it.
//
// Each element comes with a bound on how far a correct back end may be from it. Roundings add to the bound, and
// operations pass it on, so a quantized value may be a step off only where it lies at the edge of a step.
#pragma once
#include "graph/graph.h"

typedef struct Expected {
    Tensor shape; // has no data
    int64_t count;
    Number *numbers;
    double *errors; // INFINITY where anything goes
} Expected;

// Relative errors that a program is allowed beyond those of its types.
typedef struct Leeway {
    double floats;    // of every float operation, as when FP32 runs as FP16
    double functions; // of exp, tanh and the like
    double sums;      // of products, relative to the sum of the terms' sizes
} Leeway;

typedef struct Reference {
    Graph *g;
    Arena *arena;
    Leeway leeway;
    int64_t *symbols, *sizes; // sizes: by Dim id
    int *found_in, finds;
    Expected **values; // by Value id; a branch's or a loop's is the array of its results
} Reference;

// One Expected for each output. `symbols` holds the inputs' sizes. Fails the graph as a run would fail.
Expected *reference_run(Graph *g, Arena *arena, const Tensor *inputs, const int64_t *symbols, Leeway leeway);

// Between the reference's files.
Expected *reference_value(Reference *r, const Value *x);
int64_t reference_size(Reference *r, Dim size);
double rounding_error(const Reference *r, DType type, double size); // of one operation that gives a number of this size
void position_of(const Tensor *shape, int64_t index, int64_t *position);
int64_t index_of(const Tensor *shape, const int64_t *position);
void reference_apply(const Reference *r, Scalar op, const Expected *const *operands, const int64_t *indices,
                     Expected *out, int64_t at);
void reference_anchor(Reference *r, const Value *x, Expected *out); // and reductions
