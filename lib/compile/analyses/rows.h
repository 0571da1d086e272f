// Proves that a graph treats the rows of a batch apart.
#pragma once
#include "base/shapes.h"
#include "graph/graph.h"

// The claim: along the first axis, row i of every output is one function of row i of the inputs `by_rows` and of the
// whole of the others. That function depends on neither i nor the number of rows. A batch may then be cut, joined,
// reordered or padded, and no row's result changes.
typedef struct Rows {
    bool independent;
    bool *by_rows;        // for each input; all false without the proof
    const char *obstacle; // without the proof, the model's node at which it failed; may be NULL
} Rows;

// Leaves the graph as it is. The result lives in the graph's arena.
Rows find_rows(Graph *g);
// Sets `by_rows` in descriptions of the graph's inputs, which are in the graph's order.
void mark_rows(Graph *g, InputSpecs *inputs);
