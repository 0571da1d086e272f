// Turns a body's instructions into CUDA statements for one run, each when it is first needed.
//
// A value that varies along the run is an array, indexed by `i`. When a thread handles several runs at once, a value
// that differs among them has a further index, `k`.
#pragma once
#include "cuda/emit/run.h"

typedef struct Emitted {
    Dim offset;       // over the plane
    unsigned varies;  // BY_ROW and BY_COLUMN
    int steady;       // it is the same throughout each run of up to this many columns
    const char *name; // NULL while it is not in scope
    bool reduced;     // it comes of a reduction
    bool packed;      // `name` is a Packed of the instruction's type
} Emitted;

typedef struct Emitter {
    Source *source;
    const Program *program;
    const Kernel *kernel;
    Plane plane;
    int width;
    unsigned repeated; // the coordinate in which the thread's RUNS runs differ, or 0 when it has one
    Text *out;
    Emitted *values; // one for each instruction
} Emitter;

// `reduced` is the coordinate that reductions run along, or 0. `source` may be NULL, to only ask about the body.
Emitter emitter_make(Site *site, Source *source, const Kernel *kernel, Plane plane, int width, unsigned reduced);
static inline const Instruction *emitter_instruction(const Emitter *e, int at) { return &e->kernel->body.items[at]; }

// How many values the instruction has in a run: one, where they would all be the same.
static inline int emitter_lanes(const Emitter *e, int at) { return e->values[at].steady >= e->width ? 1 : e->width; }

// The widest run that suits the types of the tensors that vary in all of these ways.
int emitter_best_width(const Emitter *e, unsigned varying);
double emitter_traffic(const Site *site, const Emitter *e); // the bytes that the body moves, at the site's sizes
int instruction_cost(const Kernel *kernel, const Instruction *instruction); // in machine instructions, roughly
RunPlace emitter_place(const Emitter *e, int at);                           // of a load or store
void emitter_forget(Emitter *e, unsigned varying); // takes the values that vary in any of these ways out of scope
const char *emitter_value(Emitter *e, int at);     // an expression for its element `i` of run `k`
// Loads the weights that do not vary in any of these ways while the kernel ahead still runs, then waits for it.
void emitter_await_inputs(Emitter *e, unsigned varying);
// Whether an instruction loads a weight, at a place that varies in none of those ways.
bool emitter_loads_weight(const Emitter *e, int at, unsigned varying);
void emitter_pack(Emitter *e, int store, const char *packed);   // sets a Packed to what the instruction stores
void emitter_store(Emitter *e, int store, const char *only_if); // packs and stores; `only_if` may be NULL

// An expression for a scalar operation on a type's class. It defines the function that it calls, if need be.
const char *scalar_call(Source *source, Scalar op, DType type, bool approximate, const char *const *operands);
const char *scalar_conversion(Source *source, Scalar op, DType from, DType to, const char *operand);
// Defines `struct NAME` with `Value`, `identity()` and `apply(a, b)`. SCALAR_CAST gives b.
void scalar_combiner(Source *source, const char *name, Scalar op, DType type);
