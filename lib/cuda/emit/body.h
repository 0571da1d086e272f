// Generates a kernel's body as CUDA, for a template to use as its epilogue.
//
// The space is seen as a matrix: its last axis numbers the columns, and the others, flat, the rows. The code handles a
// run of WIDTH adjacent columns of one row. The caller keeps `row` below the number of rows, and `column` a multiple of
// WIDTH and below the number of columns; a run that passes the last column is cut short by the generated code.
//
//     struct Body {
//         static constexpr int WIDTH;
//         using Anchor = ...;  // i32, float, double, ..: the class of the anchor's result
//         struct Column;       // all that depends on the column alone, such as scales and biases: plain data
//         struct Row;          // all that depends on the row alone, its offsets included
//         struct Loads;        // what is read for each element, still packed: `Packed<Type, WIDTH> load0, load1, ..`
//         struct Results;      // what is stored, packed: `Packed<Type, WIDTH> store0, store1, ..`
//         static Column column(p, column);
//         static Row row(p, row);  // a body with FP32 reductions is given their results too, as an array
//         static Loads load(p, Row, column);
//         static Results compute(p, Row, Column, Loads, column, const Anchor *sums);
//         static void store(p, Row, column, Results, live = true); // a `live` is faster than an `if` around the call
//         static constexpr bool HAS_GAPS; // sums that are not finite must be done again: see gaps.h
//     };
//
// `finish_run<Body>(p, row, column, sums)` does all of that. Or a template can hoist `column` and `row`, and call
// `load` long before `compute`. One that moves some tensors itself, say through shared memory, leaves them out of
// `load` and `store` with the masks below, and fills `loads.loadN.words` or takes `results.storeN.words`.
#pragma once
#include "cuda/emit/run.h"

// A tensor that the body reads or writes for each element.
typedef struct BodyTensor {
    int buffer;
    DType type;
    // When the element is at offset + row * row_stride + column, in elements; else both are NULL.
    Dim offset, row_stride;
} BodyTensor;

// What a tactic needs to know of a body before it offers anything.
typedef struct BodySummary {
    Dim rows, columns;
    LIST(BodyTensor) loads, stores; // numbered as in Loads and Results
    int column_values;              // the registers that Column takes for each column
    int fixed_values;               // and for what varies with nothing
    bool column_is_constant;        // Body::column reads only weights, so it may run before wait_for_inputs
    bool reads_only_weights;        // so may Body::row and Body::load
    int element_bytes;              // read and written for each element
    int element_operations;         // roughly, the instructions for each element
} BodySummary;

typedef struct BodyOptions {
    const char *name;               // of the struct; NULL for "Body"
    const Kernel *kernel;           // NULL for the site's
    int width;                      // a power of two, up to 32
    unsigned own_loads, own_stores; // bit N: the template moves that tensor itself
    bool waits;                     // `column` calls wait_for_inputs, once it has asked for its weights
    const Plane *plane;             // NULL, or another way to see the space as a matrix
    bool joins_groups;              // the template multiplies other groups' channels by zeros
    bool singles; // add Single::column(p, column) for one column, and put_single(Column, place in the run, that)
} BodyOptions;

BodySummary body_summarize(Site *site, const Kernel *kernel);
BodySummary body_summarize_in(Site *site, const Kernel *kernel, Plane plane);
void body_emit(Source *source, const BodyOptions *options);
