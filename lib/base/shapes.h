// Input shapes as users give them, such as ids:1x128,mask:1x128, and the inputs that they must fit.
#pragma once
#include "base/arena.h"
#include "base/dtype.h"

#include <jansson.h>

// One axis of an input. It is fixed when low == high.
typedef struct InputAxis {
    int64_t low, typical, high; // `high` is INT64_MAX when nothing bounds it
    const char *symbol;         // free axes with equal symbols have equal sizes; may be NULL
} InputAxis;

// What a model or a plan takes.
typedef struct InputSpec {
    const char *name;
    DType type;
    int rank;
    InputAxis axes[MAX_RANK];
    int64_t index_limit;    // when it is known to index a table, the table's length; else 0
    bool by_rows;           // its first axis is a batch whose rows are proved independent: see compile/analyses/rows.h
    const Tensor *fallback; // its default value, or NULL. The inputs that have one come last.
} InputSpec;

typedef LIST(InputSpec) InputSpecs;

static inline InputAxis fixed_axis(int64_t size) { return (InputAxis){.low = size, .typical = size, .high = size}; }
static inline InputAxis free_axis(const char *symbol) { return (InputAxis){0, 1, INT64_MAX, symbol}; }

// Sizes that a model gives one name, and that need not be equal, have the symbols NAME, NAME#2 and so on.
bool symbols_are_akin(const char *a, const char *b); // they have one NAME

int inputs_required(const InputSpecs *inputs);                            // how many have no default
const InputSpec *inputs_find(const InputSpecs *inputs, const char *name); // NULL when absent
bool inputs_lack(const InputSpecs *inputs, const char *name, Error *err); // the error for that, with the nearest name
bool inputs_have_rows(const InputSpecs *inputs);                          // any is `by_rows`
bool input_takes(const InputSpec *input, int rank, const int64_t *dims);

typedef struct NamedShape {
    const char *name;
    int rank;
    int64_t dims[MAX_RANK];
} NamedShape;

typedef LIST(NamedShape) Shapes;

// Any of the three may be empty, or leave an input out.
typedef struct ShapeRanges {
    Shapes min, opt, max;
} ShapeRanges;

// A name may hold colons or be quoted, and "scalar" or nothing is the shape of rank 0. NULL gives no shapes.
bool shapes_parse(Arena *arena, const char *text, Shapes *shapes, Error *err);
const NamedShape *shapes_find(const Shapes *shapes, const char *name); // NULL when absent
// Each shape names an input and fits it. A wrong name suggests the nearest, and a missing comma is pointed at.
bool shapes_check(const Shapes *shapes, const InputSpecs *inputs, Error *err);
// Sets *size if checked shapes give one for this axis, or for another of its symbol. Two that differ are an error.
// Failing that, it takes the first for a symbol that is akin.
bool shapes_size(const Shapes *shapes, const InputSpecs *inputs, const InputSpec *input, int axis, int64_t *size,
                 Error *err);

// The ranges in a record's `shapes`, after each text that is not NULL has been stored there.
bool shape_ranges_read(Arena *arena, json_t *record, const char *min, const char *opt, const char *max,
                       ShapeRanges *ranges, Error *err);
// Checks the ranges and narrows the inputs' free axes to them, along with every axis of the same symbol.
// Without `opt`, the typical size is that of `max`, else that of `min`.
bool shape_ranges_apply(const ShapeRanges *ranges, InputSpecs *inputs, Error *err);

const char *dims_text(Arena *arena, int rank, const int64_t *dims); // 1x3x224x224, or scalar
const char *shapes_text(Arena *arena, const Shapes *shapes);        // as shapes_parse takes them; NULL for none
const char *input_text(Arena *arena, const InputSpec *input);       // float32 [batch 1..8, 3, 224, 224]
