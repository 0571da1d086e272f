// Symbolic integers: sizes over run-time symbols, and index expressions, which also mention a tensor's axes.
//
// A Dim is an interned polynomial, so equal expressions are equal pointers. A remainder is written x - c * (x / c):
// splitting an index and joining it again then cancels by plain algebra, and chains of reshapes vanish.
#pragma once
#include "base/dtype.h"
#include "base/map.h"

typedef const struct DimNode *Dim;

typedef enum DimKind {
    DIM_CONSTANT, // value
    DIM_SYMBOL,   // number `value` of the pool's symbols
    DIM_AXIS,     // the position along axis `value`, from 0 to below `extent`
    DIM_DIV,      // operands[0] / operands[1], rounded down. A divisor of 0, as in empty tensors, gives 0.
    DIM_MIN,      // of operands[0] and operands[1]
    DIM_MAX,
    DIM_PRODUCT, // of `count` operands, none a constant, sum or product
    DIM_SUM,     // value + the sum of coefficients[i] * operands[i], none a constant or sum
} DimKind;

enum { MAX_DIM_HEIGHT = 2000 }; // of a value's sizes and indices

struct DimNode {
    DimKind kind;
    int id; // its place in the pool, after its operands'
    int64_t value;
    int count;
    Dim *operands;
    int64_t *coefficients;
    Dim extent;
    int64_t low, high; // bounds, inclusive; INT64_MIN and INT64_MAX stand for none
    int depth;         // of the nesting of quotients, minima and maxima that depend on axes
    int height;        // of the nesting of all its operands, which is how deep a recursion over it goes
    unsigned axes;     // bit k is set when it depends on axis k
    struct DimPool *pool;
};

typedef struct Symbol {
    const char *name;
    int64_t low, high;
    int64_t typical; // the value to tune for
    Dim dim;
} Symbol;

enum { SMALL_CONSTANTS = 64 };

// Building expressions changes the pool; evaluating them does not.
typedef struct DimPool {
    Arena *arena;
    Map interned;
    Dim small[SMALL_CONSTANTS]; // of those, the ones from 0 up, which are asked for at every step
    LIST(Dim) nodes;
    LIST(Symbol) symbols;
    LIST(int64_t) typical; // each node's value, by id, with each symbol at its typical value and each axis at 0
    int substitutions;     // how many have begun
    bool wrapped;          // a coefficient has overflowed
} DimPool;

DimPool *dim_pool_new(Arena *arena);
Dim dim_int(DimPool *pool, int64_t value);
Dim dim_symbol(DimPool *pool, const char *name, int64_t low, int64_t typical, int64_t high); // a new one each time
Dim dim_axis(int axis, Dim extent); // the constant 0 when the extent is 1
// Interns a node as it is, with no simplification: for readers of stored expressions. Takes no DIM_SYMBOL.
Dim dim_intern(DimPool *pool, const struct DimNode *node);

Dim dim_add(Dim a, Dim b);
Dim dim_sub(Dim a, Dim b);
Dim dim_mul(Dim a, Dim b);
Dim dim_div(Dim a, Dim b); // rounded down
Dim dim_mod(Dim a, Dim b); // takes the sign of b
Dim dim_ceil_div(Dim a, Dim b);
Dim dim_min(Dim a, Dim b);
Dim dim_max(Dim a, Dim b);
Dim dim_clamp(Dim a, Dim low, Dim high);
Dim dim_less(Dim a, Dim b);                             // 1 or 0
Dim dim_equal(Dim a, Dim b);                            // 1 or 0
Dim dim_select(Dim condition, Dim then, Dim otherwise); // the condition is 1 or 0

static inline Dim dim_addi(Dim a, int64_t b) { return dim_add(a, dim_int(a->pool, b)); }
static inline Dim dim_muli(Dim a, int64_t b) { return dim_mul(a, dim_int(a->pool, b)); }
static inline Dim dim_divi(Dim a, int64_t b) { return dim_div(a, dim_int(a->pool, b)); }
static inline Dim dim_ceil_divi(Dim a, int64_t b) { return dim_ceil_div(a, dim_int(a->pool, b)); }
static inline bool dim_is_constant(Dim a) { return a->kind == DIM_CONSTANT; }
static inline bool dim_is(Dim a, int64_t value) { return a->kind == DIM_CONSTANT && a->value == value; }

bool dim_known_nonnegative(Dim a);
bool dim_known_less(Dim a, Dim b);
bool dim_known_within(Dim a, Dim end); // from 0 to below `end`
bool dim_known_multiple(Dim a, int64_t factor);
// Replaces each axis k by axes[k]; a NULL entry leaves that axis.
Dim dim_substitute(Dim a, const Dim *axes);
// The step in `a` for a step along the axis, when that is the same everywhere; else NULL.
Dim dim_stride(Dim a, int axis);
// The step in `a` between neighbours within each aligned run of `width` positions along the axis, or NULL when it
// varies. Sets *start to `a` at the run's first position, with the axis counting runs.
Dim dim_run_stride(Dim a, int axis, Dim extent, int width, Dim *start);

// Evaluates the pool's first `count` nodes into values[id], in order. Axes count as 0.
void dim_evaluate_all(const DimPool *pool, int count, const int64_t *symbols, int64_t *values);
int64_t rounded_down(int64_t a, int64_t b);      // the quotient, as DIM_DIV has it
int64_t dim_apply(Dim a, const int64_t *values); // one node that is no symbol or axis, from its operands' values[id]
int64_t dim_typical(Dim a);                      // with each symbol at its typical value and each axis at 0
void dim_update_typical(DimPool *pool);          // after symbols' typical values have been changed
bool dim_mentions_symbol(Dim a, int first, int end); // any of the symbols numbered first to below end
const char *dim_text(Dim a);                         // for people; lives in the pool's arena

typedef struct Shape {
    int rank;
    Dim dims[MAX_RANK];
} Shape;

Dim shape_count(DimPool *pool, const Shape *shape);
bool shape_equal(const Shape *a, const Shape *b);
bool shape_is_static(const Shape *shape);
void shape_axes(const Shape *shape, Dim *axes);       // the identity index: axes[k] = dim_axis(k, dims[k])
void shape_strides(const Shape *shape, Dim *strides); // row-major
Dim shape_offset(DimPool *pool, const Shape *shape, const Dim *index); // of an element, row-major
const char *shape_text(DimPool *pool, const Shape *shape);             // such as 1x3xheightx224
