// Opens and closes models.
#include "onnx/internal.h"

#include <string.h>

enum { FIRST_IR_WITH_OPSETS = 3 };

static void spell_default_domain(char **domain) {
    if (!strcmp(*domain, "ai.onnx")) **domain = 0;
}

static bool normalize_opset(void *message, void *context) {
    (void)context;
    spell_default_domain(&((OnnxOpset *)message)->domain);
    return true;
}

// The earliest files do not state an attribute's type.
static int implied_type(const OnnxAttribute *a) {
    const bool holds[] = {
        [ATTRIBUTE_FLOAT] = a->has_f,    [ATTRIBUTE_INT] = a->has_i,         [ATTRIBUTE_STRING] = a->has_s,
        [ATTRIBUTE_TENSOR] = a->t,       [ATTRIBUTE_GRAPH] = a->g,           [ATTRIBUTE_FLOATS] = a->n_floats,
        [ATTRIBUTE_INTS] = a->n_ints,    [ATTRIBUTE_STRINGS] = a->n_strings, [ATTRIBUTE_TENSORS] = a->n_tensors,
        [ATTRIBUTE_GRAPHS] = a->n_graphs};
    for (int type = ATTRIBUTE_FLOAT; type < COUNT_OF(holds); type++)
        if (holds[type]) return type;
    return ATTRIBUTE_INTS;
}

static bool normalize_attribute(void *message, void *err) {
    OnnxAttribute *a = message;
    if (!a->type) a->type = implied_type(a);
    a->has_type = true;
    bool lacking = (a->type == ATTRIBUTE_TENSOR && !a->t) || (a->type == ATTRIBUTE_GRAPH && !a->g) ||
                   (a->type == ATTRIBUTE_SPARSE_TENSOR && !a->sparse_tensor) || (a->type == ATTRIBUTE_TYPE && !a->tp);
    return !lacking || *a->ref_attr_name || error_set(err, "the attribute \"%s\" has no value", a->name);
}

static bool normalize_node(void *message, void *context) {
    (void)context;
    spell_default_domain(&((OnnxNode *)message)->domain);
    return true;
}

static bool check_sparse(void *message, void *err) {
    return ((OnnxSparseTensor *)message)->values || error_set(err, "a sparse tensor has no values");
}

// A file of functions alone needs neither a graph nor opsets of its own.
static void complete_functions_file(OnnxModel *model, Onnx__ModelProto *proto) {
    if (!proto->graph) onnx__graph_proto__init(proto->graph = NEW(&model->arena, OnnxGraph));
    if (proto->n_opset_import || !proto->n_functions) return;
    proto->opset_import = proto->functions[0]->opset_import;
    proto->n_opset_import = proto->functions[0]->n_opset_import;
}

static bool load(OnnxModel *model, const void *data, size_t bytes, bool for_functions, Error *err) {
    Onnx__ModelProto *proto = onnx_decode(&model->arena, &onnx__model_proto__descriptor, data, bytes, err);
    if (!proto) return false;
    if (for_functions && proto->n_functions) complete_functions_file(model, proto);
    if (!proto->graph) return error_set(err, "not an ONNX model: it has no graph");
    if (!proto->n_opset_import) {
        if (proto->ir_version >= FIRST_IR_WITH_OPSETS)
            return error_set(err, "it imports no opset, so it may be truncated");
        return error_set(err, "it is of IR version %d, from before opsets", (int)proto->ir_version);
    }
    model->proto = proto;
    model->graph = proto->graph;
    for (size_t i = 0; i < proto->n_functions; i++) spell_default_domain(&proto->functions[i]->domain);
    bool is_valid = onnx_visit(proto, &onnx__operator_set_id_proto__descriptor, normalize_opset, NULL) &&
                    onnx_visit(proto, &onnx__node_proto__descriptor, normalize_node, NULL) &&
                    onnx_visit(proto, &onnx__attribute_proto__descriptor, normalize_attribute, err) &&
                    onnx_visit(proto, &onnx__sparse_tensor_proto__descriptor, check_sparse, err) &&
                    onnx_load_weights(model, err) && onnx_check(model, err);
    if (is_valid) onnx_name_draws(model);
    return is_valid;
}

OnnxModel *onnx_empty_model(void) {
    Arena arena = {0};
    OnnxModel *model = NEW(&arena, OnnxModel);
    model->arena = arena;
    return model;
}

OnnxModel *onnx_parse(const void *data, size_t bytes, Error *err) {
    OnnxModel *model = onnx_empty_model();
    if (load(model, data, bytes, false, err)) return model;
    onnx_close(model);
    return NULL;
}

// Names the formats that are most often given in a model's place.
static void explain_other_format(Mapping file, Error *err) {
    static const struct {
        size_t at;
        const char *magic, *what, *hint;
    } formats[] = {
        {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint", "export it with torch.onnx.export, or unzip it"},
        {0, "\x1f\x8b", "compressed with gzip", "gunzip it"},
        {0, "<!DOCTYPE", "a web page", "download the raw file"},
        {0, "{\"", "JSON", "give manifests on standard input"},
        {4, "ORTM", "in ONNX Runtime's own format", "use the .onnx file that it was made from"},
        {4, "TFL3", "a TensorFlow Lite model", "convert it with tf2onnx"},
        {8, "{\"", "a safetensors file, which holds weights and no graph", "export the model with torch.onnx.export"},
        {257, "ustar", "a tar archive, such as a plan", "give the .onnx file"},
    };
    for (int i = 0; i < COUNT_OF(formats); i++) {
        size_t length = strlen(formats[i].magic);
        if (formats[i].at + length > file.bytes || memcmp(file.data + formats[i].at, formats[i].magic, length) != 0)
            continue;
        error_set(err, "not an ONNX model: it is %s", formats[i].what);
        error_hint(err, "%s", formats[i].hint);
        return;
    }
}

static OnnxModel *open_file(const char *path, bool for_functions, Error *err) {
    Mapping file;
    if (!file_map(path, &file, err)) return NULL;
    OnnxModel *model = onnx_empty_model();
    model->path = arena_printf(&model->arena, "%s", path);
    LIST_PUSH(&model->arena, model->mappings, (OnnxMapping){.file = file});
    if (load(model, file.data, file.bytes, for_functions, err)) return model;
    if (!model->proto) explain_other_format(file, err);
    error_context(err, "%s", path);
    onnx_close(model);
    return NULL;
}

OnnxModel *onnx_open(const char *path, Error *err) { return open_file(path, false, err); }
OnnxModel *onnx_open_functions(const char *path, Error *err) { return open_file(path, true, err); }

void onnx_close(OnnxModel *model) {
    if (!model) return;
    onnx_close(model->definitions);
    onnx_end_editing(model);
    for (int i = model->borrowed; i < model->mappings.count; i++) file_unmap(&model->mappings.items[i].file);
    Arena arena = model->arena;
    arena_free(&arena);
}

int64_t onnx_opset_in(OnnxOpset *const *imports, size_t count, const char *domain) {
    int64_t version = 0;
    for (size_t i = 0; i < count; i++)
        if (!strcmp(imports[i]->domain, domain)) version = MAX(version, imports[i]->version);
    return version;
}

int64_t onnx_opset(const OnnxModel *model, const char *domain) {
    return onnx_opset_in(model->proto->opset_import, model->proto->n_opset_import, domain);
}
