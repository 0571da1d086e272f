// Reads a graph through ONNX Runtime's interface. A call that fails leaves zeros, and its error is kept for later.
#include "onnxruntime/import.h"

#include "onnx/edit.h"

#include <string.h>

typedef struct Importer {
    const Ort *ort;
    OnnxModel *model;
    Arena *arena;
    Error *err;
    bool failed;
} Importer;

static bool succeeds(Importer *reader, OrtStatus *status) {
    Error later;
    bool done = ort_check(reader->ort, status, reader->failed ? &later : reader->err);
    reader->failed |= !done;
    return done;
}

// The one thing that a function tells of its subject.
#define ASK(reader, Type, function, subject)                                                                           \
    ({                                                                                                                 \
        Type answer_ = 0;                                                                                              \
        succeeds(reader, (reader)->ort->function(subject, &answer_));                                                  \
        answer_;                                                                                                       \
    })

// Fills a LIST from a pair of functions such as Graph_GetNumNodes and Graph_GetNodes.
#define ASK_LIST(reader, list, Owner, Items, subject)                                                                  \
    do {                                                                                                               \
        size_t count_ = ASK(reader, size_t, Owner##_GetNum##Items, subject);                                           \
        (list).items = arena_alloc((reader)->arena, (count_ + 1) * sizeof(void *));                                    \
        bool listed_ = succeeds(reader, (reader)->ort->Owner##_Get##Items(subject, (list).items, count_));             \
        (list).count = listed_ ? (int)count_ : 0;                                                                      \
    } while (0)

#define NEW_MESSAGE(reader, Type, name)                                                                                \
    ({                                                                                                                 \
        Type *message_ = NEW((reader)->arena, Type);                                                                   \
        onnx__##name##__init(message_);                                                                                \
        message_;                                                                                                      \
    })

typedef LIST(const OrtValueInfo *) ValueInfos;
typedef LIST(const OrtNode *) Nodes;

static char *keep_text(Importer *reader, const char *text) { return arena_printf(reader->arena, "%s", text ?: ""); }

static char *name_of(Importer *reader, const OrtValueInfo *value) {
    return keep_text(reader, value ? ASK(reader, const char *, GetValueInfoName, value) : NULL);
}

static OnnxValueInfo *read_tensor_type(Importer *reader, const char *name, const OrtTensorType *type) {
    const Ort *ort = reader->ort;
    DType element = ASK(reader, int, GetTensorElementType, type);
    if (!ort->TensorTypeAndShape_HasShape(type)) return onnx_value_info(reader->model, name, element, NULL, 0);
    size_t rank = ASK(reader, size_t, GetDimensionsCount, type);
    int64_t *dims = NEW_ARRAY(reader->arena, int64_t, rank + 1);
    const char **symbols = NEW_ARRAY(reader->arena, const char *, rank + 1);
    succeeds(reader, ort->GetDimensions(type, dims, rank));
    succeeds(reader, ort->GetSymbolicDimensions(type, symbols, rank));
    OnnxValueInfo *info = onnx_value_info(reader->model, name, element, dims, (int)rank);
    for (size_t axis = 0; axis < rank; axis++)
        if (symbols[axis] && *symbols[axis])
            info->type->tensor_type->shape->dim[axis]->dim_param = keep_text(reader, symbols[axis]);
    return info;
}

static OnnxValueInfo *read_value(Importer *reader, const OrtValueInfo *value) {
    char *name = name_of(reader, value);
    const OrtType *type = NULL;
    Error untyped;
    ort_check(reader->ort, reader->ort->GetValueInfoTypeInfo(value, &type), &untyped);
    bool is_dense = type && ASK(reader, int, GetOnnxTypeFromTypeInfo, type) == ORT_DENSE_TENSOR;
    const OrtTensorType *tensor = is_dense ? ASK(reader, const OrtTensorType *, CastTypeInfoToTensorInfo, type) : NULL;
    if (tensor) return read_tensor_type(reader, name, tensor);
    OnnxValueInfo *info = NEW_MESSAGE(reader, OnnxValueInfo, value_info_proto);
    info->name = name;
    return info;
}

// NULL for a type that has no DType. ONNX Runtime packs narrow types as files do.
static OnnxTensor *read_tensor(Importer *reader, const OrtValue *value) {
    int type = 0;
    const int64_t *dims = NULL;
    size_t rank = 0;
    if (!value || !succeeds(reader, reader->ort->GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank)))
        return NULL;
    if (!dtype_name(type)) return NULL;
    OnnxTensor *tensor = NEW_MESSAGE(reader, OnnxTensor, tensor_proto);
    tensor->data_type = type;
    tensor->has_data_type = tensor->has_raw_data = true;
    tensor->n_dims = rank;
    tensor->dims = rank ? arena_copy(reader->arena, dims, rank * sizeof *dims) : NULL;
    tensor->raw_data.len = ASK(reader, size_t, GetTensorSizeInBytes, value);
    tensor->raw_data.data = (uint8_t *)(tensor->raw_data.len ? ASK(reader, const void *, GetTensorData, value) : "");
    return tensor;
}

static OnnxTensor *read_tensor_attribute(Importer *reader, const OrtAttribute *source) {
    OrtValue *value = ASK(reader, OrtValue *, OpAttr_GetTensorAttributeAsOrtValue, source);
    OnnxTensor *tensor = read_tensor(reader, value);
    if (tensor) tensor->raw_data.data = arena_copy(reader->arena, tensor->raw_data.data, tensor->raw_data.len);
    if (value) reader->ort->ReleaseValue(value);
    return tensor;
}

// With a zero after them. A first call with no room fails, and tells the size.
static ProtobufCBinaryData read_bytes(Importer *reader, const OrtAttribute *source, OrtAttributeType type) {
    ProtobufCBinaryData bytes = {0};
    Error no_room;
    ort_check(reader->ort, reader->ort->ReadOpAttr(source, type, NULL, 0, &bytes.len), &no_room);
    bytes.data = arena_alloc(reader->arena, bytes.len + sizeof(int64_t));
    if (bytes.len) succeeds(reader, reader->ort->ReadOpAttr(source, type, bytes.data, bytes.len, &bytes.len));
    return bytes;
}

// Each ends with a zero.
static void split_strings(Importer *reader, ProtobufCBinaryData joined, OnnxAttribute *attribute) {
    LIST(ProtobufCBinaryData) strings = {0};
    for (size_t at = 0; at < joined.len; at += strings.items[strings.count - 1].len + 1)
        LIST_PUSH(reader->arena, strings, (ProtobufCBinaryData){strlen((char *)joined.data + at), joined.data + at});
    attribute->strings = strings.items;
    attribute->n_strings = strings.count;
}

static OnnxAttribute *add_attribute(Importer *reader, OnnxNode *node, const char *name, OnnxAttributeType type) {
    OnnxAttribute *attribute = NEW_MESSAGE(reader, OnnxAttribute, attribute_proto);
    attribute->name = keep_text(reader, name);
    attribute->type = type;
    attribute->has_type = true;
    ONNX_APPEND(reader->model, node, attribute, attribute);
    return attribute;
}

static void read_attribute(Importer *reader, const OrtAttribute *source, OnnxNode *node) {
    const char *name = keep_text(reader, ASK(reader, const char *, OpAttr_GetName, source));
    OrtAttributeType type = ASK(reader, OrtAttributeType, OpAttr_GetType, source);
    ProtobufCBinaryData bytes =
        type >= ORT_INT && type <= ORT_STRINGS ? read_bytes(reader, source, type) : (ProtobufCBinaryData){0};
    OnnxAttribute *attribute;
    switch (type) {
    case ORT_GRAPH: return;
    case ORT_INT: onnx_set_int(reader->model, node, name, *(int64_t *)bytes.data); return;
    case ORT_FLOAT: onnx_set_float(reader->model, node, name, *(float *)bytes.data); return;
    case ORT_STRINGS: split_strings(reader, bytes, add_attribute(reader, node, name, ATTRIBUTE_STRINGS)); return;
    case ORT_STRING:
        attribute = add_attribute(reader, node, name, ATTRIBUTE_STRING);
        attribute->s = bytes;
        attribute->has_s = true;
        return;
    case ORT_INTS:
        attribute = add_attribute(reader, node, name, ATTRIBUTE_INTS);
        attribute->ints = (int64_t *)bytes.data;
        attribute->n_ints = bytes.len / sizeof(int64_t);
        return;
    case ORT_FLOATS:
        attribute = add_attribute(reader, node, name, ATTRIBUTE_FLOATS);
        attribute->floats = (float *)bytes.data;
        attribute->n_floats = bytes.len / sizeof(float);
        return;
    case ORT_TENSOR:
        if ((add_attribute(reader, node, name, ATTRIBUTE_TENSOR)->t = read_tensor_attribute(reader, source))) return;
    }
    reader->failed = !error_set(reader->err, "the attribute %s is of a type that is not supported", name);
}

static void read_subgraph(Importer *reader, const OrtGraph *source, OnnxGraph *graph);

static void read_subgraphs(Importer *reader, const OrtNode *source, OnnxNode *node) {
    size_t count = ASK(reader, size_t, Node_GetNumSubgraphs, source);
    const OrtGraph **graphs = NEW_ARRAY(reader->arena, const OrtGraph *, count);
    const char **names = NEW_ARRAY(reader->arena, const char *, count);
    if (!count || !succeeds(reader, reader->ort->Node_GetSubgraphs(source, graphs, count, names))) return;
    for (size_t i = 0; i < count; i++) {
        OnnxGraph *graph = NEW_MESSAGE(reader, OnnxGraph, graph_proto);
        add_attribute(reader, node, names[i], ATTRIBUTE_GRAPH)->g = graph;
        read_subgraph(reader, graphs[i], graph);
    }
}

static void describe_value(Importer *reader, const OrtValueInfo *value, Map *values) {
    if (!value || !values) return;
    OnnxValueInfo *info = read_value(reader, value);
    map_put(values, info->name, info);
}

// `values` may be NULL.
static OnnxNode *read_node(Importer *reader, const OrtNode *source, Map *values) {
    OnnxNode *node = NEW_MESSAGE(reader, OnnxNode, node_proto);
    node->name = keep_text(reader, ASK(reader, const char *, Node_GetName, source));
    node->op_type = keep_text(reader, ASK(reader, const char *, Node_GetOperatorType, source));
    node->domain = keep_text(reader, ASK(reader, const char *, Node_GetDomain, source));
    ValueInfos inputs, outputs;
    LIST(const OrtAttribute *) attributes;
    ASK_LIST(reader, inputs, Node, Inputs, source);
    ASK_LIST(reader, outputs, Node, Outputs, source);
    ASK_LIST(reader, attributes, Node, Attributes, source);
    LIST_EACH (input, inputs) ONNX_APPEND(reader->model, node, input, name_of(reader, *input));
    LIST_EACH (output, outputs) {
        ONNX_APPEND(reader->model, node, output, name_of(reader, *output));
        describe_value(reader, *output, values);
    }
    LIST_EACH (attribute, attributes) read_attribute(reader, *attribute, node);
    read_subgraphs(reader, source, node);
    return node;
}

// All of a graph but its nodes. Returns the name of an initializer whose type has no DType, or NULL.
static const char *read_frame(Importer *reader, const OrtGraph *source, OnnxGraph *graph, Map *values) {
    ValueInfos inputs, outputs, initializers;
    const char *unread = NULL;
    ASK_LIST(reader, inputs, Graph, Inputs, source);
    ASK_LIST(reader, outputs, Graph, Outputs, source);
    ASK_LIST(reader, initializers, Graph, Initializers, source);
    graph->name = "graph";
    LIST_EACH (input, inputs) {
        if (!ASK(reader, bool, ValueInfo_IsConstantInitializer, *input))
            ONNX_APPEND(reader->model, graph, input, read_value(reader, *input));
        describe_value(reader, *input, values);
    }
    LIST_EACH (output, outputs) ONNX_APPEND(reader->model, graph, output, read_value(reader, *output));
    LIST_EACH (value, initializers) {
        OnnxTensor *tensor = read_tensor(reader, ASK(reader, const OrtValue *, ValueInfo_GetInitializerValue, *value));
        char *name = name_of(reader, *value);
        if (tensor) {
            tensor->name = name;
            ONNX_APPEND(reader->model, graph, initializer, tensor);
        } else {
            unread = name;
            describe_value(reader, *value, values);
        }
    }
    return unread;
}

static void read_subgraph(Importer *reader, const OrtGraph *source, OnnxGraph *graph) {
    const char *unread = read_frame(reader, source, graph, NULL);
    if (unread)
        reader->failed = !error_set(reader->err, "the tensor \"%s\" is of a type that is not supported", unread);
    Nodes nodes;
    ASK_LIST(reader, nodes, Graph, Nodes, source);
    LIST_EACH (node, nodes) ONNX_APPEND(reader->model, graph, node, read_node(reader, *node, NULL));
}

static void read_versions(Importer *reader, const OrtGraph *source, Onnx__ModelProto *proto) {
    proto->ir_version = ASK(reader, int64_t, Graph_GetOnnxIRVersion, source);
    proto->has_ir_version = true;
    size_t count = ASK(reader, size_t, Graph_GetNumOperatorSets, source);
    const char **domains = NEW_ARRAY(reader->arena, const char *, count);
    int64_t *versions = NEW_ARRAY(reader->arena, int64_t, count);
    if (!succeeds(reader, reader->ort->Graph_GetOperatorSets(source, domains, versions, count))) return;
    for (size_t i = 0; i < count; i++) {
        OnnxOpset *opset = NEW_MESSAGE(reader, OnnxOpset, operator_set_id_proto);
        opset->domain = keep_text(reader, domains[i]);
        opset->version = versions[i];
        opset->has_version = true;
        ONNX_APPEND(reader->model, proto, opset_import, opset);
    }
}

bool import_graph(const Ort *ort, const OrtGraph *graph, Imported *imported, Error *err) {
    OnnxModel *model = onnx_empty_model();
    Importer *reader = &(Importer){ort, model, &model->arena, .err = err};
    *imported = (Imported){model, .values.arena = reader->arena};
    model->proto = NEW_MESSAGE(reader, Onnx__ModelProto, model_proto);
    model->graph = model->proto->graph = NEW_MESSAGE(reader, OnnxGraph, graph_proto);
    Nodes nodes;
    read_versions(reader, graph, model->proto);
    read_frame(reader, graph, model->graph, &imported->values);
    ASK_LIST(reader, nodes, Graph, Nodes, graph);
    if (reader->failed) return false;

    imported->nodes = nodes.items;
    imported->refusals = NEW_ARRAY(reader->arena, const char *, nodes.count);
    for (int i = 0; i < nodes.count; i++) {
        ONNX_APPEND(model, model->graph, node, read_node(reader, nodes.items[i], &imported->values));
        if (reader->failed) imported->refusals[i] = keep_text(reader, err->message);
        reader->failed = false;
    }
    return true;
}

bool import_ports(const Ort *ort, const OrtNode *node, Arena *arena, OnnxNames *inputs, OnnxNames *outputs,
                  Error *err) {
    Importer *reader = &(Importer){ort, .arena = arena, .err = err};
    ValueInfos values;
    ASK_LIST(reader, values, Node, Inputs, node);
    LIST_EACH (value, values) LIST_PUSH(arena, *inputs, name_of(reader, *value));
    ASK_LIST(reader, values, Node, Outputs, node);
    LIST_EACH (value, values) LIST_PUSH(arena, *outputs, name_of(reader, *value));
    return !reader->failed;
}

DType value_type(const OnnxValueInfo *info) {
    const Onnx__TypeProto__Tensor *tensor = info && info->type ? info->type->tensor_type : NULL;
    if (!tensor || !dtype_name(tensor->elem_type) || (tensor->shape && tensor->shape->n_dim > MAX_RANK))
        return TYPE_NONE;
    const DTypeInfo *type = dtype_info(tensor->elem_type);
    return type->bits == 8 * type->bytes || tensor->elem_type == TYPE_BOOL ? tensor->elem_type : TYPE_NONE;
}
