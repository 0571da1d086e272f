// Proves that a graph treats the rows of a batch apart.
#pragma once
#include "base/shapes.h"
#include "compile/analyses/batch.h"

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

// Where the proof for a fixed batch found the rows. Its layouts have the graph's own sizes.
typedef struct RowMap {
    int64_t rows; // 0 for a free batch
    Map layouts;
} RowMap;

RowMap map_rows(Graph *g); // of a graph whose rows are independent
// A value's layout as `reader` takes it, or with NULL as any does. SHARED where it holds no rows, and in a batch of
// one.
RowLayout row_map_find(const RowMap *map, const Value *reader, const Value *value);
