// Describes models and their nodes for people.
#include "onnx/describe.h"

#include "base/shapes.h"
#include "base/words.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { VALUES_SHOWN = 12 };

void describe_line(Text *text, const char *label, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *value = arena_vprintf(text->arena, format, arguments);
    va_end(arguments);
    text_printf(text, "%-12s %s\n", label, printable_text(text->arena, value));
}

static const char *tensor_type_text(Arena *arena, const Onnx__TypeProto__Tensor *type) {
    Text text = {.arena = arena};
    text_printf(&text, "%s ", onnx_type_name(type->elem_type));
    if (!type->shape || !type->shape->n_dim) text_printf(&text, "%s", type->shape ? "scalar" : "of any shape");
    for (size_t axis = 0; type->shape && axis < type->shape->n_dim; axis++) {
        const OnnxDimension *size = type->shape->dim[axis];
        if (axis) text_printf(&text, " x ");
        if (size->has_dim_value && size->dim_value >= 0)
            text_printf(&text, "%" PRId64, size->dim_value);
        else
            text_printf(&text, "%s", *size->dim_param ? size->dim_param : "?");
    }
    return text.chars;
}

static const char *type_text(Arena *arena, const OnnxType *type) {
    if (!type) return "of unknown type";
    if (type->tensor_type) return tensor_type_text(arena, type->tensor_type);
    if (type->sparse_tensor_type)
        return arena_printf(arena, "sparse %s", tensor_type_text(arena, type->sparse_tensor_type));
    if (type->sequence_type)
        return arena_printf(arena, "sequence of %s", type_text(arena, type->sequence_type->elem_type));
    if (type->optional_type)
        return arena_printf(arena, "optional %s", type_text(arena, type->optional_type->elem_type));
    return type->map_type ? "map" : "of unknown type";
}

typedef struct NamedCount {
    const char *name;
    int64_t amount;
} NamedCount;

typedef struct Tallies {
    Map by_name;
    LIST(NamedCount *) all;
    int64_t total;
} Tallies;

static void tally(Tallies *tallies, const char *name, int64_t amount) {
    void **slot = map_slot(&tallies->by_name, name, strlen(name));
    if (!*slot) {
        *slot = arena_copy(tallies->by_name.arena, &(NamedCount){name, 0}, sizeof(NamedCount));
        LIST_PUSH(tallies->by_name.arena, tallies->all, *slot);
    }
    ((NamedCount *)*slot)->amount += amount;
    tallies->total += amount;
}

static int compare_tallies(const void *left, const void *right) {
    const NamedCount *a = *(NamedCount *const *)left, *b = *(NamedCount *const *)right;
    if (a->amount == b->amount) return strcmp(a->name, b->name);
    return a->amount < b->amount ? 1 : -1;
}

static bool tally_node(void *message, void *context) {
    const OnnxNode *node = message;
    Tallies *tallies = context;
    tally(tallies,
          *node->domain ? arena_printf(tallies->by_name.arena, "%s.%s", node->domain, node->op_type) : node->op_type,
          1);
    return true;
}

static bool tally_tensor(void *message, void *tallies) {
    const OnnxTensor *tensor = message;
    tally(tallies, onnx_type_name(tensor->data_type), (int64_t)tensor->raw_data.len);
    return true;
}

// Largest first.
static Tallies count(Arena *arena, const OnnxModel *model, const ProtobufCMessageDescriptor *kind, OnnxVisitor *visit) {
    Tallies tallies = {.by_name.arena = arena};
    onnx_visit(model->proto, kind, visit, &tallies);
    if (tallies.all.count) qsort(tallies.all.items, tallies.all.count, sizeof(NamedCount *), compare_tallies);
    return tallies;
}

static void describe_contents(Text *text, const OnnxModel *model) {
    Arena *arena = text->arena;
    Tallies weights = count(arena, model, &onnx__tensor_proto__descriptor, tally_tensor);
    int files = model->mappings.count - 1;
    describe_line(text, "weights", "%s%s", bytes_text(arena, weights.total),
                  files > 0 ? arena_printf(arena, ", with %d external file%s", files, plural(files)) : "");
    LIST_EACH (each, weights.all) describe_line(text, "", "%9s  %s", bytes_text(arena, (*each)->amount), (*each)->name);
    Tallies nodes = count(arena, model, &onnx__node_proto__descriptor, tally_node);
    describe_line(text, "nodes", "%" PRId64, nodes.total);
    LIST_EACH (each, nodes.all) describe_line(text, "", "%9" PRId64 "  %s", (*each)->amount, (*each)->name);
    if (model->proto->n_functions) describe_line(text, "functions", "%zu", model->proto->n_functions);
}

void describe_model(Text *text, const OnnxModel *model) {
    const Onnx__ModelProto *proto = model->proto;
    describe_line(text, "model", "%s", model->path);
    if (*proto->producer_name) describe_line(text, "producer", "%s %s", proto->producer_name, proto->producer_version);
    describe_line(text, "IR version", "%" PRId64, proto->ir_version);
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        const OnnxOpset *opset = proto->opset_import[i];
        describe_line(text, "opset", "%s%s%" PRId64, opset->domain, *opset->domain ? " " : "", opset->version);
    }
    OnnxValues inputs = onnx_fed_inputs(text->arena, model->graph);
    LIST_EACH (input, inputs)
        describe_line(text, "input", "%s: %s", (*input)->name, type_text(text->arena, (*input)->type));
    inputs = onnx_defaults(text->arena, model).open;
    LIST_EACH (input, inputs)
        describe_line(text, "input", "%s: %s, with a default", (*input)->name, type_text(text->arena, (*input)->type));
    for (size_t i = 0; i < model->graph->n_output; i++) {
        const OnnxValueInfo *output = model->graph->output[i];
        describe_line(text, "output", "%s: %s", output->name, type_text(text->arena, output->type));
    }
    describe_contents(text, model);
}

static bool declare(void *info, void *declared) {
    map_put(declared, ((OnnxValueInfo *)info)->name, info);
    return true;
}

TypeSource type_source(Arena *arena, const OnnxModel *model, TypeFinder *find, void *context) {
    TypeSource types = {find, context, onnx_weights(arena, model->graph), {.arena = arena}};
    onnx_visit(model->graph, &onnx__value_info_proto__descriptor, declare, &types.declared);
    return types;
}

static const char *numbers_text(Arena *arena, DType type, const void *data, size_t length) {
    Text text = {.arena = arena};
    text_printf(&text, "[");
    for (size_t i = 0; i < MIN(length, (size_t)VALUES_SHOWN); i++) {
        Number number = number_load(type, data, (int64_t)i);
        if (dtype_is_float(type))
            text_printf(&text, "%s%g", i ? ", " : "", number.real);
        else
            text_printf(&text, "%s%" PRId64, i ? ", " : "", number.integer);
    }
    text_printf(&text, "%s]", length > VALUES_SHOWN ? ", .." : "");
    return text.chars;
}

static const char *weight_text(Arena *arena, const OnnxTensor *proto) {
    Tensor tensor;
    Error ignored;
    bool shown = proto->raw_data.len <= VALUES_SHOWN * sizeof(int64_t) && onnx_tensor(arena, proto, &tensor, &ignored);
    return arena_printf(arena, "constant %s %s%s%s", onnx_type_name(proto->data_type),
                        dims_text(arena, (int)proto->n_dims, proto->dims), shown ? " " : "",
                        shown ? numbers_text(arena, tensor.type, tensor.data, tensor_count(&tensor)) : "");
}

static void describe_tensor(Text *text, const char *label, const char *name, const TypeSource *types) {
    const OnnxTensor *weight = map_get(&types->weights, name);
    const OnnxValueInfo *declared = map_get(&types->declared, name);
    const char *type = weight ? weight_text(text->arena, weight) : types->find(text->arena, name, types->context);
    if (!type && declared) type = type_text(text->arena, declared->type);
    describe_line(text, label, "%s%s%s", *name ? name : "(omitted)", type ? ": " : "", type ? type : "");
}

static const char *attribute_text(Arena *arena, const OnnxAttribute *a) {
    if (*a->ref_attr_name) return arena_printf(arena, "the function's %s", a->ref_attr_name);
    switch (a->type) {
    case ATTRIBUTE_FLOAT: return arena_printf(arena, "%g", a->f);
    case ATTRIBUTE_INT: return arena_printf(arena, "%" PRId64, a->i);
    case ATTRIBUTE_STRING: return arena_printf(arena, "\"%s\"", a->s.len ? (const char *)a->s.data : "");
    case ATTRIBUTE_FLOATS: return numbers_text(arena, TYPE_F32, a->floats, a->n_floats);
    case ATTRIBUTE_INTS: return numbers_text(arena, TYPE_I64, a->ints, a->n_ints);
    case ATTRIBUTE_TENSOR: return weight_text(arena, a->t);
    case ATTRIBUTE_GRAPH:
        return arena_printf(arena, "a graph of %zu node%s", a->g->n_node, plural((int64_t)a->g->n_node));
    case ATTRIBUTE_TYPE: return type_text(arena, a->tp);
    case ATTRIBUTE_SPARSE_TENSOR: return "a sparse tensor";
    default: break;
    }
    Text text = {.arena = arena};
    for (size_t i = 0; i < a->n_strings; i++)
        text_printf(&text, "%s%s", i ? ", " : "", a->strings[i].len ? (const char *)a->strings[i].data : "");
    return text.chars ? text.chars : "a list";
}

void describe_node(Text *text, const OnnxNode *node, TypeSource types) {
    describe_line(text, "node", "%s: %s%s%s", onnx_node_name(node), node->domain, *node->domain ? "." : "",
                  node->op_type);
    for (size_t i = 0; i < node->n_input; i++) describe_tensor(text, "  input", node->input[i], &types);
    for (size_t i = 0; i < node->n_output; i++) describe_tensor(text, "  output", node->output[i], &types);
    for (size_t i = 0; i < node->n_attribute; i++)
        describe_line(text, "  attribute", "%s = %s", node->attribute[i]->name,
                      attribute_text(text->arena, node->attribute[i]));
}
