// Matrix products and convolutions, with the epilogues that networks give them, for the cases to build on.
#pragma once
#include "harness.h"

// One convolution, or with no spatial sizes a matmul. Zeros stand for the plain choice.
typedef struct Layer {
    DType type, weights, result;
    int batch, sizes[3], channels, outputs;
    int taps, stride, dilation, groups, spread;
    bool unpadded, skip, weights_vary, sizes_vary, planes; // `planes`: the input is stored channels first
    bool sparse;                                           // at least two in every four weights are zeros
} Layer;

Value *layer_input(Test *t, const Layer *c);
// `skip` is added to the result; with none, Layer.skip makes it a new input.
Value *layer_apply(Test *t, const Layer *c, Value *x, Value *skip);
// Scales sums of `length` terms to the result's range, adds a bias and a skip, rectifies and narrows.
Value *layer_epilogue(Test *t, const Layer *c, Value *sums, double length, Value *skip);
void layer(Test *t, const void *parameters); // the case of one Layer

// clang-format off
#define LAYER(name, TYPE, ...) {name, layer, .parameters = &(const Layer){TYPE_##TYPE, __VA_ARGS__}}
#define MATMUL(rows, depth, columns) .batch = (rows), .channels = (depth), .outputs = (columns)
#define CONV(in, out, ...) .batch = 2, .sizes = {__VA_ARGS__}, .channels = (in), .outputs = (out)
// clang-format on
