// Rewrites. A pass rebuilds the graph in order, and offers each rebuilt value to a table of rules.
#pragma once
#include "compile/analyses/constants.h"
#include "compile/compile.h"
#include "graph/build.h"
#include "schedule/schedule.h"

#define ABSORBING_SCORE (-1e30) // an attention score added to this or less is lost in the rounding
#define VISIBLE_SCORE (-1e20)   // beside a key whose bias is above this, one at ABSORBING_SCORE has no weight

// One graph on its way to one program.
typedef struct Compiler {
    Graph *g;
    const CompileOptions *options;
    ScheduleOptions schedule;
    Peaks peaks;                 // the options', of the values as they are now
    LIST(struct Record) records; // the current pass's, by id
} Compiler;

typedef struct Pass {
    Graph *g;
    Compiler *compiler;
    const Value *old; // the value, in the graph before the pass, that the one on offer stands for
    void *state;      // the rules' own
} Pass;

// Returns a replacement of the same type and shape, or NULL. The value's inputs are already rewritten, and a
// replacement is offered to the rules again.
typedef Value *(*Rule)(Pass *pass, Value *x);

void rewrite(Compiler *compiler, const Rule *rules, int count, void *state);
Value *rewritten(Pass *pass, const Value *old); // for one that the pass has gone by
// How many operands and results read the value or a view of it. A guide to what pays, never to what is right.
int use_count(Pass *pass, const Value *x);
bool is_output(Pass *pass, const Value *old); // a result of its block

// Calls `visit` on each value of the block and of the blocks within it, in order.
void visit_values(Graph *g, const Block *block, void (*visit)(Value *x, void *context), void *context);

// Where each element is within the value that it views, or within itself, were that stored densely.
Dim stored_offset(Graph *g, Value *x);
static inline bool is_dense_along(Graph *g, Value *x, int axis) {
    Dim stride = dim_stride(stored_offset(g, x), axis);
    return stride && dim_is(stride, 1);
}
static inline Value *before_float_casts(Value *x) {
    while (is_float_cast(x)) x = x->inputs[0];
    return x;
}
// Converts what x views, so that a repetition stays one.
static inline Value *cast_base(Graph *g, Value *x, DType type) {
    return x->op == OP_VIEW ? view_like(g, cast(g, x->inputs[0], type), x) : cast(g, x, type);
}
static inline Value *logical_not(Graph *g, Value *x) { return binary(g, SCALAR_EQUAL, x, integer(g, TYPE_BOOL, 0)); }
// The place of a pointwise value's only operand that is not fixed, or -1.
int free_operand(const Value *x);
bool real_literal(const Value *x, double *number); // every element is this one float
// A product that completes an attention, as a view of one over the same operands; else NULL.
Value *as_attention(Graph *g, Value *x);

// The passes, in the order that compile() runs them.
void find_idioms(Compiler *compiler);
void nest_concats(Compiler *compiler);
void fold_pads(Compiler *compiler);
void find_quantized_attention(Compiler *compiler);
void find_quantized_products(Compiler *compiler);
void find_attention(Compiler *compiler);
void use_fp16(Compiler *compiler);
void narrow_states(Compiler *compiler);
void restate_convolutions(Compiler *compiler);
void lay_out(Compiler *compiler);
void restate_cut_products(Compiler *compiler);
void route_channels(Compiler *compiler);
void fold_scales(Compiler *compiler);
void join_pixels(Compiler *compiler);
void split_batches(Compiler *compiler);
void square_narrow_values(Compiler *compiler);
void find_rotations(Compiler *compiler);
void split_rotated_projections(Compiler *compiler); // its first step
void align_heads(Compiler *compiler);
void merge_siblings(Compiler *compiler);
void interleave_gates(Compiler *compiler);
void keep_one_token(Compiler *compiler);
void inline_masks(Compiler *compiler);
void share_tables(Compiler *compiler);
void skip_padding(Compiler *compiler); // last, as later rewrites would lose what it marks
