// Adds to a model and changes its nodes.
#include "onnx/edit.h"

#include "onnx/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HELD_BYTES = 64 << 20, SPILLED_FROM = 256 << 10 };

typedef struct OnnxEditing {
    Map names;      // each to the last number tried after it
    Map capacities; // of the arrays that onnx_grow made
    size_t held_bytes;
    const char *scratch_folder;
    int scratch; // an unnamed file, or -1
    off_t scratch_bytes;
} OnnxEditing;

static char *copy_text(OnnxModel *model, const char *text) { return arena_copy(&model->arena, text, strlen(text) + 1); }

static void take_name(Map *names, const char *name) {
    void **slot = map_slot(names, name, strlen(name));
    if (!*slot) *slot = NEW(names->arena, int);
}

static bool take_node_names(void *message, void *names) {
    const OnnxNode *node = message;
    take_name(names, node->name);
    for (size_t i = 0; i < node->n_output; i++) take_name(names, node->output[i]);
    return true;
}

static bool take_tensor_name(void *tensor, void *names) {
    take_name(names, ((OnnxTensor *)tensor)->name);
    return true;
}

static bool take_value_name(void *info, void *names) {
    take_name(names, ((OnnxValueInfo *)info)->name);
    return true;
}

static OnnxEditing *editing(OnnxModel *model) {
    if (model->editing) return model->editing;
    OnnxEditing *state = model->editing = NEW(&model->arena, OnnxEditing);
    *state = (OnnxEditing){.scratch_folder = ".", .scratch = -1};
    state->names.arena = state->capacities.arena = &model->arena;
    take_name(&state->names, "");
    onnx_visit(model->graph, &onnx__node_proto__descriptor, take_node_names, &state->names);
    onnx_visit(model->graph, &onnx__tensor_proto__descriptor, take_tensor_name, &state->names);
    onnx_visit(model->graph, &onnx__value_info_proto__descriptor, take_value_name, &state->names);
    return state;
}

void onnx_end_editing(OnnxModel *model) {
    if (model->editing && model->editing->scratch >= 0) close(model->editing->scratch);
}

OnnxModel *onnx_copy(const OnnxModel *model) {
    OnnxModel *copy = onnx_empty_model();
    copy->path = model->path;
    copy->proto = onnx_clone(&copy->arena, model->proto);
    copy->graph = copy->proto->graph;
    LIST_EACH (mapping, model->mappings) LIST_PUSH(&copy->arena, copy->mappings, *mapping);
    copy->borrowed = copy->mappings.count;
    copy->whole_calls = model->whole_calls;
    if (model->editing) onnx_set_scratch_folder(copy, model->editing->scratch_folder);
    return copy;
}

void *onnx_grow(OnnxModel *model, void *items, size_t count) {
    Map *capacities = &editing(model)->capacities;
    const size_t *capacity = map_find(capacities, (void *)&items, sizeof items);
    if (items && capacity && count < *capacity) return items;
    size_t larger = 2 * count + 2;
    void *grown = arena_alloc(&model->arena, larger * sizeof(void *));
    if (items) memcpy(grown, items, count * sizeof(void *));
    *map_slot(capacities, (void *)&grown, sizeof grown) = arena_copy(&model->arena, &larger, sizeof larger);
    return grown;
}

char *onnx_unique_name(OnnxModel *model, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *wanted = arena_vprintf(&model->arena, format, arguments), *name = wanted;
    va_end(arguments);
    Map *names = &editing(model)->names;
    int *number = map_get(names, wanted);
    while (map_get(names, name)) name = arena_printf(&model->arena, "%s_%d", wanted, ++*number);
    take_name(names, name);
    return name;
}

void onnx_set_input(OnnxModel *model, OnnxNode *node, size_t at, const char *name) {
    while (node->n_input <= at) ONNX_APPEND(model, node, input, "");
    node->input[at] = copy_text(model, name);
}

void onnx_set_output(OnnxModel *model, OnnxNode *node, size_t at, const char *name) {
    while (node->n_output <= at) ONNX_APPEND(model, node, output, "");
    node->output[at] = copy_text(model, name);
    take_name(&editing(model)->names, name);
}

OnnxNode *onnx_add_node(OnnxModel *model, OnnxGraph *graph, const char *op_type, const char *const *inputs,
                        const char *output) {
    OnnxNode *node = NEW(&model->arena, OnnxNode);
    onnx__node_proto__init(node);
    node->op_type = copy_text(model, op_type);
    for (size_t i = 0; inputs[i]; i++) onnx_set_input(model, node, i, inputs[i]);
    ONNX_APPEND(model, node, output, onnx_unique_name(model, "%s", output));
    node->name = onnx_unique_name(model, "%s/%s", node->output[0], op_type);
    ONNX_APPEND(model, graph, node, node);
    return node;
}

void onnx_remove_attribute(OnnxNode *node, const char *name) {
    size_t kept = 0;
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(node->attribute[i]->name, name) != 0) node->attribute[kept++] = node->attribute[i];
    node->n_attribute = kept;
}

static OnnxAttribute *new_attribute(OnnxModel *model, OnnxNode *node, const char *name, OnnxAttributeType type) {
    OnnxAttribute *attribute = NEW(&model->arena, OnnxAttribute);
    onnx__attribute_proto__init(attribute);
    attribute->name = copy_text(model, name);
    attribute->type = type;
    attribute->has_type = true;
    onnx_remove_attribute(node, name);
    ONNX_APPEND(model, node, attribute, attribute);
    return attribute;
}

void onnx_set_int(OnnxModel *model, OnnxNode *node, const char *name, int64_t value) {
    OnnxAttribute *attribute = new_attribute(model, node, name, ATTRIBUTE_INT);
    attribute->i = value;
    attribute->has_i = true;
}

void onnx_set_ints(OnnxModel *model, OnnxNode *node, const char *name, const int64_t *values, size_t count) {
    OnnxAttribute *attribute = new_attribute(model, node, name, ATTRIBUTE_INTS);
    attribute->ints = arena_copy(&model->arena, values, count * sizeof *values);
    attribute->n_ints = count;
}

void onnx_set_float(OnnxModel *model, OnnxNode *node, const char *name, float value) {
    OnnxAttribute *attribute = new_attribute(model, node, name, ATTRIBUTE_FLOAT);
    attribute->f = value;
    attribute->has_f = true;
}

void onnx_set_string(OnnxModel *model, OnnxNode *node, const char *name, const char *value) {
    OnnxAttribute *attribute = new_attribute(model, node, name, ATTRIBUTE_STRING);
    attribute->s = (ProtobufCBinaryData){strlen(value), (uint8_t *)copy_text(model, value)};
    attribute->has_s = true;
}

void onnx_set_tensor(OnnxModel *model, OnnxNode *node, const char *name, const Tensor *value) {
    OnnxTensor *tensor = onnx_make_tensor(&model->arena, value);
    tensor->raw_data.data = arena_alloc(&model->arena, tensor->raw_data.len);
    onnx_pack_tensor(value, tensor->raw_data.data);
    new_attribute(model, node, name, ATTRIBUTE_TENSOR)->t = tensor;
}

const char *onnx_add_constant(OnnxModel *model, OnnxGraph *graph, const char *name, const Tensor *value) {
    OnnxNode *node = onnx_add_node(model, graph, "Constant", NAMES(NULL), name);
    onnx_set_tensor(model, node, "value", value);
    return node->output[0];
}

OnnxEntry *onnx_make_entry(Arena *arena, const char *key, const char *value) {
    OnnxEntry *entry = NEW(arena, OnnxEntry);
    onnx__string_string_entry_proto__init(entry);
    entry->key = arena_printf(arena, "%s", key);
    entry->value = arena_printf(arena, "%s", value);
    return entry;
}

void onnx_set_scratch_folder(OnnxModel *model, const char *folder) {
    editing(model)->scratch_folder = copy_text(model, folder);
}

// The blocks are reserved first, so that a full disk is an error here and not a signal later.
static uint8_t *map_scratch(OnnxModel *model, size_t bytes, Error *err) {
    OnnxEditing *state = editing(model);
    if (state->scratch < 0) state->scratch = file_open_scratch(state->scratch_folder);
    void *data = MAP_FAILED;
    if (state->scratch >= 0) errno = posix_fallocate(state->scratch, state->scratch_bytes, (off_t)bytes);
    if (state->scratch >= 0 && !errno)
        data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, state->scratch, state->scratch_bytes);
    if (data == MAP_FAILED) {
        error_errno(err, "cannot keep new weights in %s", state->scratch_folder);
        return NULL;
    }
    state->scratch_bytes += ROUND_UP((off_t)bytes, sysconf(_SC_PAGESIZE));
    LIST_PUSH(&model->arena, model->mappings, (OnnxMapping){.file = {data, bytes}});
    return data;
}

static uint8_t *reserve(OnnxModel *model, size_t bytes, Error *err) {
    OnnxEditing *state = editing(model);
    if (bytes >= SPILLED_FROM && state->held_bytes + bytes > HELD_BYTES) return map_scratch(model, bytes, err);
    state->held_bytes += bytes;
    return arena_alloc(&model->arena, bytes);
}

const char *onnx_add_initializer(OnnxModel *model, OnnxGraph *graph, const char *name, const Tensor *value,
                                 Error *err) {
    OnnxTensor *tensor = onnx_make_tensor(&model->arena, value);
    tensor->raw_data.data = reserve(model, tensor->raw_data.len, err);
    if (!tensor->raw_data.data) return NULL;
    onnx_pack_tensor(value, tensor->raw_data.data);
    tensor->name = onnx_unique_name(model, "%s", name);
    ONNX_APPEND(model, graph, initializer, tensor);
    return tensor->name;
}

static OnnxShape *make_shape(Arena *arena, const int64_t *dims, int rank) {
    OnnxShape *shape = NEW(arena, OnnxShape);
    onnx__tensor_shape_proto__init(shape);
    shape->n_dim = rank;
    shape->dim = NEW_ARRAY(arena, OnnxDimension *, rank);
    for (int axis = 0; axis < rank; axis++) {
        OnnxDimension *dimension = shape->dim[axis] = NEW(arena, OnnxDimension);
        onnx__tensor_shape_proto__dimension__init(dimension);
        dimension->has_dim_value = dims[axis] >= 0;
        dimension->dim_value = MAX(dims[axis], 0);
    }
    return shape;
}

OnnxValueInfo *onnx_value_info(OnnxModel *model, const char *name, DType type, const int64_t *dims, int rank) {
    Arena *arena = &model->arena;
    Onnx__TypeProto__Tensor *tensor = NEW(arena, Onnx__TypeProto__Tensor);
    onnx__type_proto__tensor__init(tensor);
    tensor->elem_type = type;
    tensor->has_elem_type = true;
    tensor->shape = dims ? make_shape(arena, dims, rank) : NULL;
    OnnxValueInfo *info = NEW(arena, OnnxValueInfo);
    onnx__value_info_proto__init(info);
    info->name = copy_text(model, name);
    info->type = NEW(arena, OnnxType);
    onnx__type_proto__init(info->type);
    info->type->tensor_type = tensor;
    take_name(&editing(model)->names, name);
    return info;
}
