// Describes models and their nodes for people.
#pragma once
#include "onnx/model.h"

// A label and a value, in which no control character survives.
void describe_line(Text *text, const char *label, const char *format, ...) PRINTF_LIKE(3);
void describe_model(Text *text, const OnnxModel *model);

// A tensor's type and shape as text, or NULL when unknown.
typedef const char *TypeFinder(Arena *arena, const char *name, void *context);

// What is known of tensors' types: what `find` says, or else what the main graph declares.
typedef struct TypeSource {
    TypeFinder *find;
    void *context;
    Map weights, declared;
} TypeSource;

TypeSource type_source(Arena *arena, const OnnxModel *model, TypeFinder *find, void *context);
void describe_node(Text *text, const OnnxNode *node, TypeSource types);
