// Loops written as a function that builds one pass. Short ones of fixed length are unrolled.
#pragma once
#include "lower/compose.h"

enum { MAX_UNROLLED = 8 };

typedef struct Iteration {
    void *context;
    Dim number;     // from 0
    Values carried; // to be replaced by their next values; their sizes may change, but not their ranks
    Values stacked; // to be added to: each is stacked along a new first axis
    Dim again;      // to be set to a flag, if the loop may stop early
} Iteration;

// `build` may be called more than once for one pass. Returns the last carried values, then the stacks.
Values repeat(Graph *g, Dim trips, Values initial, void (*build)(Graph *g, Iteration *iteration), void *context);
// The same, but never unrolled.
Values repeat_rolled(Graph *g, Dim trips, Values initial, void (*build)(Graph *g, Iteration *iteration), void *context);

Dim new_counter(Graph *g, Dim trips);
bool sized_in_body(const Value *x, Dim counter);

Values values_of(Graph *g, Value *const *values, int count);
#define VALUES(g, ...) values_of(g, (Value *[]){__VA_ARGS__}, COUNT_OF(((Value *[]){__VA_ARGS__})))

// Joins stacks along their first axis, padding the other axes with zeros to the largest sizes.
Value *concat_padded(Graph *g, Values stacks);
Value *empty_stack(Graph *g, DType type, int element_rank);
