// The kernels that have an anchor. Each is bound to sizes once, and then run any number of times.
#pragma once
#include "runtime/cpu/operand.h"

// Matrix products, and convolutions that are not depthwise.
void *product_bind(Binder *binder, const Kernel *kernel);
void product_run(const void *kernel, const Run *run);

void *depthwise_bind(Binder *binder, const Kernel *kernel);
void depthwise_run(const void *kernel, const Run *run);

void *attention_bind(Binder *binder, const Kernel *kernel);
void attention_run(const void *kernel, const Run *run);

// Scans, sorts, scatters and histograms.
void *dense_bind(Binder *binder, const Kernel *kernel);
void dense_run(const void *kernel, const Run *run);

void *suppress_bind(Binder *binder, const Kernel *kernel);
void suppress_run(const void *kernel, const Run *run);

// Whether a convolution multiplies channel by channel, and so reads no panels.
bool conv_is_depthwise(const Kernel *kernel);
// Whether its packed weights have the last axis of taps as part of their depth.
bool conv_joins_taps(const Kernel *kernel);
