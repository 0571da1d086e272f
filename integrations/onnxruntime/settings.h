// What one session has asked of the provider, and what its parts share.
#pragma once
#include "base/map.h"
#include "base/shapes.h"
#include "onnxruntime/ort.h"

#define PROVIDER_NAME "QuenchExecutionProvider"

typedef struct ProviderSettings {
    Arena *arena;
    const Ort *ort;
    const OrtLogger *logger;
    int device, sm; // as device_resolve gives them
    bool fp16, tune;
    ShapeRanges ranges;
    const char *builder, *builder_key; // the path of plan-build, and a hash of it
    const char *cache;                 // may be NULL
    Map inputs, symbols;               // the whole model's inputs, and the names of their free sizes
} ProviderSettings;

// Fills in all that follows `logger`, but the two maps.
bool settings_read(ProviderSettings *settings, const OrtSessionOptions *options, Error *err);
