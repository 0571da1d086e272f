// The primitives and their attributes: the vocabulary that graphs and programs share.
#pragma once
#include "graph/dim.h"
#include "graph/scalar.h"

enum { MAX_SPATIAL = 4, HISTOGRAM_BINS = 1 << 16 };

// In a new context the first is 0, and the second is random.
enum { SEEDED_COUNTER, UNSEEDED_COUNTER, COUNTER_COUNT };

typedef enum Op {
    OP_INPUT,     // of the graph, or a loop body's carried value
    OP_CONSTANT,  // dense data
    OP_INDEX,     // out[i] = an index expression, as I64: ranges, and sizes used as data
    OP_COUNTERS,  // U64 [COUNTER_COUNT]: what random numbers follow from. A context keeps them, and each run adds 1.
    OP_VIEW,      // out[i] = x[index(i)]: reshape, permute, broadcast, slice, tile, window
    OP_POINTWISE, // a scalar operation over operands of the result's shape
    OP_CONCAT,    // along `axis`
    OP_GATHER,    // (x, positions): a view whose index along `axis` is positions[i], an I64 or I32 of the result's
                  // shape. A position outside the axis fails the run.
    OP_REDUCE,    // by ADD, MUL, MIN or MAX over `axes`, which stay with size 1

    // Each of these is a kernel with dense operands and result, but for a scatter's positions on a GPU.
    OP_SCAN,      // x[outer, n, inner]: the inclusive running ADD, MUL, MIN or MAX along n
    OP_SORT,      // x[rows, n] -> I64 [rows, k]: where the k first in order are. Stable; NaN is the largest.
    OP_SCATTER,   // (x[outer, n, inner], I64 positions[outer, m, inner], updates[outer, m, inner]) -> x, updated along
                  // n in the order of m by `scalar`; SCALAR_CAST replaces. A position outside n fails the run.
    OP_HISTOGRAM, // F32 x[n] -> I64 [HISTOGRAM_BINS]: how many have each value of their top 16 bits

    // Non-maximum suppression in each of [a, b] lists, as a kernel with strided operands and a dense result:
    // (scores[a, b, n, c], F32 corners[a, b, n, c, 4], F32 limits[2]) -> I32 [a, b, k, SLOT_WORDS of base/boxes.h].
    // Candidates go by falling score, and then by position, which is box * c + class. One is kept unless a kept one
    // of its class overlaps it too much. A slot holds a kept one's position and the bits of its score and corners, as
    // F32. The slots left over hold -1 and zeros.
    OP_SUPPRESS,

    // A user's own GPU kernel, with dense operands. Its result holds the call's outputs: see plugin.h.
    OP_PLUGIN,

    // Each of these is a kernel with strided operands and a fused epilogue. Sums and results are I32 for 8-bit
    // integers (signed or not, in any mix), F32 for floats of up to 32 bits, and else of the operands' type.
    OP_MATMUL,    // (a[batch.., m, k], b[batch.., n, k]) -> [batch.., m, n]
    OP_CONV,      // (x[n, spatial.., c], w[o, taps.., c / groups]) -> [n, spatial.., o]; padding is zeros
    OP_ATTENTION, // (q[b, h, m, d], k[b, h, n, d], v[b, h, n, e], bias[b, h, m, n]?, bool keep[b, h, m, n]?)
                  // -> [b, m, h, e]: softmax(keep ? capped(scale * q.k) + bias : fill) times v.
                  // With a sixth operand, I32 counts[s, longest], s sequences are packed into one (b is 1, and m is n):
                  // sequence i has the rows from counts[i - 1, longest - 1], or 0, to below counts[i, longest - 1], and
                  // attends only to itself. The rows after the last are undefined, in the operands and the result.
    // With a seventh, a GPU's kernel computes bias and keep itself. If it is not NULL it is their map: see MAP_BLOCK.
    // With counts too, those three have an entry for each sequence, in which queries and keys count from its first row.

    // Steps on the host.
    OP_READ,   // sets the symbols from number `first_symbol` on to the elements of a small I64 tensor
    OP_CHECK,  // fails the run with `message` when `condition` is 0
    OP_IF,     // runs one of two blocks
    OP_LOOP,   // runs a block again and again
    OP_RESULT, // result number `axis` of an IF or LOOP
    OP_COUNT
} Op;

const char *op_name(Op op);
static inline bool op_takes_epilogue(Op op) { return op == OP_MATMUL || op == OP_CONV || op == OP_ATTENTION; }
static inline bool op_is_product(Op op) { return op == OP_MATMUL || op == OP_CONV; }
static inline bool op_is_anchor(Op op) {
    return op_takes_epilogue(op) || op == OP_SCAN || op == OP_SORT || op == OP_SCATTER || op == OP_HISTOGRAM ||
           op == OP_SUPPRESS || op == OP_PLUGIN;
}
// A kernel makes its elements, where others' are given, or are those of another value.
static inline bool op_is_computed(Op op) {
    return op == OP_POINTWISE || op == OP_CONCAT || op == OP_GATHER || op == OP_REDUCE || op_is_anchor(op);
}
static inline bool op_is_host_step(Op op) { return op == OP_READ || op == OP_CHECK || op == OP_IF || op == OP_LOOP; }

// Output position p and tap t read input position (p * stride + t * dilation - before) / spread, and zero where that
// is outside the input or no whole number. A spread above 1 makes a transposed convolution.
typedef struct Conv {
    int groups;
    int stride[MAX_SPATIAL], dilation[MAX_SPATIAL], spread[MAX_SPATIAL];
    Dim before[MAX_SPATIAL];
    bool has_gaps; // for a GPU: a weight of -0 is no tap at all, so it adds nothing even to an infinity or NaN
} Conv;

enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_BIAS, ATTENTION_KEEP, ATTENTION_COUNTS, ATTENTION_MAP };

// A map, I32 [b, h, blocks of m, words], has two bits for each square block of scores, the first block's lowest.
// Without MAP_SEEN, no key of the block has any weight. Without MAP_CHANGED, all of it is kept.
enum { MAP_BLOCK = 64, MAP_WORD_BLOCKS = 16, MAP_SEEN = 1, MAP_CHANGED = 2 };

// What quantizing leaves of x * scale: the nearest whole number, or E4M3 number, from `low` to `high`.
typedef struct ToSteps {
    float scale, low, high; // a scale of 0 stands for no rounding
    int is_e4m3;
} ToSteps;

enum { MOST_ROUNDINGS = 2 };

// For a GPU: what a model that another tool quantized does between attention's two products, in order.
typedef struct Roundings {
    ToSteps products[MOST_ROUNDINGS]; // q.k is their last result
    ToSteps scores;                   // after the bias, and then divided by its scale again. -inf stays.
    ToSteps weights[MOST_ROUNDINGS];  // their last result weighs v
} Roundings;

typedef struct Attention {
    float scale, fill;
    bool zero_empty_rows; // a row whose scores are all -inf gives zeros, not NaN
    float cap;            // capped(x) is cap * tanh(x / cap), or x when this is 0
    bool map_has_bias;    // the bias is 0 in each block that lacks MAP_CHANGED
    bool is_quantized;    // it has roundings, or its q and k are steps, whose sizes are in `scale`
    Roundings roundings;
} Attention;

static inline bool rounds_scores(const Attention *how) { return how->roundings.scores.scale != 0; }
static inline bool rounds_weights(const Attention *how) { return how->roundings.weights[0].scale != 0; }

enum { SCORE_LIMIT, OVERLAP_LIMIT }; // a suppression's limits

typedef struct Suppression {
    int considered;                    // only so many candidates of a list, the first, are looked at; 0 for all
    int background;                    // the class that has no candidates, counted through b and c; or -1
    bool across_classes;               // a box hides those of any class
    bool takes_least_score;            // a score equal to the limit is enough
    bool drops_most_overlap;           // an overlap equal to the limit is too much
    float area_margin, overlap_margin; // as box_overlap takes them
} Suppression;

// What the primitives that reach a back end need besides their operands. Unused fields are zero.
typedef struct Attributes {
    Scalar scalar;   // POINTWISE, REDUCE, SCAN, SCATTER
    int axis;        // CONCAT, GATHER, RESULT
    unsigned axes;   // REDUCE: bit k for axis k
    bool descending; // SORT
    Conv conv;
    Attention attention;
    Suppression suppression;
    const struct PluginCall *plugin; // until the kernel has its code
} Attributes;
