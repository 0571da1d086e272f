// Weights [columns, length] of 4 bits in the order that a GPU's products read them, which a lookup can read too.
#pragma once
#include "graph/build.h"

static inline int nibble_offset(DType steps) { return steps == TYPE_I4 ? 8 : 0; } // stored nibbles count from 0

Value *nibbles_of(Graph *g, Value *steps); // as U8
Value *paired_nibbles(Graph *g, Value *low, Value *high);
Value *stored_nibbles(Graph *g, Value *steps); // two to a byte, as cuda/tactics/product/int4.cuh describes
// Element `place` of each of the columns, as U8. The place is over the axes of `columns`.
Value *look_up_nibbles(Graph *g, Value *steps, Value *columns, Dim place);
