// The micro-kernel of depthwise convolutions. It keeps a tile of sums in registers: some pixels, by some vectors of
// channels.
#pragma once
#include "runtime/cpu/simd/vector.h"

enum { DEPTHWISE_SUMS = 8 };

// An 8-bit weight is the low half of its lane, so that it multiplies only that half of an input.
INLINE Words depthwise_weights(const Depthwise *job, Arithmetic arithmetic, const char *at) {
    if (arithmetic < SIGNED_BYTES) return *(const Words *)at;
    return widen_bytes(at, true) & (job->signed_weights ? 0xffff : 0xff);
}

INLINE Words depthwise_step(Arithmetic arithmetic, Words sums, const char *input, Words weights) {
    if (arithmetic < SIGNED_BYTES) return (Words)((Floats)sums + *(const Floats *)input * (Floats)weights);
    return dot_pairs(sums, widen_bytes(input, arithmetic == SIGNED_BYTES), weights);
}

INLINE void depthwise_tile(const Depthwise *job, Arithmetic arithmetic, ptrdiff_t pixel, int pixels, ptrdiff_t channel,
                           int vectors) {
    ptrdiff_t bytes = arithmetic < SIGNED_BYTES ? 4 : 1, vector_step = bytes * VECTOR_LANES;
    Words sums[DEPTHWISE_SUMS] = {0};
    for (const TapLine *line = job->lines; line < job->lines + job->line_count; line++) {
        const char *input = job->input + line->input_offset + pixel * job->pixel_step + channel * bytes,
                   *weight = job->weights + line->weight_offset + channel * bytes;
        for (int64_t left = job->taps; left; left--, input += job->tap_step, weight += job->weight_step)
            UNROLLED for (int v = 0; v < vectors; v++) {
                Words weights = depthwise_weights(job, arithmetic, weight + v * vector_step);
                UNROLLED for (int p = 0; p < pixels; p++) sums[v * pixels + p] = depthwise_step(
                    arithmetic, sums[v * pixels + p], input + p * job->pixel_step + v * vector_step, weights);
            }
    }
    UNROLLED for (int p = 0; p < pixels; p++) {
        Words *to = (Words *)(job->sums.data + (pixel + p) * job->sums.row_step + 4 * channel);
        UNROLLED for (int v = 0; v < vectors; v++) to[v] = sums[v * pixels + p];
    }
}

// The last tile is moved back to fit, unless there are fewer channels than a tile has.
INLINE void depthwise_across(const Depthwise *job, Arithmetic arithmetic, int pixel, int pixels, int vectors) {
    int width = vectors * VECTOR_LANES, last = MAX(job->channels - width, 0);
    for (int channel = 0; channel < job->channels; channel += width)
        depthwise_tile(job, arithmetic, pixel, pixels, MIN(channel, last), vectors);
}

INLINE void depthwise_pixels(const Depthwise *shared, Arithmetic arithmetic) {
    const Depthwise copy = *shared, *job = &copy; // which stores cannot change
    int pixel = 0, count = job->pixels;
    for (; count >= 8 && count - pixel > 4; pixel += 8) depthwise_across(job, arithmetic, MIN(pixel, count - 8), 8, 1);
    for (; count >= 4 && count - pixel > 1; pixel += 4) depthwise_across(job, arithmetic, MIN(pixel, count - 4), 4, 1);
    for (; pixel < count; pixel++)
        if (job->channels >= 4 * VECTOR_LANES)
            depthwise_across(job, arithmetic, pixel, 1, 4);
        else
            depthwise_across(job, arithmetic, pixel, 1, 1);
}

static void depthwise_F32(const Depthwise *job) { depthwise_pixels(job, (Arithmetic)CLASS_F32); }
static void depthwise_signed(const Depthwise *job) { depthwise_pixels(job, SIGNED_BYTES); }
static void depthwise_unsigned(const Depthwise *job) { depthwise_pixels(job, UNSIGNED_BYTES); }
