// Finds, in a graph as it was lowered, the elements that belong to padding: to tokens that the inputs mask out as keys
// for every query of every attention. No name and no size is taken as a sign: tokens are followed by their indices.
#pragma once
#include "graph/build.h"

// The tokens of one or more attentions.
typedef struct TokenSet {
    Value *real;        // bool [sequences, length]; NULL when some attention sees them all
    const Value *input; // the first that its masks are computed from
} TokenSet;

typedef struct Places {
    Graph *g;
    LIST(TokenSet) sets;
    int value_count;       // when they were found
    struct Traced *places; // by id
} Places;

// All of these may fail the graph, and leave its results as they are.
Places find_places(Graph *g);
// Bool, of the shape of x: which elements belong to no padding token. NULL when that is true of all.
Value *real_elements(const Places *places, Value *x);
// Whether padding tokens of x can reach other tokens or an output's sum, as in a mean that ignores the mask.
bool padding_spreads(const Places *places, Value *x);
bool only_marks_padding(const Places *places, const Value *input); // it feeds a mask, and not the keys
