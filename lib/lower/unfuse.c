// Each fused node becomes its first step, and the other steps are chained after it.
#include "lower/unfuse.h"

#include <string.h>

typedef struct Unfusing {
    OnnxModel *model;
    OnnxGraph *graph;
    const OnnxNode *fused; // a copy of the node as it was
    Value *const *inputs;
    OnnxNode *last;
    Error *err;
} Unfusing;

static void start_with(Unfusing *chain, const char *op_type, size_t input_count, bool keeps_attributes) {
    OnnxNode *node = chain->last;
    node->op_type = (char *)op_type;
    node->domain = "";
    node->n_input = MIN(node->n_input, input_count);
    node->n_output = 1;
    if (!keeps_attributes) node->n_attribute = 0;
}

// Adds a node that takes the result so far, and up to two more inputs.
static OnnxNode *follow_with(Unfusing *chain, const char *op_type, const char *second, const char *third) {
    OnnxModel *model = chain->model;
    const char *result = chain->last->output[0];
    OnnxNode *node = onnx_add_node(model, chain->graph, op_type, NAMES(result, second, third), result);
    chain->last->output[0] = node->input[0] = node->output[0];
    node->output[0] = (char *)result;
    return chain->last = node;
}

static void add_input(Unfusing *chain, size_t at) {
    if (onnx_input(chain->fused, at)) follow_with(chain, "Add", onnx_input(chain->fused, at), NULL);
}

// Adds a node beside the chain.
static OnnxNode *helper(const Unfusing *chain, const char *op_type, const char *const *inputs) {
    const char *name = arena_printf(&chain->model->arena, "%s/part", chain->fused->output[0]);
    return onnx_add_node(chain->model, chain->graph, op_type, inputs, name);
}

static const char *small_constant(const Unfusing *chain, Tensor value) {
    const char *name = arena_printf(&chain->model->arena, "%s/constant", chain->fused->output[0]);
    return onnx_add_constant(chain->model, chain->graph, name, &value);
}

static const char *integer_list(const Unfusing *chain, int64_t number) {
    return small_constant(chain, (Tensor){TYPE_I64, 1, {1}, &number});
}

static const char *integer_scalar(const Unfusing *chain, int64_t number) {
    return small_constant(chain, (Tensor){TYPE_I64, .data = &number});
}

// A number in the type of the product's weights.
static const char *add_bound(Unfusing *chain, float value) {
    const char *bound = small_constant(chain, (Tensor){TYPE_F32, .data = &value});
    return helper(chain, "CastLike", NAMES(bound, chain->fused->input[1]))->output[0];
}

static bool unfuse_convolution(Unfusing *chain) {
    size_t count = 0;
    const float *parameters = onnx_floats(chain->fused, "activation_params", &count);
    const char *activation = onnx_string(chain->fused, "activation", "");
    start_with(chain, "Conv", 3, true);
    onnx_remove_attribute(chain->last, "activation");
    onnx_remove_attribute(chain->last, "activation_params");
    add_input(chain, 3);
    if (!strcmp(activation, "Clip") && count == 2) {
        const char *low = add_bound(chain, parameters[0]), *high = add_bound(chain, parameters[1]);
        return follow_with(chain, "Clip", low, high);
    }
    if (!*activation) return true;
    follow_with(chain, activation, NULL, NULL);
    for (size_t i = 0; i < MIN(count, 2); i++)
        onnx_set_float(chain->model, chain->last, i ? "beta" : "alpha", parameters[i]);
    return true;
}

static bool unfuse_gemm(Unfusing *chain) {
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

static bool unfuse_gelu(Unfusing *chain) {
    bool has_bias = onnx_input(chain->fused, 1);
    start_with(chain, has_bias ? "Add" : "Gelu", 1 + has_bias, false);
    if (has_bias) follow_with(chain, "Gelu", NULL, NULL);
    if (!strcmp(chain->fused->op_type, "FastGelu")) onnx_set_string(chain->model, chain->last, "approximate", "tanh");
    return true;
}

static bool has_output(const OnnxNode *node, size_t at) { return at < node->n_output && *node->output[at]; }

// The bias is added first, so that it joins the product before.
static bool unfuse_skip_norm(Unfusing *chain) {
    const OnnxNode *fused = chain->fused;
    start_with(chain, "Add", 2, false);
    if (onnx_input(fused, 4)) {
        onnx_set_input(chain->model, chain->last, 1, onnx_input(fused, 4));
        add_input(chain, 1);
    }
    OnnxNode *sum = chain->last;
    follow_with(chain, "LayerNormalization", onnx_input(fused, 2), onnx_input(fused, 3));
    onnx_set_float(chain->model, chain->last, "epsilon", onnx_float(fused, "epsilon", 1e-12F));
    for (size_t i = 1; i < 3; i++)
        if (has_output(fused, i)) onnx_set_output(chain->model, chain->last, i, fused->output[i]);
    if (has_output(fused, 3)) sum->output[0] = chain->last->input[0] = fused->output[3];
    return true;
}

static const char *size_of(const Unfusing *chain, const char *tensor, int axis) {
    OnnxNode *shape = helper(chain, "Shape", NAMES(tensor));
    onnx_set_int(chain->model, shape, "start", axis);
    onnx_set_int(chain->model, shape, "end", axis + 1);
    return shape->output[0];
}

static const char *step(const Unfusing *chain, const char *op_type, const char *first, const char *second) {
    return helper(chain, op_type, NAMES(first, second))->output[0];
}

static OnnxNode *with_int(const Unfusing *chain, OnnxNode *node, const char *name, int64_t value) {
    onnx_set_int(chain->model, node, name, value);
    return node;
}

// Flags [batch, keys] from where each row's keys end and then, if the list goes on, where they start.
static const char *flags_from_bounds(const Unfusing *chain, const char *list, const char *past) {
    const char *x = chain->fused->input[0], *batch = size_of(chain, x, 0), *keys = size_of(chain, x, 1);
    const char *zero = integer_list(chain, 0), *one = integer_list(chain, 1);
    list = with_int(chain, helper(chain, "Cast", NAMES(list)), "to", TYPE_I64)->output[0];
    const char *ends = helper(chain, "Slice", NAMES(list, zero, batch))->output[0];
    const char *zeros = step(chain, "Expand", zero, batch), *twice = step(chain, "Add", batch, batch);
    list = with_int(chain, helper(chain, "Concat", NAMES(list, zeros)), "axis", 0)->output[0];
    const char *starts = helper(chain, "Slice", NAMES(list, batch, twice))->output[0];
    keys = step(chain, "Squeeze", past ? step(chain, "Add", keys, size_of(chain, past, 3)) : keys, NULL);
    keys = helper(chain, "Range", NAMES(integer_scalar(chain, 0), keys, integer_scalar(chain, 1)))->output[0];
    const char *before_end = step(chain, "Less", keys, step(chain, "Unsqueeze", ends, one));
    const char *from_start = step(chain, "GreaterOrEqual", keys, step(chain, "Unsqueeze", starts, one));
    const char *flags = step(chain, "And", before_end, from_start);
    return with_int(chain, helper(chain, "Cast", NAMES(flags)), "to", TYPE_I32)->output[0];
}

// The mask in a form that MultiHeadAttention takes. One that is the same for every key has no effect.
static const char *attention_mask(const Unfusing *chain, size_t at, const char *past) {
    const char *mask = onnx_input(chain->fused, at);
    if (!mask) return NULL;
    const Shape *shape = &chain->inputs[at]->shape;
    if (shape->rank == 2 && dim_is(shape->dims[1], 1)) return NULL;
    bool is_lengths = shape->rank == 1 && shape->dims[0] == chain->inputs[0]->shape.dims[0];
    return shape->rank != 1 || is_lengths ? mask : flags_from_bounds(chain, mask, past);
}

static OnnxNode *split_projection(Unfusing *chain) {
    size_t count = 0;
    const int64_t *widths = onnx_ints(chain->fused, "qkv_hidden_sizes", &count);
    bool is_uneven = count == 3 && (widths[0] != widths[1] || widths[1] != widths[2]);
    const char *sizes = is_uneven ? small_constant(chain, (Tensor){TYPE_I64, 1, {3}, (void *)widths}) : NULL;
    OnnxNode *split = with_int(chain, follow_with(chain, "Split", sizes, NULL), "axis", 2);
    if (!is_uneven) onnx_set_int(chain->model, split, "num_outputs", 3);
    for (size_t i = 1; i < 3; i++)
        onnx_set_output(chain->model, split, i, onnx_unique_name(chain->model, "%s", chain->fused->output[0]));
    return split;
}

// The keys and values that attention gives, stacked as the fused node's second result.
static void stack_present(const Unfusing *chain, OnnxNode *attention) {
    const char *halves[2];
    for (size_t i = 0; i < 2; i++) {
        onnx_set_output(chain->model, attention, 1 + i, onnx_unique_name(chain->model, "%s", chain->fused->output[1]));
        halves[i] = step(chain, "Unsqueeze", attention->output[1 + i], integer_list(chain, 0));
    }
    with_int(chain, helper(chain, "Concat", NAMES(halves[0], halves[1])), "axis", 0)->output[0] =
        chain->fused->output[1];
}

// What follows the projection stays one node.
static bool attend(Unfusing *chain, size_t mask_at, size_t past_at, const char *bias) {
    static const char *const kept[] = {"num_heads", "scale", "mask_filter_value", "unidirectional"};
    const OnnxNode *fused = chain->fused;
    OnnxModel *model = chain->model;
    if (onnx_int(fused, "do_rotary", 0) || onnx_int(fused, "past_present_share_buffer", 0))
        return error_set(chain->err, "do_rotary and past_present_share_buffer are not supported");
    const char *past = onnx_input(fused, past_at);
    if (chain->inputs[0]->shape.rank != 3 || (past && chain->inputs[past_at]->shape.rank != 5))
        return error_set(chain->err, "an input has the wrong rank");
    const char *others[] = {attention_mask(chain, mask_at, past), bias, NULL, NULL};
    for (int i = 0; i < 2 && past; i++) others[2 + i] = step(chain, "Gather", past, integer_scalar(chain, i));
    const OnnxNode *split = split_projection(chain);
    OnnxNode *rest = follow_with(chain, "MultiHeadAttention", split->output[1], split->output[2]);
    rest->domain = fused->domain;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i]) onnx_set_input(model, rest, 4 + i, others[i]);
    for (int i = 0; i < COUNT_OF(kept); i++)
        if (onnx_attribute(fused, kept[i])) ONNX_APPEND(model, rest, attribute, onnx_attribute(fused, kept[i]));
    if (has_output(fused, 1)) stack_present(chain, rest);
    return true;
}

static bool unfuse_attention(Unfusing *chain) {
    start_with(chain, "MatMul", 2, false);
    add_input(chain, 2);
    return attend(chain, 3, 4, onnx_input(chain->fused, 5));
}

static bool unfuse_quantized_attention(Unfusing *chain) {
    static const size_t places[] = {0, 1, 3, 4, 6, 7, 2}; // the operands, their scales, their zero points, the bias
    start_with(chain, "MatMulIntegerToFloat", 0, false);
    chain->last->domain = chain->fused->domain;
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (onnx_input(chain->fused, places[i]))
            onnx_set_input(chain->model, chain->last, i, chain->fused->input[places[i]]);
    return attend(chain, 5, 8, NULL);
}

static const char *like_input(const Unfusing *chain, Tensor value) {
    return step(chain, "CastLike", small_constant(chain, value), chain->fused->input[0]);
}

static const char *float_attribute(const Unfusing *chain, const char *name, float otherwise) {
    return like_input(chain, (Tensor){TYPE_F32, .data = &(float){onnx_float(chain->fused, name, otherwise)}});
}

// The first step comes before any constant that is added, so it cannot read one.
static void start_scaled(Unfusing *chain, const char *attribute) {
    start_with(chain, "Identity", 1, false);
    follow_with(chain, "Mul", float_attribute(chain, attribute, 1), NULL);
}

static bool unfuse_scaler(Unfusing *chain) {
    size_t count = 0;
    const float *bias = onnx_floats(chain->fused, "bias", &count);
    const char *term = bias ? like_input(chain, (Tensor){TYPE_F32, 3, {(int64_t)count, 1, 1}, (void *)bias}) : NULL;
    start_scaled(chain, "scale");
    return !term || follow_with(chain, "Add", term, NULL);
}

static bool unfuse_affine(Unfusing *chain) {
    const char *term = float_attribute(chain, "beta", 0);
    start_scaled(chain, "alpha");
    return follow_with(chain, "Add", term, NULL);
}

// alpha * f(beta * x)
static bool unfuse_scaled_activation(Unfusing *chain) {
    const char *factor = float_attribute(chain, "alpha", 1);
    start_scaled(chain, "beta");
    follow_with(chain, strcmp(chain->fused->op_type, "ScaledTanh") ? "Softplus" : "Tanh", NULL, NULL);
    return follow_with(chain, "Mul", factor, NULL);
}

static bool unfuse_dynamic_slice(Unfusing *chain) {
    start_with(chain, "Slice", 4, false);
    return true;
}

// The border is left, top, right and bottom. `scale`, if it is given, is the height and width to keep.
static bool unfuse_crop(Unfusing *chain) {
    size_t border_count = 0, kept_count = 0;
    const int64_t *border = onnx_ints(chain->fused, "border", &border_count),
                  *kept = onnx_ints(chain->fused, "scale", &kept_count);
    if (border_count != 4 || (kept && kept_count != 2))
        return error_set(chain->err, "border must have 4 numbers, and scale 2");
    int64_t lists[3][2] = {{border[1], border[0]}, {0, 0}, {2, 3}};
    for (int k = 0; k < 2; k++)
        lists[1][k] = kept                ? MIN(lists[0][k], INT32_MAX) + MIN(kept[k], INT32_MAX)
                      : border[3 - k] > 0 ? -border[3 - k]
                                          : INT64_MAX;
    const char *names[COUNT_OF(lists)];
    for (int i = 0; i < COUNT_OF(lists); i++) names[i] = small_constant(chain, (Tensor){TYPE_I64, 1, {2}, lists[i]});
    start_with(chain, "Identity", 1, false);
    onnx_set_input(chain->model, follow_with(chain, "Slice", names[0], names[1]), 3, names[2]);
    return true;
}

// A plugin's setting for each of two axes, where one number stands for both.
static void copy_pair(const Unfusing *chain, const char *from, const char *to, size_t count) {
    size_t given = 0;
    const int64_t *numbers = onnx_ints(chain->fused, from, &given);
    int64_t values[4];
    for (size_t i = 0; i < count; i++) values[i] = numbers ? numbers[i % given] : onnx_int(chain->fused, from, 0);
    if (onnx_attribute(chain->fused, from)) onnx_set_ints(chain->model, chain->last, to, values, count);
}

static bool unfuse_modulated_deform_conv(Unfusing *chain) {
    static const size_t places[] = {0, 3, 1, 4, 2}; // of the input, the weights, the offsets, the bias and the mask
    const OnnxNode *fused = chain->fused;
    start_with(chain, "DeformConv", 0, false);
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (onnx_input(fused, places[i])) onnx_set_input(chain->model, chain->last, i, fused->input[places[i]]);
    copy_pair(chain, "stride", "strides", 2);
    copy_pair(chain, "dilation", "dilations", 2);
    copy_pair(chain, "padding", "pads", 4);
    with_int(chain, chain->last, "group", onnx_int(fused, "groups", onnx_int(fused, "group", 1)));
    return with_int(chain, chain->last, "offset_group",
                    onnx_int(fused, "deform_groups", onnx_int(fused, "deformable_group", 1)));
}

// The modes are numbered as in PyTorch.
static bool unfuse_grid_sampler(Unfusing *chain) {
    static const char *const modes[] = {"linear", "nearest", "cubic"}, *const paddings[] = {"zeros", "border",
                                                                                            "reflection"};
    int64_t mode = onnx_int(chain->fused, "interpolation_mode", 0), padding = onnx_int(chain->fused, "padding_mode", 0);
    if (mode < 0 || mode >= COUNT_OF(modes) || padding < 0 || padding >= COUNT_OF(paddings))
        return error_set(chain->err, "interpolation_mode and padding_mode must each be 0, 1 or 2");
    start_with(chain, "GridSample", 2, false);
    onnx_set_string(chain->model, chain->last, "mode", modes[mode]);
    onnx_set_string(chain->model, chain->last, "padding_mode", paddings[padding]);
    return with_int(chain, chain->last, "align_corners", onnx_int(chain->fused, "align_corners", 0));
}

typedef struct Fusion {
    const char *op_type;
    bool (*unfuse)(Unfusing *chain);
    size_t least_inputs;
} Fusion;

static const Fusion fusions[] = {
    {"FusedConv", unfuse_convolution, 2},
    {"FusedGemm", unfuse_gemm, 2},
    {"Gelu", unfuse_gelu, 1},
    {"BiasGelu", unfuse_gelu, 1},
    {"FastGelu", unfuse_gelu, 1},
    {"SkipLayerNormalization", unfuse_skip_norm, 3},
    {"Attention", unfuse_attention, 2},
    {"QAttention", unfuse_quantized_attention, 2},
};

// ONNX withdrew these at opset 10. ONNX Runtime still runs them.
static const Fusion withdrawn[] = {
    {"ImageScaler", unfuse_scaler, 1},
    {"Scale", unfuse_scaler, 1},
    {"Affine", unfuse_affine, 1},
    {"ScaledTanh", unfuse_scaled_activation, 1},
    {"ParametricSoftplus", unfuse_scaled_activation, 1},
    {"DynamicSlice", unfuse_dynamic_slice, 3},
    {"Crop", unfuse_crop, 1},
};

static const Fusion plugins[] = {
    {"MMCVModulatedDeformConv2d", unfuse_modulated_deform_conv, 4},
    {"grid_sampler", unfuse_grid_sampler, 2},
};

static const Fusion *find_among(const Fusion *rows, int count, const OnnxNode *node) {
    for (int row = 0; row < count; row++)
        if (!strcmp(node->op_type, rows[row].op_type)) return &rows[row];
    return NULL;
}

static const Fusion *find_fusion(const OnnxNode *node) {
    const Fusion *plugin = find_among(plugins, COUNT_OF(plugins), node);
    if (!*node->domain) return plugin ?: find_among(withdrawn, COUNT_OF(withdrawn), node);
    return plugin || strcmp(node->domain, "com.microsoft") != 0 ? plugin : find_among(fusions, COUNT_OF(fusions), node);
}

bool is_fused_node(const OnnxNode *node) { return find_fusion(node); }

static const OnnxNode *copy_node(Arena *arena, const OnnxNode *node) {
    OnnxNode *copy = arena_copy(arena, node, sizeof *node);
    copy->input = (char **)arena_copy(arena, (void *)node->input, sizeof(char *) * node->n_input);
    copy->output = (char **)arena_copy(arena, (void *)node->output, sizeof(char *) * node->n_output);
    copy->attribute =
        (OnnxAttribute **)arena_copy(arena, (void *)node->attribute, sizeof(OnnxAttribute *) * node->n_attribute);
    return copy;
}

bool unfuse_node(OnnxModel *model, OnnxGraph *graph, OnnxNode *node, Value *const *inputs, Error *err) {
    const Fusion *fusion = find_fusion(node);
    if (!has_output(node, 0)) return error_set(err, "its first output has no name");
    for (size_t i = 0; i < MAX(node->n_input, fusion->least_inputs); i++)
        if (onnx_input(node, i) ? !inputs[i] : i < fusion->least_inputs)
            return error_set(err, "input %zu is missing", i);
    return fusion->unfuse(&(Unfusing){model, graph, copy_node(&model->arena, node), inputs, node, err});
}
