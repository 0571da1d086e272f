// Builders of values. Each checks its operands, fails the graph with the cause, and applies the identities that are
// always right, such as joining a view of a view. Axes are numbered from 0 and never negative.
#pragma once
#include "graph/graph.h"

#define SHAPE(...) ((Shape){COUNT_OF(((Dim[]){__VA_ARGS__})), {__VA_ARGS__}})

static inline Dim dim(Graph *g, int64_t value) { return dim_int(g->dims, value); }
static inline Dim value_count(Graph *g, const Value *x) { return shape_count(g->dims, &x->shape); }
void check_axis(Graph *g, const Value *x, int axis);
bool type_holds(DType wide, DType narrow); // every value of it, exactly
Shape static_shape(Graph *g, int rank, const int64_t *dims);

// Sources.
Value *constant(Graph *g, const Tensor *tensor);     // the data must outlive the graph, unless it is 256 bytes or less
Value *literal(Graph *g, DType type, Number number); // of rank 0
Value *real(Graph *g, DType type, double number);    // of rank 0 and of any type
Value *integer(Graph *g, DType type, int64_t number);
Value *index_value(Graph *g, Shape shape, Dim element); // I64; `element` is over the shape's axes
Value *iota(Graph *g, Shape shape, int axis);
Value *dims_value(Graph *g, const Dim *dims, int count); // I64 [count]
Value *draw_counters(Graph *g);

// Views. An index must stay inside x: clamp it, and mask with `where`.
Value *view(Graph *g, Value *x, Shape shape, const Dim *index); // index: for each axis of x, over the shape's axes
Value *reshape(Graph *g, Value *x, Shape shape);                // the counts are checked, at run time if need be
Value *permute(Graph *g, Value *x, const int *order);           // axis k of the result is axis order[k] of x
Value *move_axis(Graph *g, Value *x, int from, int to);
Value *broadcast(Graph *g, Value *x, Shape shape); // aligned at the last axis
Value *slice(Graph *g, Value *x, int axis, Dim start, Dim count, Dim step);
Value *pad(Graph *g, Value *x, int axis, Dim before, Dim after, Value *fill); // negative amounts cut
Value *view_like(Graph *g, Value *x, const Value *model);                     // applies another view's index to x
Value *view_undo(Graph *g, Value *x, const Value *model);                     // applies its inverse
// An operand of the pointwise value or gather that x is or views, in x's shape.
Value *viewed_operand(Graph *g, Value *x, int number);
void index_into_base(const Value *x, Dim *index);  // a view's index, or any other value's own axes
unsigned varying_axes(const Value *x);             // bit k is clear when x only repeats along axis k
Value *compact(Graph *g, Value *x, unsigned kept); // size 1 along the other axes, where x only repeats
Shape broadcast_shapes(Graph *g, const Shape *a, const Shape *b);

// Pointwise operations broadcast their operands as NumPy does.
Value *pointwise(Graph *g, Scalar op, DType type, Value *const *operands); // `type` is the result's
Value *unary(Graph *g, Scalar op, Value *x);
Value *binary(Graph *g, Scalar op, Value *a, Value *b);
Value *where(Graph *g, Value *condition, Value *then, Value *otherwise);
Value *cast(Graph *g, Value *x, DType type);
Value *saturate(Graph *g, Value *x, DType type);
Value *bitcast(Graph *g, Value *x, DType type);
Value *own_copy(Graph *g, Value *x); // the same elements, stored in this order

// Quantization has no primitive: the compiler finds 8-bit products in these two spellings.
// `scale` is a float and `zero` has the quantized type or is NULL; both broadcast against x.
Value *quantize(Graph *g, Value *x, Value *scale, Value *zero, DType type);
Value *dequantize(Graph *g, Value *x, Value *scale, Value *zero); // gives F32

Value *concat(Graph *g, Value *const *parts, int count, int axis);
// index: for each axis of x but `axis`, over the axes of `positions`.
Value *gather(Graph *g, Value *x, int axis, Value *positions, const Dim *index);
Value *reduce(Graph *g, Scalar op, Value *x, unsigned axes); // FP16 and BF16 accumulate in FP32
Value *scan(Graph *g, Scalar op, Value *x, int axis);
Value *sort(Graph *g, Value *x, int axis, Dim count, bool descending); // I64 positions along the axis
Value *scatter(Graph *g, Scalar op, Value *x, int axis, Value *positions, Value *updates); // other axes as x's
Value *histogram(Graph *g, Value *x);
// Keeps up to `slots` boxes of each list. The corners broadcast against the scores, and the limits are scalars.
Value *suppress(Graph *g, Value *scores, Value *corners, Value *const *limits, Dim slots, Suppression how);

// These give the type of their sums (see primitive.h), so callers cast.
Value *matmul(Graph *g, Value *a, Value *b); // a[.., m, k] and b[.., n, k]; the leading axes broadcast
Value *conv(Graph *g, Value *x, Value *w, const Conv *window, const Dim *output_sizes); // channels last
Value *attention(Graph *g, Value *q, Value *k, Value *v, Value *bias, Value *keep, Attention how);

// What is known while building. Integer arithmetic on sizes and constants is followed through the graph.
bool known_dims(Graph *g, Value *x, Dim *elements); // x is of static shape; row-major
bool known_number(const Value *x, Number *number);  // every element is this one number
bool known_real(const Value *x, double expected);
Dim index_expression(Graph *g, const Value *x); // of an I64 that is one, over its axes; else NULL
Dim dim_operate(Scalar op, Dim a, Dim b);       // as on I64 elements; NULL where that is no Dim
// The same as known_dims, but what depends on data becomes new symbols from `low` to `high`, read when the plan runs.
void read_dims(Graph *g, Value *x, int64_t low, int64_t high, Dim *elements);
// Fails now if the condition is known to be 0, and when the plan runs if it turns out to be.
void require(Graph *g, Dim condition, const char *format, ...) PRINTF_LIKE(3);

// Control flow. Values built between block_open and block_close belong to the block.
Block *block_open(Graph *g);
// A carried value. An axis that changes between passes is a symbol made for it alone, after block_open.
Value *block_parameter(Graph *g, DType type, Shape shape);
void block_close(Graph *g, Block *block, Value *const *results, int count);
// The blocks' results agree in number, type and rank. Sizes that differ become new symbols.
Value *branch(Graph *g, Dim condition, Block *then, Block *otherwise);
// The body's results are its parameters' next values, then values to stack along a new first axis. `counter` is a new
// symbol, and `again` may use symbols that the body reads.
Value *loop(Graph *g, Dim counter, Dim trips, Dim again, Block *body, Value *const *initial);
Value *result(Graph *g, Value *step, int number);
// Adds an IF or LOOP whose result shapes are settled: for passes that rebuild one.
Value *control_add(Graph *g, Op op, const Control *control, Value *const *initial);
bool block_owns_size(const Block *body, Dim size); // a carried value's size that changes between passes

// A conversion between float types of 16 or 32 bits.
static inline bool is_float_cast(const Value *x) {
    return value_is(x, SCALAR_CAST) && dtype_info(x->type)->class == CLASS_F32 && dtype_bytes(x->type) > 1 &&
           dtype_info(x->inputs[0]->type)->class == CLASS_F32 && dtype_bytes(x->inputs[0]->type) > 1;
}
