// The rules for convolutions over few channels, and what they share with the other rules for convolutions.
#pragma once
#include "compile/pass.h"
#include "compile/tensor_cores.h"

static inline bool is_tensor_core_conv(const Value *x) {
    return x->op == OP_CONV && dtype_bytes(x->inputs[0]->type) <= 2 && x->inputs[1]->constant && x->shape.rank <= 5;
}

static inline int64_t taps_along(const Value *x, int axis) { return x->inputs[1]->shape.dims[1 + axis]->value; }

static inline int64_t phase_count(const Value *x) {
    int64_t phases = 1;
    for (int i = 0; i < x->shape.rank - 2; i++) phases *= MAX(x->attributes.conv.spread[i], 1);
    return phases;
}

static inline int64_t pixel_bytes(const Value *x) {
    return x->inputs[1]->shape.dims[x->shape.rank - 1]->value * dtype_bytes(x->inputs[0]->type);
}

static inline bool is_plain_conv(const Value *x) {
    return is_tensor_core_conv(x) && x->attributes.conv.groups == 1 && phase_count(x) == 1 &&
           !x->attributes.conv.has_gaps;
}

bool only_mixes_channels(const Value *x); // it is a convolution, and a matmul of its pixels
// Whether the stem's kernel takes it, given that its last two spatial axes are all that it has.
bool suits_stem(const Value *x);

Value *one_tap_as_factors(Pass *pass, Value *x);
Value *frames_as_images(Pass *pass, Value *x);
Value *windows_as_channels(Pass *pass, Value *x);
