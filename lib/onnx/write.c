// Writes and hashes models, streaming the weights from where they are mapped.
#include "onnx/edit.h"
#include "onnx/internal.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

enum {
    SMALL_BYTES = 1024,       // smaller tensors stay in the graph, where shape inference can read them
    ALIGNMENT = 64,           // of a tensor in a weight file
    WORTH_SHARING = 64 << 20, // with less to gain, a self-contained file is more useful
};

typedef LIST(OnnxTensor *) Tensors;

typedef struct OnnxWriter {
    const OnnxModel *model;
    Arena *arena;
    const char *folder;     // the output's, resolved
    Tensors shared, copied; // the large tensors in lasting files of that folder, and the others
    size_t shared_bytes;
} OnnxWriter;

typedef struct Sink {
    ProtobufCBuffer base;
    void *target;
} Sink;

// Long data goes in as the hashes of its pieces, which threads share.
static void add_to_hash(XXH3_state_t *state, const uint8_t *data, size_t bytes) {
    enum { PIECE_BYTES = 256 << 10, PIECES = 1024 };
    XXH128_hash_t hashes[PIECES];
    for (size_t count; (count = MIN(bytes / PIECE_BYTES, PIECES)); bytes -= count * PIECE_BYTES) {
#pragma omp parallel for if (count > 4)
        for (size_t i = 0; i < count; i++) hashes[i] = XXH3_128bits(data + i * PIECE_BYTES, PIECE_BYTES);
        XXH3_128bits_update(state, hashes, count * sizeof *hashes);
        data += count * PIECE_BYTES;
    }
    XXH3_128bits_update(state, data, bytes);
}

static void append_to_hash(ProtobufCBuffer *buffer, size_t bytes, const uint8_t *data) {
    add_to_hash(((Sink *)buffer)->target, data, bytes);
}

// The stream remembers a failure.
static void append_to_stream(ProtobufCBuffer *buffer, size_t bytes, const uint8_t *data) {
    if (bytes) (void)fwrite(data, 1, bytes, ((Sink *)buffer)->target);
}

const char *onnx_hash(const OnnxModel *model, Arena *arena) {
    XXH3_state_t state = {0};
    XXH3_128bits_reset(&state);
    protobuf_c_message_pack_to_buffer(&model->proto->base, &(Sink){{append_to_hash}, &state}.base);
    XXH128_hash_t hash = XXH3_128bits_digest(&state);
    return arena_printf(arena, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

static bool is_aligned(const OnnxTensor *tensor) {
    return (uintptr_t)tensor->raw_data.data % MAX(dtype_bytes(tensor->data_type), 1) == 0;
}

static bool is_usable_in_place(void *message, void *model) {
    const OnnxTensor *tensor = message;
    return !onnx_weight_file(model, tensor) || tensor->raw_data.len < SMALL_BYTES || is_aligned(tensor);
}

bool onnx_is_split(const OnnxModel *model) {
    return model->mappings.count > 1 && model->mappings.items[0].file.bytes < WORTH_SHARING &&
           onnx_visit(model->proto, &onnx__tensor_proto__descriptor, is_usable_in_place, (void *)model);
}

// A file that is named by its content never changes. Any other is written again when its model is next saved.
static bool is_lasting(const OnnxMapping *file) {
    return path_ends_with(file->path, ".weights") && name_has_hash(path_base(file->path));
}

static bool classify(void *message, void *context) {
    OnnxWriter *writer = context;
    OnnxTensor *tensor = message;
    if (tensor->raw_data.len < SMALL_BYTES) return true;
    const OnnxMapping *file = onnx_weight_file(writer->model, tensor);
    if (file && is_lasting(file) && is_aligned(tensor) && onnx_path_within(writer->folder, file->path)) {
        LIST_PUSH(writer->arena, writer->shared, tensor);
        writer->shared_bytes += tensor->raw_data.len;
    } else {
        LIST_PUSH(writer->arena, writer->copied, tensor);
    }
    return true;
}

static void make_external(Arena *arena, OnnxTensor *tensor, const char *location, size_t offset) {
    OnnxEntry *entries[] = {onnx_make_entry(arena, "location", location),
                            onnx_make_entry(arena, "offset", arena_printf(arena, "%zu", offset)),
                            onnx_make_entry(arena, "length", arena_printf(arena, "%zu", tensor->raw_data.len))};
    tensor->external_data = arena_copy(arena, entries, sizeof entries);
    tensor->n_external_data = COUNT_OF(entries);
    tensor->data_location = ONNX_EXTERNAL;
    tensor->has_data_location = true;
    tensor->has_raw_data = false;
}

// Named by its content, the file never replaces weights that an earlier output refers to.
static const char *weight_file_name(const OnnxWriter *writer, const char *model_path) {
    XXH3_state_t state = {0};
    XXH3_128bits_reset(&state);
    LIST_EACH (tensor, writer->copied) add_to_hash(&state, (*tensor)->raw_data.data, (*tensor)->raw_data.len);
    return arena_printf(writer->arena, "%.200s.%012" PRIx64 ".weights", path_stem(writer->arena, model_path),
                        XXH3_128bits_digest(&state).low64 >> 16);
}

static bool copy_weights(const OnnxWriter *writer, const char *name, Output *file, Error *err) {
    static const char padding[ALIGNMENT] = {0};
    size_t offset = 0;
    LIST_EACH (tensor, writer->copied) {
        ProtobufCBinaryData data = (*tensor)->raw_data;
        size_t gap = -offset % ALIGNMENT;
        if (!output_write(file, padding, gap, err) || !output_write(file, data.data, data.len, err)) return false;
        make_external(writer->arena, *tensor, name, offset + gap);
        offset += gap + data.len;
    }
    return true;
}

static bool write_graph(const Onnx__ModelProto *proto, Output *output, Error *err) {
    if (protobuf_c_message_get_packed_size(&proto->base) > INT32_MAX)
        return error_set(err, "%s: the model passes 2 GB, and its weights cannot be put beside it", output->path);
    protobuf_c_message_pack_to_buffer(&proto->base, &(Sink){{append_to_stream}, output->stream}.base);
    return output_flush(output, err);
}

static bool write_split(const OnnxWriter *writer, const Onnx__ModelProto *proto, Output *output, Error *err) {
    LIST_EACH (tensor, writer->shared) {
        const OnnxMapping *file = onnx_weight_file(writer->model, *tensor);
        make_external(writer->arena, *tensor, onnx_path_within(writer->folder, file->path),
                      (size_t)((*tensor)->raw_data.data - file->file.data));
    }
    if (!writer->copied.count) return write_graph(proto, output, err);
    const char *name = weight_file_name(writer, output->path);
    const char *path = arena_printf(writer->arena, "%s/%s", path_folder(writer->arena, output->path), name);
    Output *file = output_open(writer->arena, path, err);
    bool written =
        file && copy_weights(writer, name, file, err) && write_graph(proto, output, err) && output_commit(file, err);
    output_discard(file);
    return written;
}

static bool write_model(Arena *arena, const OnnxModel *model, Output *output, bool split, Error *err) {
    if (!output->temporary) return write_graph(model->proto, output, err);
    char folder[PATH_MAX];
    if (!realpath(path_folder(arena, output->path), folder)) return error_errno(err, "%s", output->path);
    OnnxWriter writer = {.model = model, .arena = arena, .folder = folder};
    Onnx__ModelProto *proto = onnx_clone(arena, model->proto);
    onnx_visit(proto, &onnx__tensor_proto__descriptor, classify, &writer);
    if (split || writer.shared_bytes >= WORTH_SHARING || protobuf_c_message_get_packed_size(&proto->base) > INT32_MAX)
        return write_split(&writer, proto, output, err);
    return write_graph(proto, output, err);
}

bool onnx_write(const OnnxModel *model, Output *output, bool split, Error *err) {
    Arena arena = {0};
    bool written = write_model(&arena, model, output, split, err);
    arena_free(&arena);
    return written;
}
