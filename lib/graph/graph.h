// A graph of primitives. Values are immutable and shared: building the same one twice gives the same pointer.
//
// A graph lives in one arena. Code that builds one runs under graph_try, and graph_fail jumps straight back there, so
// builders never return NULL and their callers check nothing.
#pragma once
#include "graph/primitive.h"
#include "graph/state.h"

#include <setjmp.h>

typedef struct Value Value;
typedef struct Block Block;
typedef LIST(Value *) Values;

struct Value {
    Op op;
    DType type;
    Shape shape;
    int id; // the order of creation, which is also an order of execution
    int input_count;
    Value **inputs; // an absent optional one is NULL
    Attributes attributes;
    Dim *index;   // VIEW, GATHER: a position for each axis of inputs[0], over this value's axes. INDEX: the element.
    Dim *inverse; // a VIEW that only rearranges: a position for each of its axes, over inputs[0]'s axes. Else NULL.
    const void *data;        // CONSTANT, and any constant value once folded; at any alignment
    struct Control *control; // host steps
    bool constant;           // of static shape and computed from constants alone. It is folded only when someone asks.
    Block *block;            // NULL for a constant
    const char *origin;      // the model's node that it came from
};

// What block_values last found, and from which results and steps. Each pass asks several times.
typedef struct Listing {
    Arena *arena; // the graph's
    Values roots, values;
} Listing;

// Values that run together: the whole graph, a branch or a loop body. A block may read the values around it.
struct Block {
    Block *parent;
    Values parameters; // the graph's inputs, or a loop's carried values
    Values steps;      // its host steps, which run whether or not a result needs them
    Values results;
    int first_symbol; // those from this number on were made after it opened
    Map shared;       // its values, by what they are
    Listing *listing;
};

// The inputs of an IF or LOOP are a loop's initial values, then all that its blocks read from outside.
typedef struct Control {
    Dim condition;       // CHECK; IF: blocks[0] runs unless it is 0; LOOP: after a pass, stops when it is 0
    const char *message; // CHECK
    int first_symbol;    // READ; IF: those from this number on are its results' own sizes
    Dim counter, trips;  // LOOP: a symbol that counts finished passes, and the most to run
    Block *blocks[2];
    Shape *result_shapes;
} Control;

typedef LIST(const char *) Names;

// A pass of a loop, whether or not that is unrolled.
typedef struct LoopPass {
    const struct LoopPass *outer;
    Dim number;
} LoopPass;

typedef struct Graph {
    Arena arena;
    DimPool *dims;
    Block *top, *block;              // the outermost block, and the one that new values go to
    Names input_names, output_names; // of top's parameters and results
    LIST(GraphState) states;         // the pairs of those that a context keeps
    Map defaults;                    // by name: the Tensor that an input has unless it is given. Such inputs come last.
    Names frozen;                    // the model's inputs whose defaults have become constants
    Map named;                       // the model's top-level tensors by name, as lowered; rewrites leave it behind
    const char *origin;              // given to new values
    const LoopPass *pass;            // the innermost that is being built, or NULL
    int value_count;
    Map shared;
    jmp_buf *escape;
    Error *err;
} Graph;

Graph *graph_new(void);
void graph_free(Graph *g);

// Runs `work`, and returns false with `err` set if it fails. Calls may nest; the current block and pass are restored.
bool graph_try(Graph *g, void (*work)(Graph *g, void *context), void *context, Error *err);
_Noreturn void graph_fail(Graph *g, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void graph_raise(Graph *g); // fails with what is already in g->err

void graph_out_of_memory(void *graph, size_t bytes); // for an arena that is used under graph_try

void check_rank(Graph *g, int rank);

Value *graph_input(Graph *g, const char *name, DType type, Shape shape);
void graph_output(Graph *g, const char *name, Value *value);

Block *block_new(Graph *g);
// Adds a value exactly as described, or finds its twin. Builders are the usual way in.
Value *graph_add(Graph *g, const Value *description);
// The block's own values that its results and steps need, in order of execution. Leaves constants out.
Values block_values(const Block *block, Arena *arena);
// The roots and all that they read, as far as `wanted` holds, in order of execution.
Values values_needed(Value *const *roots, int count, bool (*wanted)(const Value *, const void *), const void *context,
                     Arena *arena);
int value_index_count(const Value *value); // the length of its `index`

// What a view reads; any other value itself. Views never nest.
static inline Value *value_base(Value *value) { return value->op == OP_VIEW ? value->inputs[0] : value; }
static inline bool value_is(const Value *value, Scalar op) {
    return value->op == OP_POINTWISE && value->attributes.scalar == op;
}
// An attention whose kernel does.
static inline bool computes_masks(const Value *x) { return x->op == OP_ATTENTION && x->input_count > ATTENTION_MAP; }

const GraphState *graph_state_of(const Graph *g, const Value *input); // NULL unless it is a state's input
bool block_reads(Graph *g, const Block *block, const Value *x);       // x is no view, and from outside the block
bool view_keeps_order(Graph *g, const Value *x);                      // it is a reshape

void graph_verify(Graph *g); // fails on a graph that breaks a rule of primitive.h
const char *graph_text(Graph *g);
