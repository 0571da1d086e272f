// What the files that implement the algebra of a batch share.
#pragma once
#include "compile/analyses/batch.h"

// Each expression is restated twice: for any row of a batch of several, and for the first row of the smallest batch.
// What comes out the same in both is steady: it depends on neither the row nor the number of rows.
typedef enum RowCase { ANY_ROW, FIRST_ROW, CASE_COUNT } RowCase;

// The parts of a position along the axis that holds the rows, numbered after a tensor's own axes.
enum { OUTER_AXIS = MAX_RANK, ROW_AXIS, PLACE_AXIS, FIRST_SPARE_AXIS, AXIS_LIMIT = 31 };

// An element of a value.
typedef struct RowPoint {
    Dim at[CASE_COUNT][MAX_RANK];
} RowPoint;

typedef struct Restated {
    Dim dim;
    int visit; // the one that it holds for, if it depends on axes
} Restated;

struct Batch {
    DimPool *pool;
    Dim rows[CASE_COUNT], row[CASE_COUNT];
    Restated *restated[CASE_COUNT]; // the graph's nodes, by id
    const Dim *at;                  // what the axes stand for in this visit
    int visit;
};

// A size or an index of the graph, in the batch's pool. `point` may be NULL for a size.
Dim batch_restate(Batch *batch, RowCase which, Dim a, const RowPoint *point);
Dim batch_quotient(const Batch *batch, Dim a, Dim b);
// How many times an axis of this size goes through all rows; NULL unless that is a whole and steady number.
Dim batch_outer_count(Batch *batch, Dim size, Dim inner);
