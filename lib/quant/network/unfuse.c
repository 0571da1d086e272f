// Each fused node becomes its first step, and the other steps are chained after it.
#include "quant/network/unfuse.h"

#include <string.h>

typedef struct Chain {
    OnnxModel *model;
    const OnnxNode *fused; // a copy of the node as it was
    OnnxNode *last;
    Error *err;
} Chain;

static void start_with(Chain *chain, const char *op_type, size_t input_count, bool keeps_attributes) {
    OnnxNode *node = chain->last;
    node->op_type = (char *)op_type;
    node->domain = "";
    node->n_input = MIN(node->n_input, input_count);
    node->n_output = 1;
    if (!keeps_attributes) node->n_attribute = 0;
}

// Adds a node that takes the result so far, and up to two more inputs.
static OnnxNode *follow_with(Chain *chain, const char *op_type, const char *second, const char *third) {
    OnnxModel *model = chain->model;
    const char *result = chain->last->output[0];
    OnnxNode *node = onnx_add_node(model, model->graph, op_type, NAMES(result, second, third), result);
    chain->last->output[0] = node->input[0] = node->output[0];
    node->output[0] = (char *)result;
    return chain->last = node;
}

static void add_input(Chain *chain, size_t at) {
    if (onnx_input(chain->fused, at)) follow_with(chain, "Add", onnx_input(chain->fused, at), NULL);
}

// A number in the type of the product's weights. NULL when the disk is full.
static const char *add_bound(Chain *chain, float value) {
    OnnxModel *model = chain->model;
    const char *name = arena_printf(&model->arena, "%s/bound", chain->last->output[0]);
    name = onnx_add_initializer(model, model->graph, name, &(Tensor){TYPE_F32, .data = &value}, chain->err);
    if (!name) return NULL;
    return onnx_add_node(model, model->graph, "CastLike", NAMES(name, onnx_input(chain->fused, 1)), name)->output[0];
}

static bool unfuse_convolution(Chain *chain) {
    size_t count = 0;
    const float *parameters = onnx_floats(chain->fused, "activation_params", &count);
    const char *activation = onnx_string(chain->fused, "activation", "");
    start_with(chain, "Conv", 3, true);
    onnx_remove_attribute(chain->last, "activation");
    onnx_remove_attribute(chain->last, "activation_params");
    add_input(chain, 3);
    if (!strcmp(activation, "Clip") && count == 2) {
        const char *low = add_bound(chain, parameters[0]), *high = add_bound(chain, parameters[1]);
        return low && high && follow_with(chain, "Clip", low, high);
    }
    if (!*activation) return true;
    follow_with(chain, activation, NULL, NULL);
    for (size_t i = 0; i < MIN(count, 2); i++)
        onnx_set_float(chain->model, chain->last, i ? "beta" : "alpha", parameters[i]);
    return true;
}

static bool unfuse_gemm(Chain *chain) {
    static const char prefix[] = "activation_";
    OnnxNode *gemm = chain->last;
    start_with(chain, "Gemm", 3, true);
    onnx_remove_attribute(gemm, "activation");
    follow_with(chain, onnx_string(chain->fused, "activation", "Identity"), NULL, NULL);
    for (size_t i = 0; i < chain->fused->n_attribute; i++) {
        const OnnxAttribute *attribute = chain->fused->attribute[i];
        if (strncmp(attribute->name, prefix, strlen(prefix)) != 0) continue;
        onnx_remove_attribute(gemm, attribute->name);
        onnx_set_float(chain->model, chain->last, attribute->name + strlen(prefix), attribute->f);
    }
    return true;
}

static bool unfuse_gelu(Chain *chain) {
    bool has_bias = onnx_input(chain->fused, 1);
    start_with(chain, has_bias ? "Add" : "Gelu", 1 + has_bias, false);
    if (has_bias) follow_with(chain, "Gelu", NULL, NULL);
    if (!strcmp(chain->fused->op_type, "FastGelu")) onnx_set_string(chain->model, chain->last, "approximate", "tanh");
    return true;
}

static bool has_output(const OnnxNode *node, size_t at) { return at < node->n_output && *node->output[at]; }

// The bias is added first, so that it joins the product before.
static bool unfuse_skip_norm(Chain *chain) {
    const OnnxNode *fused = chain->fused;
    if (has_output(fused, 1) || has_output(fused, 2)) return true;
    start_with(chain, "Add", 2, false);
    if (onnx_input(fused, 4)) {
        onnx_set_input(chain->model, chain->last, 1, onnx_input(fused, 4));
        add_input(chain, 1);
    }
    OnnxNode *sum = chain->last;
    follow_with(chain, "LayerNormalization", onnx_input(fused, 2), onnx_input(fused, 3));
    onnx_set_float(chain->model, chain->last, "epsilon", onnx_float(fused, "epsilon", 1e-12F));
    if (has_output(fused, 3)) sum->output[0] = chain->last->input[0] = fused->output[3];
    return true;
}

// The projection comes out. What is left, with its several kinds of mask, stays one node.
static bool unfuse_attention(Chain *chain) {
    static const char *const kept[] = {"num_heads", "scale", "mask_filter_value", "unidirectional"};
    const OnnxNode *fused = chain->fused;
    OnnxModel *model = chain->model;
    size_t count = 0;
    const int64_t *widths = onnx_ints(fused, "qkv_hidden_sizes", &count);
    bool is_uneven = count == 3 && (widths[0] != widths[1] || widths[1] != widths[2]);
    if (is_uneven || onnx_input(fused, 4) || has_output(fused, 1) || onnx_int(fused, "do_rotary", 0)) return true;
    start_with(chain, "MatMul", 2, false);
    add_input(chain, 2);
    OnnxNode *split = follow_with(chain, "Split", NULL, NULL);
    onnx_set_int(model, split, "axis", 2);
    onnx_set_int(model, split, "num_outputs", 3);
    for (size_t i = 1; i < 3; i++) onnx_set_output(model, split, i, onnx_unique_name(model, "%s", fused->output[0]));
    OnnxNode *rest = follow_with(chain, "MultiHeadAttention", split->output[1], split->output[2]);
    rest->domain = fused->domain;
    if (onnx_input(fused, 3)) onnx_set_input(model, rest, 4, onnx_input(fused, 3));
    if (onnx_input(fused, 5)) onnx_set_input(model, rest, 5, onnx_input(fused, 5));
    for (int i = 0; i < COUNT_OF(kept); i++)
        if (onnx_attribute(fused, kept[i])) ONNX_APPEND(model, rest, attribute, onnx_attribute(fused, kept[i]));
    return true;
}

static const struct {
    const char *op_type;
    bool (*unfuse)(Chain *chain); // may leave the node as it is
} table[] = {
    {"FusedConv", unfuse_convolution}, {"FusedGemm", unfuse_gemm}, {"Gelu", unfuse_gelu},
    {"BiasGelu", unfuse_gelu},         {"FastGelu", unfuse_gelu},  {"SkipLayerNormalization", unfuse_skip_norm},
    {"Attention", unfuse_attention},
};

static const OnnxNode *copy_node(Arena *arena, const OnnxNode *node) {
    OnnxNode *copy = arena_copy(arena, node, sizeof *node);
    copy->input = (char **)arena_copy(arena, (void *)node->input, sizeof(char *) * node->n_input);
    copy->output = (char **)arena_copy(arena, (void *)node->output, sizeof(char *) * node->n_output);
    copy->attribute =
        (OnnxAttribute **)arena_copy(arena, (void *)node->attribute, sizeof(OnnxAttribute *) * node->n_attribute);
    return copy;
}

bool unfuse_model(OnnxModel *model, Error *err) {
    size_t count = model->graph->n_node;
    for (size_t i = 0; i < count; i++) {
        OnnxNode *node = model->graph->node[i];
        if (strcmp(node->domain, "com.microsoft") != 0 || !has_output(node, 0)) continue;
        Chain chain = {model, copy_node(&model->arena, node), node, err};
        for (int row = 0; row < COUNT_OF(table); row++)
            if (!strcmp(chain.fused->op_type, table[row].op_type) && !table[row].unfuse(&chain)) return false;
    }
    return count == model->graph->n_node || onnx_tidy(model, err);
}
