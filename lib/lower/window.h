// The sliding window that convolutions and pools share, read from a node's attributes.
#pragma once
#include "lower/node.h"

typedef struct Window {
    int rank;
    int stride[MAX_SPATIAL], dilation[MAX_SPATIAL];
    Dim taps[MAX_SPATIAL], before[MAX_SPATIAL], after[MAX_SPATIAL];
    Dim input[MAX_SPATIAL], output[MAX_SPATIAL];
} Window;

typedef enum AutoPad { PAD_GIVEN, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } AutoPad;
AutoPad auto_pad(const Node *n);

// Entry `at` of a list attribute that has `count` entries, each at least `least`.
int window_attribute(const Node *n, const char *name, int at, int count, int least);
// Fills all but the output sizes. With no `taps`, they are the attribute kernel_shape.
Window read_window(const Node *n, const Dim *input, const Dim *taps, int rank);
Window sliding_window(const Node *n, const Dim *input, const Dim *taps, int rank); // the output sizes too

Dim window_extent(const Window *window, int axis);
Dim window_position(const Window *window, int axis, Dim output, Dim tap); // in the input; may be outside it

// The sums of a convolution of x [n, spatial.., c] by w [o, taps.., c / groups], channels last.
Value *convolve(Graph *g, Value *x, Value *w, const Window *window, int groups);
// A convolution's input and weights, checked and channels last, and its window.
Window conv_operands(const Node *n, Value **x, Value **w);
