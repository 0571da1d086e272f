// The harness runs small graphs on a back end, and compares every element with the reference.
//
// A case is a row of a table and a function that builds its graph. It is built as a plan, stored, read back, and run
// at its symbols' typical, lowest and highest sizes, between guard bytes and on poisoned memory. On the CPU that is
// done for each instruction set, and on a GPU for several of the tuner's candidates.
#pragma once
#include "graph/build.h"

typedef struct Range {
    double low, high;
    bool special; // mixes in zeros, ties, the type's extremes, infinities and NaN
} Range;

typedef struct Test {
    Graph *g;
    uint64_t random;
    LIST(Range) ranges; // by input
    bool fp16;          // as plan-build --fp16
} Test;

typedef struct Case {
    const char *name;
    void (*build)(Test *t, const void *parameters);
    const void *parameters;
    const char *tactic;  // a pattern for the GPU's candidates to try; for sm_90 some kernel must use one
    const char *failure; // what every run must fail with
} Case;

// Each table ends with {0}, and has its place in main.c.
extern const Case body_cases[], anchor_cases[], product_cases[], general_cases[], tuned_cases[], map_cases[],
    control_cases[], attention_cases[], step_cases[];
void random_graph(Test *t, const void *parameters);
void random_attention(Test *t); // one, with any masks, biases and head size
void random_projected(Test *t); // a short one, with the product that makes its operands
void random_stack(Test *t);     // the rest of a transformer's layer

uint64_t test_bits(Test *t);
double test_uniform(Test *t, double low, double high);
int test_between(Test *t, int low, int high); // inclusive
void test_fill(Test *t, const Tensor *tensor, Range range);
Range range_of(DType type); // -2 to 2 for floats, and else every value

Dim test_size(Test *t, int64_t low, int64_t typical, int64_t high); // a symbol
Value *test_input(Test *t, DType type, Shape shape, Range range);
Value *test_constant(Test *t, DType type, Shape shape, Range range);
void test_output(Test *t, Value *x);
#define SIZES(g, ...) static_shape(g, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

// Layers that several cases spell in the same way.
Value *test_softmax(Graph *g, Value *x, int axis);
Value *test_norm(Graph *g, Value *x, unsigned axes);
Value *test_pool(Graph *g, Scalar op, Value *x, int axis, int taps, int stride); // over `axis` and the next, padded

typedef struct Settings {
    int device;
    int target;            // not 0: only build for this GPU target, which needs no GPU
    const char *tactic;    // not NULL: the pattern to use in place of the case's own
    int candidates, every; // a GPU tries this many of each kernel's, this far apart
    bool exact;            // no guard bytes, so that a sanitizer sees the first stray access
    bool typical;          // run only at the typical sizes
    bool unfused;          // also try CompileOptions.unfused
    bool verbose;
} Settings;

// Elements that were compared. One for which the reference has no bound passes whatever it holds.
typedef struct Coverage {
    int64_t elements, unbounded;
} Coverage;

bool case_passes(const Case *c, uint64_t seed, const Settings *settings, Coverage *coverage, Error *err);
