// Decodes protocol buffers safely. protobuf-c copies every byte string and recurses without limit, so it is given an
// outline of the file, checked against the limits, in which each tensor's raw_data is replaced by where it lies.
#include "onnx/internal.h"

#include <stdlib.h>
#include <string.h>

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
enum {
    MAX_DEPTH = 3 * ONNX_MAX_NESTING + 16, // a level is a node, an attribute and a graph
    LENGTH_BYTES = 5,                      // lengths are written at full width, to be filled in afterwards
};

typedef struct WireBytes {
    const uint8_t *start, *end;
} WireBytes;

typedef struct Field {
    uint64_t number;
    int wire_type;
    WireBytes tag, payload;
} Field;

typedef struct Outline {
    const uint8_t *file;
    uint8_t *bytes; // NULL in the pass that measures
    size_t length;
    int nodes, messages, fields;
    Error *err;
} Outline;

static size_t span_bytes(WireBytes span) { return (size_t)(span.end - span.start); }

static bool read_varint(WireBytes *rest, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && rest->start < rest->end; shift += 7) {
        uint8_t byte = *rest->start++;
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) return true;
    }
    return false;
}

static bool damaged(const Outline *outline, const uint8_t *at) {
    return error_set(outline->err, "not an ONNX file, or a damaged one: byte %zu starts no valid field",
                     (size_t)(at - outline->file));
}

static bool read_field(const Outline *outline, WireBytes *rest, Field *field) {
    const uint8_t *start = rest->start;
    uint64_t tag, length = 0, ignored;
    if (!read_varint(rest, &tag) || tag < 8 || tag > UINT32_MAX) return damaged(outline, start);
    *field = (Field){.number = tag >> 3, .wire_type = (int)(tag & 7), .tag = {start, rest->start}};
    bool valid = true;
    switch (field->wire_type) {
    case VARINT: valid = read_varint(rest, &ignored); break;
    case DELIMITED: valid = read_varint(rest, &length); break;
    case FIXED64: length = 8; break;
    case FIXED32: length = 4; break;
    default: valid = false;
    }
    if (!valid) return damaged(outline, start);
    if (length > span_bytes(*rest)) {
        error_set(outline->err, "truncated, or not an ONNX file: the field at byte %zu needs %llu bytes and %zu remain",
                  (size_t)(start - outline->file), (unsigned long long)length, span_bytes(*rest));
        return error_hint(outline->err, "download or export it again");
    }
    field->payload = (WireBytes){rest->start, rest->start + length};
    rest->start += length;
    return true;
}

static void put(Outline *outline, const void *data, size_t bytes) {
    if (outline->bytes) memcpy(outline->bytes + outline->length, data, bytes);
    outline->length += bytes;
}

static size_t begin_payload(Outline *outline, const Field *field) {
    put(outline, field->tag.start, span_bytes(field->tag));
    return outline->length += LENGTH_BYTES;
}

static void end_payload(const Outline *outline, size_t start) {
    size_t length = outline->length - start;
    for (int i = 0; outline->bytes && i < LENGTH_BYTES; i++, length >>= 7)
        outline->bytes[start - LENGTH_BYTES + i] = (length & 127) | (i < LENGTH_BYTES - 1 ? 128 : 0);
}

static bool within_limits(Outline *outline, const ProtobufCMessageDescriptor *kind, int depth) {
    if (depth > MAX_DEPTH)
        return error_set(outline->err, "graphs or types nest deeper than the limit of %d", ONNX_MAX_NESTING);
    if (kind == &onnx__node_proto__descriptor && ++outline->nodes > ONNX_MAX_NODES)
        return error_set(outline->err, "more nodes than the limit of %d", ONNX_MAX_NODES);
    if (++outline->messages > ONNX_MAX_MESSAGES)
        return error_set(outline->err, "more records than the limit of %d", ONNX_MAX_MESSAGES);
    return true;
}

static bool outline_message(Outline *outline, const ProtobufCMessageDescriptor *kind, WireBytes rest, int depth) {
    if (!within_limits(outline, kind, depth)) return false;
    uint64_t seen = 0; // a bit a field: protobuf-c would merge a repeat, in quadratic time
    for (Field field = {0}; rest.start < rest.end;) {
        if (!read_field(outline, &rest, &field)) return false;
        if (++outline->fields > ONNX_MAX_FIELDS)
            return error_set(outline->err, "more fields than the limit of %d", ONNX_MAX_FIELDS);
        const ProtobufCFieldDescriptor *known = protobuf_c_message_descriptor_get_field(kind, field.number);
        bool is_raw = known && kind == &onnx__tensor_proto__descriptor && !strcmp(known->name, "raw_data");
        if (!is_raw && (!known || known->type != PROTOBUF_C_TYPE_MESSAGE)) {
            put(outline, field.tag.start, (size_t)(rest.start - field.tag.start));
            continue;
        }
        if (field.wire_type != DELIMITED || seen >> known->id & 1) return damaged(outline, field.tag.start);
        if (known->label != PROTOBUF_C_LABEL_REPEATED) seen |= 1ULL << known->id;
        size_t start = begin_payload(outline, &field);
        if (is_raw)
            put(outline, &field.payload, sizeof field.payload);
        else if (!outline_message(outline, known->descriptor, field.payload, depth + 1))
            return false;
        end_payload(outline, start);
    }
    return true;
}

typedef struct Unpacking {
    Arena *arena;
    Error *err;
} Unpacking;

static void *allocate_terminated(void *context, size_t bytes) {
    const Unpacking *unpacking = context;
    return arena_try_alloc(unpacking->arena, bytes + 1, unpacking->err);
}

static void release_nothing(void *context, void *memory) {
    (void)context;
    (void)memory;
}

static bool point_into_file(void *message, void *context) {
    (void)context;
    OnnxTensor *tensor = message;
    if (!tensor->has_raw_data) return true;
    WireBytes span;
    memcpy(&span, tensor->raw_data.data, sizeof span);
    tensor->raw_data = (ProtobufCBinaryData){span_bytes(span), (uint8_t *)span.start};
    return true;
}

void *onnx_decode(Arena *arena, const ProtobufCMessageDescriptor *kind, const void *data, size_t bytes, Error *err) {
    if (!bytes) {
        error_set(err, "the file is empty");
        return NULL;
    }
    WireBytes file = {data, (const uint8_t *)data + bytes};
    Outline measured = {.file = data, .err = err};
    if (!outline_message(&measured, kind, file, 0)) return NULL;
    if (measured.length > INT32_MAX) {
        error_set(err, "the graph passes the limit of 2 GB without its weights");
        return NULL;
    }

    Arena scratch = {0};
    Outline outline = {.file = data, .bytes = arena_try_alloc(&scratch, measured.length, err), .err = err};
    if (!outline.bytes) return NULL;
    outline_message(&outline, kind, file, 0);
    ProtobufCAllocator allocator = {allocate_terminated, release_nothing, &(Unpacking){arena, err}};
    error_set(err, "not an ONNX file, or a damaged one: a field has the wrong encoding"); // unless memory runs out
    void *message = protobuf_c_message_unpack(kind, &allocator, outline.length, outline.bytes);
    arena_free(&scratch);
    if (message) onnx_visit(message, &onnx__tensor_proto__descriptor, point_into_file, NULL);
    return message;
}
