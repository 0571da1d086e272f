// Adds the functions of a file of definitions to a model.
#include "onnx/definitions.h"
#include "onnx/edit.h"
#include "onnx/internal.h"

#include <string.h>

typedef struct Definer {
    OnnxModel *model;
    bool (*is_built_in)(const OnnxNode *node);
    LIST(OnnxFunction *) added;
    Map copies; // of the file's functions
    Error *err;
} Definer;

static bool is_among(const char *name, char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(names[i], name)) return true;
    return false;
}

static bool declares(const OnnxFunction *function, const char *attribute) {
    const OnnxNode defaults = {.attribute = function->attribute_proto, .n_attribute = function->n_attribute_proto};
    return is_among(attribute, function->attribute, function->n_attribute) || onnx_attribute(&defaults, attribute);
}

typedef struct DefinitionUse {
    Arena *arena;
    OnnxAttribute *given;
    Error *err;
} DefinitionUse;

// Exporters write a float such as 2.0 as an integer, and TensorRT reads it as the plugin asks.
static bool fit_attribute(void *message, void *context) {
    const OnnxAttribute *reference = message;
    const DefinitionUse *use = context;
    OnnxAttribute *given = use->given;
    if (strcmp(reference->ref_attr_name, given->name) != 0 || reference->type == given->type || *given->ref_attr_name)
        return true;
    if (reference->type != ATTRIBUTE_FLOAT || given->type != ATTRIBUTE_INT)
        return error_set(use->err, "its attribute \"%s\" is of another type than the definition takes", given->name);
    given->type = ATTRIBUTE_FLOAT;
    given->f = (float)given->i;
    given->has_f = true;
    given->has_i = false;
    return true;
}

static bool check_call(Arena *arena, const OnnxFunction *function, OnnxNode *node, Error *err) {
    onnx_remove_attribute(node, "plugin_version"); // these two tell TensorRT where to look
    onnx_remove_attribute(node, "plugin_namespace");
    if (node->n_input > function->n_input)
        return error_set(err, "it has %zu inputs, and the definition takes %zu", node->n_input, function->n_input);
    if (node->n_output > function->n_output)
        return error_set(err, "it has %zu outputs, and the definition gives %zu", node->n_output, function->n_output);
    for (size_t i = 0; i < node->n_attribute; i++) {
        if (!declares(function, node->attribute[i]->name))
            return error_set(err, "it has the attribute \"%s\", which the definition does not take",
                             node->attribute[i]->name);
        if (!onnx_visit(function, &onnx__attribute_proto__descriptor, fit_attribute,
                        &(DefinitionUse){arena, node->attribute[i], err}))
            return false;
    }
    return true;
}

// Leaves *found NULL when the file has none for the node.
static bool find_definition(const Definer *definer, const OnnxNode *node, const OnnxFunction **found) {
    const Onnx__ModelProto *file = definer->model->definitions->proto;
    *found = onnx_function(definer->model->definitions, node);
    if (*found || definer->is_built_in(node)) return true;
    for (size_t i = 0; i < file->n_functions; i++) {
        if (strcmp(file->functions[i]->name, node->op_type) != 0) continue;
        if (*found)
            return error_set(definer->err,
                             "the file defines it in the domains \"%s\" and \"%s\", and its own is \"%s\"",
                             (*found)->domain, file->functions[i]->domain, node->domain);
        *found = file->functions[i];
    }
    return true;
}

static void import_domain(OnnxModel *model, char *domain) {
    if (onnx_opset(model, domain)) return;
    OnnxOpset *import = NEW(&model->arena, OnnxOpset);
    onnx__operator_set_id_proto__init(import);
    import->domain = domain;
    import->version = 1;
    import->has_version = true;
    ONNX_APPEND(model, model->proto, opset_import, import);
}

// A function that imports no opset of a domain has its file's.
static OnnxFunction *copy_of(Definer *definer, const OnnxFunction *function) {
    OnnxModel *model = definer->model;
    void **slot = map_slot(&definer->copies, (const void *)&function, sizeof(void *));
    if (*slot) return *slot;
    OnnxFunction *copy = *slot = onnx_clone(&model->arena, function);
    const Onnx__ModelProto *file = model->definitions->proto;
    for (size_t i = 0; i < file->n_opset_import; i++)
        if (!onnx_opset_in(copy->opset_import, copy->n_opset_import, file->opset_import[i]->domain))
            ONNX_APPEND(model, copy, opset_import, file->opset_import[i]);
    import_domain(model, copy->domain);
    LIST_PUSH(&model->arena, definer->added, copy);
    return copy;
}

static bool define_node(void *message, void *context) {
    OnnxNode *node = message;
    Definer *definer = context;
    const OnnxFunction *function = NULL;
    if (onnx_function(definer->model, node)) return true;
    if (!find_definition(definer, node, &function) ||
        (function && !check_call(&definer->model->arena, function, node, definer->err)))
        return error_context(definer->err, "node \"%s\" (%s) and %s", onnx_node_name(node), node->op_type,
                             definer->model->definitions->path);
    if (!function) return true;
    node->domain = copy_of(definer, function)->domain;
    node->overload = function->overload;
    return true;
}

bool onnx_add_definitions(OnnxModel *model, const char *path, bool (*is_built_in)(const OnnxNode *node), Error *err) {
    enum { FIRST_IR_WITH_FUNCTIONS = 8 };
    model->definitions = onnx_open_functions(path, err);
    if (!model->definitions) return false;
    if (!model->definitions->proto->n_functions) {
        error_set(err, "%s holds no function, so it defines no operator", path);
        return error_hint(err, "onnx.helper.make_function, and then make_model(.., functions=[..])");
    }
    Definer definer = {model, is_built_in, .copies.arena = &model->arena, .err = err};
    if (!onnx_visit(model->proto, &onnx__node_proto__descriptor, define_node, &definer)) return false;
    for (int i = 0; i < definer.added.count; i++)
        if (!onnx_visit(definer.added.items[i], &onnx__node_proto__descriptor, define_node, &definer)) return false;
    if (!definer.added.count) return true;
    LIST_EACH (function, definer.added) ONNX_APPEND(model, model->proto, functions, *function);
    model->proto->ir_version = MAX(model->proto->ir_version, FIRST_IR_WITH_FUNCTIONS);
    return onnx_check(model, err);
}

bool onnx_calls_definition(const OnnxModel *model, const OnnxNode *node) {
    return model->definitions && onnx_function(model, node) && onnx_function(model->definitions, node);
}
