// Runs: `width` adjacent columns of one row, which generated code loads and stores as vectors where it can.
//
// Offsets are over axis 0, 1 and 2, which the code knows as `row`, `column` and `layer`. It also expects `count`, the
// elements of the run that exist.
#pragma once
#include "cuda/emit/source.h"

enum { AXIS_ROW, AXIS_COLUMN, AXIS_LAYER };
enum { BY_ROW = 1 << AXIS_ROW, BY_COLUMN = 1 << AXIS_COLUMN, BY_ELEMENT = BY_ROW | BY_COLUMN };

// A space seen as a matrix.
typedef struct Plane {
    Dim rows, columns;
    Dim axes[MAX_RANK]; // each of the space's axes, over the row and the column
} Plane;

// The axes in `column_axes` number the columns and the rest the rows, both in order, but for the axis `fastest_row`,
// which comes last among the rows. It may be -1.
Plane plane_make(DimPool *pool, const Shape *space, unsigned column_axes, int fastest_row);
// Sets positions[k] for each of `count` sizes, from a flat position among them.
void split_position(Dim flat, const Dim *sizes, int count, Dim *positions);

enum { MAX_BOUNDS = 2 * MAX_SPATIAL };

// Where a run is in memory.
typedef struct RunPlace {
    int buffer;
    DType type;
    Dim offset;
    Dim columns;
    int width;
    int bound_count; // an element exists, and else reads as 0, only if each position is from 0 to below its limit
    Dim positions[MAX_BOUNDS], limits[MAX_BOUNDS];
    const char *gathered; // or NULL: an element's own position, which moves it by `stride` each, and is checked
    bool gathered_varies; // along the run, with `i`
    Dim stride, limit;    // no limit, where it is known to be inside
} RunPlace;

// The bytes that one instruction can move, or 0 when the run's elements may not be adjacent.
int place_piece(const RunPlace *place);
int place_cost(const RunPlace *place); // of moving one run, in machine instructions, roughly
// Each writes one statement, for a `Packed<Type, width>` named `packed`.
void place_load(Source *source, Text *out, const RunPlace *place, const char *packed);
void place_store(Source *source, Text *out, const RunPlace *place, const char *packed);
void place_store_if_live(Source *source, Text *out, const RunPlace *place, const char *packed); // needs a `live`
// Writes a statement that declares `count` for the run at `column`.
void run_count(Source *source, Text *out, Dim columns, int width);
// Defines `Packed<Type, width> NAME(p, row, column, layer)`, which gives zeros outside the rows and columns.
void place_loader(Source *source, const char *name, const RunPlace *place, Dim rows, Dim layers);
