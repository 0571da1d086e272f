// A call to a user's kernel: one primitive, whose result holds all of the operator's outputs.
#include "lower/plugin.h"
#include "program/program.h"

#include <string.h>

enum { OUTPUT_ALIGNMENT = 16 };

static DType unsigned_type(int bytes) {
    return bytes == 1 ? TYPE_U8 : bytes == 2 ? TYPE_U16 : bytes == 4 ? TYPE_U32 : TYPE_U64;
}

// Kernels are compiled without CUDA's headers, so they see narrow floats as FP32.
static DType seen_type(DType type) { return dtype_is_float(type) && type != TYPE_F64 ? TYPE_F32 : type; }

static void add_setting(Arena *arena, PluginCall *call, const OnnxAttribute *given) {
    PluginSetting setting = {given->name,
                             given->type == ATTRIBUTE_INT || given->type == ATTRIBUTE_INTS ? TYPE_I64 : TYPE_F32,
                             .is_list = given->type == ATTRIBUTE_INTS || given->type == ATTRIBUTE_FLOATS};
    if (given->type == ATTRIBUTE_INT) LIST_PUSH(arena, setting.numbers, (Number){.integer = given->i});
    if (given->type == ATTRIBUTE_FLOAT) LIST_PUSH(arena, setting.numbers, (Number){.real = given->f});
    for (size_t i = 0; i < given->n_ints; i++) LIST_PUSH(arena, setting.numbers, (Number){.integer = given->ints[i]});
    for (size_t i = 0; i < given->n_floats; i++) LIST_PUSH(arena, setting.numbers, (Number){.real = given->floats[i]});
    if (setting.numbers.count && is_identifier(setting.name)) LIST_PUSH(arena, call->settings, setting);
}

static PluginCall *describe_call(Graph *g, const Plugin *plugin, const OnnxFunction *function, const OnnxNode *node) {
    PluginCall *call = NEW(&g->arena, PluginCall);
    *call = (PluginCall){plugin, .takes_settings = function->n_attribute || function->n_attribute_proto};
    for (size_t i = 0; i < node->n_attribute; i++) add_setting(&g->arena, call, node->attribute[i]);
    for (size_t i = 0; i < function->n_attribute_proto; i++)
        if (!onnx_attribute(node, function->attribute_proto[i]->name))
            add_setting(&g->arena, call, function->attribute_proto[i]);
    return call;
}

// An output that is wider than the result's words is put together from several.
static Value *output_within(Graph *g, Value *words, const PluginOutput *output) {
    int word_bytes = dtype_bytes(words->type), bytes = dtype_bytes(output->type);
    Dim count = shape_count(g->dims, &output->shape), each = dim(g, bytes / word_bytes);
    Value *x = span(g, words, 0, dim_divi(output->start, word_bytes), dim_mul(count, each));
    if (bytes > word_bytes) {
        Value *parts = cast(g, reshape(g, x, SHAPE(count, each)), unsigned_type(bytes));
        x = sum(g, binary(g, SCALAR_SHL, parts, times(g, count_up(g, each, parts->type), 8.0 * word_bytes)), 1U << 1);
    }
    return reshape(g, bitcast(g, x, output->type), output->shape);
}

static Values plugin_operands(Graph *g, const OnnxFunction *function, Items inputs) {
    if (function->n_input > MAX_OPERANDS) graph_fail(g, "a plugin's kernel takes at most %d inputs", MAX_OPERANDS);
    Values operands = {0};
    for (int i = 0; i < (int)function->n_input; i++) {
        Value *x = i < inputs.count ? inputs.items[i].tensor : NULL;
        if (!x)
            graph_fail(g, "a plugin's kernel needs a tensor for each input, and has none for \"%s\"",
                       function->input[i]);
        LIST_PUSH(&g->arena, operands, cast(g, x, seen_type(x->type)));
    }
    return operands;
}

static Items call_plugin(Graph *g, PluginCall *call, Values operands, Items defined) {
    Dim bytes = dim(g, 0);
    int word_bytes = sizeof(uint64_t);
    LIST_EACH (result, defined) {
        if (!result->tensor) graph_fail(g, "a plugin's kernel gives only tensors");
        PluginOutput output = {seen_type(result->tensor->type), result->tensor->shape,
                               dim_muli(dim_ceil_divi(bytes, OUTPUT_ALIGNMENT), OUTPUT_ALIGNMENT)};
        LIST_PUSH(&g->arena, call->outputs, output);
        bytes = dim_add(output.start, dim_muli(value_count(g, result->tensor), dtype_bytes(output.type)));
        word_bytes = MIN(word_bytes, dtype_bytes(output.type));
    }
    Value whole = {.op = OP_PLUGIN,
                   call->outputs.items[0].type,
                   call->outputs.items[0].shape,
                   .input_count = operands.count,
                   .inputs = operands.items,
                   .attributes.plugin = call};
    if (defined.count > 1) {
        whole.type = unsigned_type(word_bytes);
        whole.shape = SHAPE(dim_divi(bytes, word_bytes));
    }
    Value *words = graph_add(g, &whole);
    Items results = {0};
    for (int i = 0; i < defined.count; i++) {
        Value *x = defined.count > 1 ? output_within(g, words, &call->outputs.items[i]) : words;
        LIST_PUSH(&g->arena, results, (Item){.tensor = cast(g, x, defined.items[i].tensor->type)});
    }
    return results;
}

Items apply_plugin(Graph *g, const Plugins *plugins, const OnnxFunction *function, const OnnxNode *call, Items inputs,
                   Items defined) {
    bool is_constant = true;
    LIST_EACH (x, inputs) is_constant &= !x->tensor || x->tensor->constant;
    LIST_EACH (plugin, *plugins)
        if (!strcmp(plugin->name, function->name) && defined.count && !is_constant)
            return call_plugin(g, describe_call(g, plugin, function, call), plugin_operands(g, function, inputs),
                               defined);
    return defined;
}
