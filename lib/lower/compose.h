// Small compositions of the graph's builders that many operators share. Axes are numbered from 0.
#pragma once
#include "graph/build.h"

// Arithmetic.
static inline Value *add(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_ADD, a, b); }
static inline Value *subtract(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_SUB, a, b); }
static inline Value *multiply(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_MUL, a, b); }
static inline Value *divide(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_DIV, a, b); }
static inline Value *minimum(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_MIN, a, b); }
static inline Value *maximum(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_MAX, a, b); }
static inline Value *equal(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_EQUAL, a, b); }
static inline Value *less(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_LESS, a, b); }
static inline Value *at_most(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_AT_MOST, a, b); }
static inline Value *both(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_AND, a, b); }
static inline Value *either(Graph *g, Value *a, Value *b) { return binary(g, SCALAR_OR, a, b); }
static inline Value *square(Graph *g, Value *x) { return multiply(g, x, x); }
static inline Value *like(Graph *g, const Value *x, double number) { return real(g, x->type, number); }
static inline Value *is_zero(Graph *g, Value *x) { return equal(g, x, like(g, x, 0)); } // of a bool: not
static inline Value *is_negative(Graph *g, Value *x) { return less(g, x, like(g, x, 0)); }
static inline Value *is_nan(Graph *g, Value *x) { return is_zero(g, equal(g, x, x)); }
static inline Value *or_zero(Graph *g, Value *keep, Value *x) { return where(g, keep, x, like(g, x, 0)); }

Value *plus(Graph *g, Value *x, double number);
Value *times(Graph *g, Value *x, double number);
Value *add_optional(Graph *g, Value *x, Value *term); // the term is cast to x's type, and may be NULL
Value *clip(Graph *g, Value *x, Value *low, Value *high);
Value *power(Graph *g, Value *x, double exponent);
Value *floor_divide(Graph *g, Value *a, Value *b); // of integers
Value *within(Graph *g, Value *x, Dim size);       // from 0 to below the size
Value *widen(Graph *g, Value *x);                  // floats narrower than F32 become F32
Value *to_float(Graph *g, Value *x);               // as widen, and integers become F64

// Sources.
Value *size_as(Graph *g, Dim size, DType type); // of rank 0
Value *vector_constant(Graph *g, DType type, const void *data, size_t count);
Value *filled(Graph *g, DType type, Shape shape, double number);
Value *count_up(Graph *g, Dim count, DType type); // 0, 1, 2, ..

// Shapes.
static inline int last_axis(const Value *x) { return x->shape.rank - 1; }
static inline Dim last_size(const Value *x) { return x->shape.dims[x->shape.rank - 1]; }
static inline unsigned axes_from(int first, int end) { return (1U << end) - (1U << first); }
void push_size(Graph *g, Shape *shape, Dim size);
void push_sizes(Graph *g, Shape *shape, const Shape *from, int first, int end);
Dim size_product(Graph *g, const Shape *shape, int first, int end);
void require_same(Graph *g, Dim a, Dim b, const char *what);
static inline Dim dim_at_most(Dim a, Dim b) { return dim_less(a, dim_addi(b, 1)); }
static inline Dim dim_at_least_zero(Dim a) { return dim_max(a, dim_int(a->pool, 0)); }
static inline Dim dim_negative(Dim a) { return dim_less(a, dim_int(a->pool, 0)); }
Dim dim_from_end(Dim position, Dim size); // adds the size to a negative position

// Views.
Value *replace_axes(Graph *g, Value *x, int first, int end, Shape sizes); // a reshape of those axes alone
Value *insert_axis(Graph *g, Value *x, int axis);
Value *drop_axes(Graph *g, Value *x, unsigned axes);
Value *merge_axes(Graph *g, Value *x, int first, int end);
Value *split_axis(Graph *g, Value *x, int axis, Dim outer); // into `outer` and the rest
Value *flatten(Graph *g, Value *x);
Value *along_axis(Graph *g, Value *x, int axis, int rank); // a vector, set to broadcast along that axis
Value *span(Graph *g, Value *x, int axis, Dim start, Dim count);
Value *pick(Graph *g, Value *x, int axis, Dim position);                 // drops the axis
Value *remap_axis(Graph *g, Value *x, int axis, Dim size, Dim position); // `position` is over dim_axis(axis, size)
Value *flip(Graph *g, Value *x, int axis);
Value *repeat_each(Graph *g, Value *x, int axis, Dim size); // each element in turn, until the axis has that size
Value *stack(Graph *g, Value *const *parts, int count, int axis);
static inline Value *channels_last(Graph *g, Value *x) { return move_axis(g, x, 1, last_axis(x)); }
static inline Value *channels_first(Graph *g, Value *x) { return move_axis(g, x, last_axis(x), 1); }

// Reductions, which keep their axes with size 1.
static inline Value *sum(Graph *g, Value *x, unsigned axes) { return reduce(g, SCALAR_ADD, x, axes); }
Value *mean(Graph *g, Value *x, unsigned axes);
Value *lp_length(Graph *g, Value *x, int p, unsigned axes);
Value *softmax(Graph *g, Value *x, unsigned axes);
Value *log_sum_of_shifted(Graph *g, Value *shifted, unsigned axes); // of the exponentials of x less its maximum
Value *log_softmax(Graph *g, Value *x, unsigned axes);
Value *find_extreme(Graph *g, Scalar op, Value *x, int axis, bool last); // where the MIN or MAX is

// Indexing by data.
Value *take(Graph *g, Value *x, int axis, Value *positions);       // the positions' axes stand in the axis's place
Value *take_along(Graph *g, Value *x, int axis, Value *positions); // the positions have the result's shape
Value *from_end(Graph *g, Value *positions, Dim size);             // adds the size to negative positions
Value *true_positions(Graph *g, Value *mask);                      // of a bool vector, in order

// Integers as sizes. Larger magnitudes, such as a slice's "to the end", are clamped to the limit.
#define SIZE_LIMIT ((int64_t)1 << 40)
enum { MAX_LIST = 1 << 16 };

typedef struct Sizes {
    int count;
    Dim *at;
    bool from_data; // some are read when the plan runs
} Sizes;

Sizes new_sizes(Graph *g, int count);
bool known_sizes(Graph *g, Value *x, Sizes *sizes);
Sizes read_sizes(Graph *g, Value *x, int64_t low); // x is of static shape; a number below `low` fails the run
Dim read_size(Graph *g, Value *x, int64_t low);
Dim read_flag(Graph *g, Value *x); // 0 or 1
Shape sizes_shape(Graph *g, Sizes sizes);
bool known_reals(Graph *g, Value *x, double *numbers, int count); // x is constant and has that many
