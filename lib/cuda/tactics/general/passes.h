// Generates the body of a kernel that has reductions, as passes over the reduced axes.
#pragma once
#include "cuda/emit/emitter.h"

typedef struct Passes {
    int count;      // that end in reductions
    int reductions; // in all
    bool has_tail;  // elements are stored in one more pass, after the last reduction
    int *levels;    // for each instruction, the passes that must have ended before it is known
} Passes;

Passes passes_find(Arena *arena, const Emitter *e);
// Defines reduce_body for reduce.cu. When the row is `held`, a thread's share of it stays in registers.
void passes_emit(Emitter *e, const Passes *passes, bool held);
// Defines stream_body for stream.cu, which holds rows too, and needs two passes or more.
void passes_emit_stream(Emitter *e, const Passes *passes);
bool passes_is_fixed(const Emitter *e, int at);        // a number, or a weight that is the same in every row
bool passes_is_byte_maximum(const Emitter *e, int at); // a reduction that can work on packed bytes: an 8-bit max pool
