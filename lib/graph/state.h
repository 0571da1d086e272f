// A state: an input and an output that a context keeps, so that each run starts from what the last one gave.
#pragma once
#include "graph/dim.h"

#define STATE_IS_FULL "the state is full: reset it, cut it back, or build the plan with a larger --max-state"

// What a run does to a state, as far as the graph proves.
typedef enum StateKind {
    STATE_REPLACED, // anything
    STATE_APPENDED, // adds to the end of its length axis, or makes it anew without reading it
    STATE_WRITTEN,  // writes at positions that the data gives
    STATE_HELD,     // leaves it as it is, or makes it anew without reading it
} StateKind;

typedef struct StateForm {
    StateKind kind;
    int row_axis, length_axis; // or -1
    int64_t capacity;          // the most positions along the length axis
    Shape initial;             // of its zeros after a reset. Each size is a constant, or a size of an ordinary input.
    Dim tokens, total; // of a decoder's cache, until it is tuned: the sizes of the new tokens and of the mask; or NULL
} StateForm;

// Whether it holds something for each token so far.
static inline bool state_is_cache(const StateForm *form) {
    return form->kind == STATE_WRITTEN || (form->length_axis >= 0 && dim_is(form->initial.dims[form->length_axis], 0));
}

// An appended state that is one buffer lies in it as if it were full.
static inline Shape state_pitches(const StateForm *form, Shape shape) {
    shape.dims[form->length_axis] = dim_int(shape.dims[0]->pool, form->capacity);
    return shape;
}

// A graph's state. The numbers are those of a parameter and a result of its top block.
typedef struct GraphState {
    int input, output;
    StateForm form;
} GraphState;
