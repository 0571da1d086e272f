// The algebra of a batch: where a value holds its rows, and what a size or an index does with them.
#pragma once
#include "graph/graph.h"

typedef struct Batch Batch;

enum { SHARED = -1 };

// Along `axis`, position (outer * rows + row) * inner + place belongs to `row`. Reshapes that merge the batch with
// other axes keep this form. The axis SHARED means that the value holds no rows.
typedef struct RowLayout {
    int axis;
    Dim inner; // in the batch's own pool
} RowLayout;

// The batch is the first axis of the first output, and with `all_first_axes` every free first axis of an input too.
// NULL where there is none. It works in a pool of its own, and adds nothing to the graph's.
Batch *batch_of(Arena *arena, const Graph *g, bool all_first_axes);
int64_t batch_fixed_rows(const Batch *batch); // 0 when their number is free
RowLayout batch_first_axis(const Batch *batch);

Dim batch_size_in(DimPool *pool, Dim size); // one of a fixed batch's own sizes, in the graph's pool

// These take the graph's sizes.
bool batch_counts_rows(Batch *batch, Dim size);
bool batch_ignores(Batch *batch, Dim size); // it is the same for any number of rows
bool batch_fits(Batch *batch, const Shape *shape, RowLayout layout);

// That each element of a value is a function of its own row's inputs, and of its index within that row.
// With the axis SHARED, that the value depends on no row, and not on their number.
typedef struct RowClaim {
    const Value *value;
    RowLayout layout;
} RowClaim;
typedef LIST(RowClaim) RowClaims;

// These take a value whose shape fits the layout.
bool batch_index_repeats(Batch *batch, const Value *x, RowLayout layout);    // an OP_INDEX is the same in every row
bool batch_constant_repeats(Batch *batch, const Value *x, RowLayout layout); // and an OP_CONSTANT
// Whether each row of a view or a gather reads its own row of the operand, and all at the same places within it, or
// all read the same elements. Adds the claims that this rests on.
bool batch_follow(Batch *batch, const Value *x, RowLayout layout, RowClaims *claims);
