// The type and layout that a plan gives an input or an output in place of the model's, as in fp16:hwc.
#pragma once
#include "base/arena.h"
#include "base/dtype.h"

typedef struct PortFormat {
    const char *name;   // NULL when the list goes by order
    DType type;         // TYPE_NONE keeps the model's
    bool channels_last; // the second axis moves to the end
    // An element stands for (element - zero) * scale; with a scale of 0, for itself.
    double scale, zero;
    // An image's pixels become pixel * gains + offsets, along `channel_axis`, when `channels` is not 0.
    int channels, channel_axis;
    float gains[3], offsets[3];
} PortFormat;

typedef LIST(PortFormat) PortFormats;

// A list of [NAME=]TYPE[:LAYOUT][:scale=X][:zero=N], in which TYPE may be left out. NULL gives no formats.
bool formats_parse(Arena *arena, const char *text, PortFormats *formats, Error *err);
const char *formats_text(Arena *arena, const PortFormats *formats); // of ones that have names; never NULL
