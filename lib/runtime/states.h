// What a context holds of its states, and their part in a run. Shared by the files that implement engine.h.
#pragma once
#include "runtime/engine.h"

typedef struct HeldState {
    Tensor now;    // its sizes. It has no data.
    bool is_begun; // else the next run starts from zeros, of the sizes that its inputs then call for
} HeldState;

typedef struct HeldStates {
    HeldState *items;
    // By row: how many of the appended states' first positions are no longer the row's own. NULL when none are.
    int64_t *unused;
    void *on_host;        // what was last read
    int64_t first_length; // of appended states that have not begun: 0, unless they are being timed
    bool is_lost;         // a run failed on the device after it was counted
} HeldStates;

bool states_take_shapes(Context *context, Error *err);             // sets their symbols, once the inputs' are set
bool states_begin(Context *context, bool is_captured, Error *err); // gives zeros to those that have not begun
bool states_advance(Context *context, Error *err);                 // after a run
void states_close(Context *context);

// For states_edit.c.
bool state_is_pitched(const State *state);
// The sizes that it is laid out by, with no data.
Tensor state_room(const State *state, Tensor now);
bool fill_zeros(Context *context, char *start, size_t bytes, Error *err);
