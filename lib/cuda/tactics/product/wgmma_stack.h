// Consecutive products that each take whole rows from the one before, as wgmma_stack.cu runs them.
#pragma once
#include "cuda/tactics/product/product_norm.h"

enum { MOST_STACK_LAYERS = 4 };

typedef struct StackLayer {
    Product product;
    const ProductNorm *norm; // the kernel after it, or NULL
    int link;                // the store of its result that the next layer reads
    int span;                // the kernels from the stack's first to its own last
} StackLayer;

// A tensor that one normed layer stores and a later one loads, and that is needed nowhere outside the stack.
typedef struct StackResidual {
    int writer, reader; // layers; the reader is 0 if there is none
    bool is_of_norm;    // the writer's norm stores it, and not its product
    int store;
    DType type;
} StackResidual;

typedef struct Stack {
    StackLayer layers[MOST_STACK_LAYERS];
    int count;
} Stack;

// The body whose stores are the layer's results.
static inline const BodySummary *stack_result(const StackLayer *layer) {
    return layer->norm ? &layer->norm->body : &layer->product.body;
}

// The longest stack that starts at the site's kernel, which may have no layers. Any first part of it is one too.
Stack stack_describe(const Site *site);
// Whether the next layer's product is all that reads the linked store, so that it need not reach memory.
bool stack_keeps_link(const Site *site, const Stack *stack, int layer);
StackResidual stack_residual(const Site *site, const Stack *stack);
