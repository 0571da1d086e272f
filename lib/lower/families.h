// The families of operators: each file's table, which ends with {0}, and what one family borrows from another.
#pragma once
#include "lower/node.h"

#define OPERATOR(name_, ...)                                                                                           \
    { .name = name_, .lower = __VA_ARGS__ }
#define PLUGIN(name_, ...) OPERATOR(ANY_DOMAIN name_, __VA_ARGS__, .any_opset = true)

// clang-format off
#define FAMILIES(X)                                                                                                    \
    X(elementwise, "Arithmetic and logic")                                                                             \
    X(activation,  "Activations")                                                                                      \
    X(generate,    "Constants and random numbers")                                                                     \
    X(shape,       "Shapes")                                                                                           \
    X(slice,       "Slices and padding")                                                                               \
    X(index,       "Gathers and scatters")                                                                             \
    X(select,      "Selection")                                                                                        \
    X(detection,   "Detection")                                                                                        \
    X(reduce,      "Reductions")                                                                                       \
    X(norm,        "Normalization")                                                                                    \
    X(product,     "Products")                                                                                         \
    X(einsum,      "Products")                                                                                         \
    X(conv,        "Convolution")                                                                                      \
    X(pool,        "Pooling")                                                                                          \
    X(resize,      "Resampling")                                                                                       \
    X(sample,      "Resampling")                                                                                       \
    X(quantized,   "Quantization")                                                                                     \
    X(packed,      "Quantization")                                                                                     \
    X(attention,   "Attention")                                                                                        \
    X(grouped,     "Attention")                                                                                        \
    X(recurrent,   "Recurrence")                                                                                       \
    X(signal,      "Signals")                                                                                          \
    X(ngram,       "Text")                                                                                             \
    X(features,    "Features")                                                                                         \
    X(loss,        "Losses")                                                                                           \
    X(branch,      "Control flow")                                                                                     \
    X(loop,        "Control flow")                                                                                     \
    X(sequence,    "Sequences and optionals")
// clang-format on

#define X(family, title) extern const Operator family##_operators[];
FAMILIES(X)
#undef X

Value *lower_by_parts(Graph *g, Node *n); // for the rows of the nodes that unfuse.h takes apart

// An activation that another operator names in an attribute.
typedef struct NamedActivation {
    int kind, parameter_count;
    double parameters[2];
} NamedActivation;

NamedActivation named_activation(Graph *g, const char *name); // with its default parameters
Value *activate(Graph *g, const NamedActivation *how, Value *x);

// A set of axes that may be known only when the plan runs.
typedef struct AxisSet {
    int count;
    Dim has[MAX_RANK]; // 1 or 0
} AxisSet;

Sizes checked_axes(Graph *g, Sizes axes, int rank); // counted from 0; none given means all, in order
AxisSet axis_set(Graph *g, Sizes axes, int rank);
// For each axis, the entry of `values` that names it in `axes`, or else `otherwise`.
Dim value_for_axis(Sizes axes, const Dim *values, int axis, Dim otherwise);
Shape without_axes(Graph *g, const Shape *shape, const AxisSet *axes);
Value *around_axis(Graph *g, Value *x, Dim axis); // as [before, axis, after]

Value *coordinate(Graph *g, Value *positions, const Shape *shape, int axis); // along one axis, of row-major positions

Value *matrix_product(Graph *g, Value *a, Value *b); // NumPy's matmul, giving the type of its sums
Value *layer_norm(Graph *g, Value *x, Value *scale, Value *bias, double epsilon);      // over the last axis
Value *integer_product(Graph *g, Value *a, Value *a_zero, Value *b, Value *b_zero);    // I32; a zero point may be NULL
Value *scale_sums(Graph *g, Value *sums, Value *a_scale, Value *b_scale, Value *bias); // the bias may be NULL
Values split_by_sizes(Graph *g, Value *x, int axis, Sizes sizes);
Value *reverse_within(Graph *g, Value *x, int time_axis, int batch_axis, Value *lengths);
