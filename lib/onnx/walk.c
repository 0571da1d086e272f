// Visits and copies trees of messages, by their descriptors.
#include "onnx/internal.h"

static void **field_address(const void *message, const ProtobufCFieldDescriptor *field) {
    return (void **)((char *)message + field->offset);
}

// The pointers that a field of messages or strings holds, whether it is repeated or not.
static void **field_items(const void *message, const ProtobufCFieldDescriptor *field, size_t *count) {
    void **address = field_address(message, field);
    bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
    *count = repeated ? *(const size_t *)((const char *)message + field->quantifier_offset) : *address != NULL;
    return repeated ? (void **)*address : address;
}

bool onnx_visit(const void *root, const ProtobufCMessageDescriptor *kind, OnnxVisitor *visit, void *context) {
    const ProtobufCMessageDescriptor *own = ((const ProtobufCMessage *)root)->descriptor;
    if (own == kind && !visit((void *)root, context)) return false;
    for (const ProtobufCFieldDescriptor *field = own->fields; field < own->fields + own->n_fields; field++) {
        if (field->type != PROTOBUF_C_TYPE_MESSAGE) continue;
        size_t count;
        void **items = field_items(root, field, &count);
        for (size_t i = 0; i < count; i++)
            if (!onnx_visit(items[i], kind, visit, context)) return false;
    }
    return true;
}

void *onnx_clone(Arena *arena, const void *message) {
    const ProtobufCMessageDescriptor *own = ((const ProtobufCMessage *)message)->descriptor;
    void *clone = arena_copy(arena, message, own->sizeof_message);
    for (const ProtobufCFieldDescriptor *field = own->fields; field < own->fields + own->n_fields; field++) {
        if (field->type != PROTOBUF_C_TYPE_MESSAGE && field->type != PROTOBUF_C_TYPE_STRING) continue;
        size_t count;
        void **items = field_items(clone, field, &count);
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            *field_address(clone, field) = items = count ? arena_copy(arena, items, count * sizeof *items) : NULL;
        for (size_t i = 0; i < count && field->type == PROTOBUF_C_TYPE_MESSAGE; i++)
            items[i] = onnx_clone(arena, items[i]);
    }
    return clone;
}
