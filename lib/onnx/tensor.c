// Converts between ONNX's stored tensors and dense ones.
#include "onnx/internal.h"

#include <inttypes.h>
#include <string.h>

#define MAX_SPARSE_BYTES ((size_t)1 << 30) // once dense

static bool is_packed(DType type) { return type != TYPE_BOOL && dtype_info(type)->bits < 8; }

static int64_t stored_bytes(const Tensor *tensor) {
    if (!is_packed(tensor->type)) return (int64_t)tensor_bytes(tensor);
    return CEIL_DIV(tensor_count(tensor) * dtype_info(tensor->type)->bits, 8);
}

static bool read_shape(const int64_t *dims, size_t rank, Tensor *tensor, Error *err) {
    if (rank > MAX_RANK) return error_set(err, "its rank of %zu passes the limit of %d", rank, MAX_RANK);
    tensor->rank = (int)rank;
    int64_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        tensor->dims[axis] = dims[axis];
        if (dims[axis] < 0) return error_set(err, "axis %zu has the negative size %" PRId64, axis, dims[axis]);
        if (__builtin_mul_overflow(count, MAX(dims[axis], 1), &count) || count > ONNX_MAX_ELEMENTS)
            return error_set(err, "more elements than the limit of %" PRId64, ONNX_MAX_ELEMENTS);
    }
    return true;
}

bool onnx_stored_bytes(const OnnxTensor *proto, int64_t *bytes, Error *err) {
    Tensor tensor = {.type = proto->data_type};
    if (!read_shape(proto->dims, proto->n_dims, &tensor, err)) return false;
    *bytes = dtype_name(tensor.type) ? stored_bytes(&tensor) : -1;
    return true;
}

// The low `to` bytes of each number.
static ProtobufCBinaryData narrowed(Arena *arena, void *numbers, size_t count, size_t from, size_t to) {
    if (from == to) return (ProtobufCBinaryData){count * to, numbers};
    uint8_t *bytes = arena_alloc(arena, count * to);
    for (size_t i = 0; i < count; i++) memcpy(bytes + i * to, (uint8_t *)numbers + i * from, to);
    return (ProtobufCBinaryData){count * to, bytes};
}

static ProtobufCBinaryData typed_data(Arena *arena, const OnnxTensor *proto) {
    size_t width = dtype_bytes(proto->data_type);
    switch (proto->data_type) {
    case TYPE_F32: return narrowed(arena, proto->float_data, proto->n_float_data, 4, width);
    case TYPE_F64: return narrowed(arena, proto->double_data, proto->n_double_data, 8, width);
    case TYPE_I64: return narrowed(arena, proto->int64_data, proto->n_int64_data, 8, width);
    case TYPE_U32:
    case TYPE_U64: return narrowed(arena, proto->uint64_data, proto->n_uint64_data, 8, width);
    default: return narrowed(arena, proto->int32_data, proto->n_int32_data, 4, width);
    }
}

bool onnx_normalize_tensor(Arena *arena, OnnxTensor *proto, Error *err) {
    int64_t needed;
    if (!onnx_stored_bytes(proto, &needed, err)) return false;
    if (needed < 0) return true;
    if (!proto->raw_data.len) proto->raw_data = typed_data(arena, proto);
    proto->has_raw_data = needed > 0;
    proto->n_float_data = proto->n_double_data = proto->n_int32_data = proto->n_int64_data = proto->n_uint64_data = 0;
    if (proto->raw_data.len == (size_t)needed) return true;
    return error_set(err, "its type and shape call for %" PRId64 " bytes and it holds %zu", needed,
                     proto->raw_data.len);
}

static void *unpacked(Arena *arena, const Tensor *tensor, const uint8_t *stored) {
    int64_t count = tensor_count(tensor);
    int bits = dtype_info(tensor->type)->bits, spare = 8 - bits;
    bool extends = dtype_info(tensor->type)->is_signed && !dtype_is_float(tensor->type);
    uint8_t *bytes = arena_alloc(arena, count);
    for (int64_t i = 0; i < count; i++) {
        uint8_t high = (uint8_t)(stored[i * bits / 8] >> (i * bits % 8) << spare);
        bytes[i] = extends ? (uint8_t)((int8_t)high >> spare) : high >> spare;
    }
    return bytes;
}

static void *truths(Arena *arena, ProtobufCBinaryData stored) {
    uint8_t *bytes = arena_alloc(arena, stored.len);
    for (size_t i = 0; i < stored.len; i++) bytes[i] = stored.data[i] != 0;
    return bytes;
}

const char *onnx_type_name(int32_t number) {
    static const char *const others[] = {
        [8] = "string", [14] = "complex64", [15] = "complex128", [27] = "float6_e2m3fn", [28] = "float6_e3m2fn"};
    if (dtype_name(number)) return dtype_name(number);
    return number >= 0 && number < COUNT_OF(others) && others[number] ? others[number] : "unknown";
}

bool onnx_tensor(Arena *arena, const OnnxTensor *proto, Tensor *tensor, Error *err) {
    *tensor = (Tensor){.type = proto->data_type, .data = proto->raw_data.data};
    if (!dtype_name(tensor->type))
        return error_set(err, "tensors of type %s (%d) are not supported", onnx_type_name(proto->data_type),
                         proto->data_type);
    if (!read_shape(proto->dims, proto->n_dims, tensor, err)) return false;
    if (is_packed(tensor->type))
        tensor->data = unpacked(arena, tensor, proto->raw_data.data);
    else if (tensor->type == TYPE_BOOL)
        tensor->data = truths(arena, proto->raw_data);
    else if (!tensor->data || (uintptr_t)tensor->data % dtype_bytes(tensor->type))
        tensor->data = arena_copy(arena, proto->raw_data.data, proto->raw_data.len);
    return true;
}

// Where the value `at` belongs in the dense tensor; -1 when out of range. An index is flat, or one number an axis.
static int64_t dense_offset(const Tensor *dense, const Tensor *indices, int64_t at) {
    const int64_t *numbers = indices->data;
    if (indices->rank == 1) return numbers[at] < tensor_count(dense) ? numbers[at] : -1;
    int64_t offset = 0;
    for (int axis = 0; axis < dense->rank; axis++) {
        int64_t index = numbers[at * dense->rank + axis];
        if (index < 0 || index >= dense->dims[axis]) return -1;
        offset = offset * dense->dims[axis] + index;
    }
    return offset;
}

bool onnx_sparse_tensor(Arena *arena, const OnnxSparseTensor *proto, Tensor *dense, Error *err) {
    Tensor values, indices = {.type = TYPE_I64, .rank = 1};
    if (!onnx_tensor(arena, proto->values, &values, err)) return false;
    if (proto->indices && !onnx_tensor(arena, proto->indices, &indices, err)) return false;
    *dense = (Tensor){.type = values.type};
    if (!read_shape(proto->dims, proto->n_dims, dense, err)) return false;
    if (tensor_bytes(dense) > MAX_SPARSE_BYTES)
        return error_set(err, "a sparse tensor passes the limit of 1 GiB, dense");
    bool shaped = indices.rank == 1 || (indices.rank == 2 && indices.dims[1] == dense->rank);
    if (indices.type != TYPE_I64 || !shaped || indices.dims[0] != tensor_count(&values))
        return error_set(err, "a sparse tensor's indices do not match its values");
    size_t width = dtype_bytes(dense->type);
    dense->data = arena_alloc(arena, tensor_bytes(dense));
    for (int64_t i = 0; i < indices.dims[0]; i++) {
        int64_t offset = dense_offset(dense, &indices, i);
        if (offset < 0) return error_set(err, "index %" PRId64 " of a sparse tensor is out of range", i);
        memcpy((char *)dense->data + offset * width, (char *)values.data + i * width, width);
    }
    return true;
}

bool onnx_parse_tensor(Arena *arena, const void *data, size_t bytes, Tensor *tensor, const char **name, Error *err) {
    OnnxTensor *proto = onnx_decode(arena, &onnx__tensor_proto__descriptor, data, bytes, err);
    if (!proto) return false;
    if (proto->data_location == ONNX_EXTERNAL) return error_set(err, "the tensor's data is in another file");
    if (!onnx_normalize_tensor(arena, proto, err) || !onnx_tensor(arena, proto, tensor, err)) return false;
    if (tensor->data == proto->raw_data.data) tensor->data = arena_copy(arena, tensor->data, proto->raw_data.len);
    if (name) *name = proto->name;
    return true;
}

OnnxTensor *onnx_make_tensor(Arena *arena, const Tensor *value) {
    OnnxTensor *proto = NEW(arena, OnnxTensor);
    onnx__tensor_proto__init(proto);
    proto->has_data_type = true;
    proto->data_type = value->type;
    proto->n_dims = value->rank;
    proto->dims = arena_copy(arena, value->dims, value->rank * sizeof *value->dims);
    proto->raw_data.len = stored_bytes(value);
    proto->has_raw_data = proto->raw_data.len > 0;
    return proto;
}

void onnx_pack_tensor(const Tensor *value, uint8_t *stored) {
    int64_t count = tensor_count(value);
    if (!is_packed(value->type)) {
        if (count) memcpy(stored, value->data, tensor_bytes(value));
        return;
    }
    int bits = dtype_info(value->type)->bits;
    const uint8_t *bytes = value->data;
    for (int64_t i = 0; i < count; i++) stored[i * bits / 8] |= (bytes[i] & ((1 << bits) - 1)) << (i * bits % 8);
}
