// Rewrites the operators whose form or meaning changed between a model's opset and a newer one.
#include "onnx/edit.h"
#include "onnx/internal.h"

#include <inttypes.h>
#include <string.h>

enum { OLDEST_OPSET = 7 };

typedef struct Upgrade {
    OnnxModel *model;
    OnnxGraph *graph;
    int64_t from, to;
    bool only_float32; // no other float type occurs in the model
    Map ranks;         // OnnxShapes, of the tensors that the file describes
    Map constants;     // OnnxTensors
    const Map *opsets; // of the nodes that came from functions, which may have their own
    Error *err;
} Upgrade;

static const char *constant(const Upgrade *up, const OnnxNode *node, const char *role, Tensor value) {
    const char *name = arena_printf(&up->model->arena, "%s/%s", onnx_node_name(node), role);
    return onnx_add_constant(up->model, up->graph, name, &value);
}

static const char *integers(const Upgrade *up, const OnnxNode *node, const char *role, const int64_t *values,
                            size_t count) {
    return constant(up, node, role, (Tensor){TYPE_I64, 1, {(int64_t)count}, (void *)values});
}

static OnnxNode *helper(const Upgrade *up, const OnnxNode *node, const char *op_type, const char *const *inputs) {
    return onnx_add_node(up->model, up->graph, op_type, inputs, onnx_node_name(node));
}

static void ints_to_input(const Upgrade *up, OnnxNode *node, const char *name, size_t at) {
    size_t count;
    const int64_t *values = onnx_ints(node, name, &count);
    if (values) onnx_set_input(up->model, node, at, integers(up, node, name, values, count));
    onnx_remove_attribute(node, name);
}

// In the type of the node's first input.
static const char *floats(const Upgrade *up, const OnnxNode *node, const char *role, Tensor value) {
    const char *name = constant(up, node, role, value);
    return up->only_float32 ? name : helper(up, node, "CastLike", NAMES(name, node->input[0]))->output[0];
}

static const char *float_attribute(const Upgrade *up, const OnnxNode *node, const char *name, float otherwise) {
    return floats(up, node, name, (Tensor){.type = TYPE_F32, .data = &(float){onnx_float(node, name, otherwise)}});
}

// Makes `next`, whose first input is not set yet, take an output of the node and write its name.
static void follow_output(OnnxNode *node, size_t at, OnnxNode *next) {
    next->input[0] = next->output[0];
    next->output[0] = node->output[at];
    node->output[at] = next->input[0];
}

static void float_to_input(const Upgrade *up, OnnxNode *node, const char *name, size_t at) {
    if (!onnx_attribute(node, name)) return;
    onnx_set_input(up->model, node, at, float_attribute(up, node, name, 0));
    onnx_remove_attribute(node, name);
}

static bool move_axes(const Upgrade *up, OnnxNode *node) {
    ints_to_input(up, node, "axes", 1);
    return true;
}

static bool move_split(const Upgrade *up, OnnxNode *node) {
    ints_to_input(up, node, "split", 1);
    return true;
}

static bool count_split_outputs(const Upgrade *up, OnnxNode *node) {
    if (!onnx_input(node, 1)) onnx_set_int(up->model, node, "num_outputs", (int64_t)node->n_output);
    return true;
}

static bool upgrade_slice(const Upgrade *up, OnnxNode *node) {
    ints_to_input(up, node, "starts", 1);
    ints_to_input(up, node, "ends", 2);
    ints_to_input(up, node, "axes", 3);
    return true;
}

static bool upgrade_top_k(const Upgrade *up, OnnxNode *node) {
    onnx_set_input(up->model, node, 1, integers(up, node, "k", &(int64_t){onnx_int(node, "k", 0)}, 1));
    onnx_remove_attribute(node, "k");
    return true;
}

static bool upgrade_clip(const Upgrade *up, OnnxNode *node) {
    float_to_input(up, node, "min", 1);
    float_to_input(up, node, "max", 2);
    return true;
}

static bool upgrade_pad(const Upgrade *up, OnnxNode *node) {
    ints_to_input(up, node, "pads", 1);
    float_to_input(up, node, "value", 2);
    return true;
}

static bool upgrade_scatter(const Upgrade *up, OnnxNode *node) {
    (void)up;
    node->op_type = "ScatterElements";
    return true;
}

// In inference the ratio has no effect.
static bool upgrade_dropout(const Upgrade *up, OnnxNode *node) {
    (void)up;
    onnx_remove_attribute(node, "ratio");
    return true;
}

// The mask had the type of the data.
static bool upgrade_dropout_mask(const Upgrade *up, OnnxNode *node) {
    if (node->n_output > 1 && *node->output[1])
        follow_output(node, 1, helper(up, node, "CastLike", NAMES("", node->input[0])));
    return true;
}

static bool upgrade_batch_norm(const Upgrade *up, OnnxNode *node) {
    if (!onnx_int(node, "spatial", 1)) return error_set(up->err, "spatial=0 has no newer form");
    onnx_remove_attribute(node, "spatial");
    node->n_output = 1; // the others belong to training
    return true;
}

static bool refuse(const Upgrade *up, OnnxNode *node) {
    return error_set(up->err, "%s of opset %" PRId64 " has no newer form", node->op_type, up->from);
}

static bool upgrade_mean_variance_norm(const Upgrade *up, OnnxNode *node) {
    if (onnx_int(node, "across_channels", 0) || !onnx_int(node, "normalize_variance", 1)) return refuse(up, node);
    node->n_attribute = 0;
    onnx_set_ints(up->model, node, "axes", (int64_t[]){0, 2, 3}, 3);
    return true;
}

// Whether the scales are a constant, and then whether any shrinks and any enlarges.
static bool read_scales(const Upgrade *up, const char *scales, bool *shrinks, bool *enlarges) {
    const OnnxTensor *proto = map_get(&up->constants, scales);
    if (!proto || proto->data_type != TYPE_F32) return false;
    for (size_t i = 0; i < proto->raw_data.len / sizeof(float); i++) {
        double scale = number_load(TYPE_F32, proto->raw_data.data, (int64_t)i).real;
        *shrinks |= scale < 1;
        *enlarges |= scale > 1;
    }
    return true;
}

static void set_resize(const Upgrade *up, OnnxNode *node, const char *scales, const char *rounding) {
    onnx_set_input(up->model, node, 2, scales);
    onnx_set_input(up->model, node, 1, "");
    onnx_set_string(up->model, node, "coordinate_transformation_mode", "asymmetric");
    onnx_set_string(up->model, node, "nearest_mode", rounding);
}

// Upsample too. The nearest pixel was the one below on an axis that grows, and the one above on an axis that shrinks.
// Scales that may do both take one node for each.
static bool upgrade_resize(const Upgrade *up, OnnxNode *node) {
    size_t count;
    const float *listed = onnx_floats(node, "scales", &count);
    const char *scales = onnx_input(node, 1);
    if (listed) scales = constant(up, node, "scales", (Tensor){TYPE_F32, 1, {(int64_t)count}, (void *)listed});
    if (!scales) return error_set(up->err, "it has no scales");
    bool shrinks = false, enlarges = false;
    bool may_shrink = onnx_is(node, "Resize") && !strcmp(onnx_string(node, "mode", "nearest"), "nearest");
    if (may_shrink && (!read_scales(up, scales, &shrinks, &enlarges) || (shrinks && enlarges))) {
        const char *one = constant(up, node, "one", (Tensor){.type = TYPE_F32, .data = &(float){1}});
        OnnxNode *shrinking = helper(up, node, "Resize", NAMES(node->input[0]));
        set_resize(up, shrinking, helper(up, node, "Min", NAMES(scales, one))->output[0], "ceil");
        node->input[0] = shrinking->output[0];
        scales = helper(up, node, "Max", NAMES(scales, one))->output[0];
        shrinks = false;
    }
    node->op_type = "Resize";
    onnx_remove_attribute(node, "scales");
    set_resize(up, node, scales, shrinks ? "ceil" : "floor");
    if (!strcmp(onnx_string(node, "mode", ""), "bilinear")) onnx_set_string(up->model, node, "mode", "linear");
    return true;
}

// TensorFlow's coordinates are half a pixel past those of half_pixel, which a rounding can make up for.
static bool upgrade_tensorflow_resize(const Upgrade *up, OnnxNode *node) {
    if (strcmp(onnx_string(node, "coordinate_transformation_mode", ""), "tf_half_pixel_for_nn") != 0) return true;
    const char *rounding = onnx_string(node, "nearest_mode", "round_prefer_floor");
    rounding = !strcmp(rounding, "floor")                ? "round_prefer_ceil"
               : !strcmp(rounding, "round_prefer_floor") ? "ceil"
                                                         : NULL;
    if (!rounding || strcmp(onnx_string(node, "mode", "nearest"), "nearest") != 0)
        return error_set(up->err, "tf_half_pixel_for_nn has no newer form with this mode and rounding");
    onnx_set_string(up->model, node, "coordinate_transformation_mode", "half_pixel");
    onnx_set_string(up->model, node, "nearest_mode", rounding);
    return true;
}

// Softmax and its kin took all the axes from `axis` on as one. The reshapes change nothing when that is the last.
static bool upgrade_softmax(const Upgrade *up, OnnxNode *node) {
    int64_t axis = onnx_int(node, "axis", 1);
    const char *input = node->input[0];
    const OnnxShape *known = map_get(&up->ranks, input);
    if (!known) known = map_get(&up->ranks, node->output[0]);
    onnx_set_int(up->model, node, "axis", -1);
    if (axis == -1 || (known && axis == (int64_t)known->n_dim - 1)) return true;
    if (axis >= MAX_RANK) return error_set(up->err, "axis %" PRId64 " is out of range", axis);
    OnnxNode *merged;
    if (axis < 0) {
        merged = helper(up, node, "Flatten", NAMES(input));
        onnx_set_int(up->model, merged, "axis", axis);
    } else {
        int64_t sizes[MAX_RANK] = {0};
        sizes[axis] = -1;
        merged = helper(up, node, "Reshape", NAMES(input, integers(up, node, "rows", sizes, axis + 1)));
    }
    const char *shape = helper(up, node, "Shape", NAMES(input))->output[0];
    OnnxNode *restored = helper(up, node, "Reshape", NAMES("", shape));
    onnx_set_int(up->model, restored, "allowzero", 1);
    node->input[0] = merged->output[0];
    follow_output(node, 0, restored);
    return true;
}

static bool upgrade_roi_align(const Upgrade *up, OnnxNode *node) {
    onnx_set_string(up->model, node, "coordinate_transformation_mode", "output_half_pixel");
    return true;
}

static bool upgrade_grid_sample(const Upgrade *up, OnnxNode *node) {
    const char *mode = onnx_string(node, "mode", "bilinear");
    if (!strncmp(mode, "bi", 2)) onnx_set_string(up->model, node, "mode", mode + 2);
    return true;
}

static bool upgrade_dft(const Upgrade *up, OnnxNode *node) {
    int64_t axis = onnx_int(node, "axis", 1);
    onnx_set_input(up->model, node, 2, constant(up, node, "axis", (Tensor){.type = TYPE_I64, .data = &axis}));
    onnx_remove_attribute(node, "axis");
    return true;
}

// The scale and bias were one a group, and are now one a channel.
static bool upgrade_group_norm(const Upgrade *up, OnnxNode *node) {
    OnnxNode *channels = helper(up, node, "Shape", NAMES(node->input[0]));
    onnx_set_int(up->model, channels, "start", 1);
    onnx_set_int(up->model, channels, "end", 2);
    const char *groups = integers(up, node, "groups", &(int64_t){onnx_int(node, "num_groups", 1)}, 1);
    const char *each = helper(up, node, "Div", NAMES(channels->output[0], groups))->output[0];
    const char *one = integers(up, node, "one", &(int64_t){1}, 1);
    for (size_t i = 1; i < node->n_input; i++) {
        const char *column = helper(up, node, "Unsqueeze", NAMES(node->input[i], one))->output[0];
        const char *repeated = helper(up, node, "Expand", NAMES(column, each))->output[0];
        node->input[i] = helper(up, node, "Reshape", NAMES(repeated, channels->output[0]))->output[0];
    }
    return true;
}

// In order of the opset that made each change.
static const struct Change {
    int64_t opset;
    const char *op_type;
    bool (*apply)(const Upgrade *up, OnnxNode *node);
} changes[] = {
    {9, "Scan", refuse},
    {9, "MeanVarianceNormalization", upgrade_mean_variance_norm},
    {10, "Dropout", upgrade_dropout_mask},
    {10, "Slice", upgrade_slice},
    {10, "TopK", upgrade_top_k},
    {11, "Resize", upgrade_resize},
    {11, "Upsample", upgrade_resize},
    {11, "Clip", upgrade_clip},
    {11, "Pad", upgrade_pad},
    {11, "Scatter", upgrade_scatter},
    {12, "Dropout", upgrade_dropout},
    {13, "Resize", upgrade_tensorflow_resize},
    {13, "Softmax", upgrade_softmax},
    {13, "LogSoftmax", upgrade_softmax},
    {13, "Hardmax", upgrade_softmax},
    {13, "Squeeze", move_axes},
    {13, "Unsqueeze", move_axes},
    {13, "ReduceSum", move_axes},
    {13, "Split", move_split},
    {14, "BatchNormalization", upgrade_batch_norm},
    {16, "RoiAlign", upgrade_roi_align},
    {18, "Split", count_split_outputs},
    {18, "ReduceL1", move_axes},
    {18, "ReduceL2", move_axes},
    {18, "ReduceLogSum", move_axes},
    {18, "ReduceLogSumExp", move_axes},
    {18, "ReduceMax", move_axes},
    {18, "ReduceMean", move_axes},
    {18, "ReduceMin", move_axes},
    {18, "ReduceProd", move_axes},
    {18, "ReduceSumSquare", move_axes},
    {20, "DFT", upgrade_dft},
    {20, "GridSample", upgrade_grid_sample},
    {21, "GroupNormalization", upgrade_group_norm},
};

static bool upgrade_node(const Upgrade *whole, OnnxNode *node) {
    const int64_t *own_opset = map_find(whole->opsets, (void *)&node, sizeof(void *));
    Upgrade own = *whole;
    const Upgrade *up = &own;
    if (own_opset) own.from = *own_opset;
    for (const struct Change *change = changes; change < changes + COUNT_OF(changes); change++) {
        if (change->opset <= up->from || change->opset > up->to || !onnx_is(node, change->op_type)) continue;
        if (!node->n_input || !node->n_output) return error_set(up->err, "it has no input or no output");
        if (!change->apply(up, node)) return false;
    }
    return true;
}

static bool upgrade_graph(void *message, void *context) {
    Upgrade *up = context;
    OnnxGraph *graph = up->graph = message;
    OnnxValues inputs = onnx_fed_inputs(&up->model->arena, graph);
    OnnxValues open = graph == up->model->graph ? onnx_defaults(&up->model->arena, up->model).open : (OnnxValues){0};
    LIST_EACH (info, open) LIST_PUSH(&up->model->arena, inputs, *info);
    graph->input = inputs.items;
    graph->n_input = inputs.count;
    if (!*graph->name) graph->name = "graph";
    for (size_t i = 0; i < graph->n_initializer; i++)
        map_put(&up->constants, graph->initializer[i]->name, graph->initializer[i]);
    for (size_t i = 0, count = graph->n_node; i < count; i++) {
        OnnxNode *node = graph->node[i];
        const OnnxAttribute *value = onnx_is(node, "Constant") ? onnx_attribute(node, "value") : NULL;
        if (value && node->n_output) map_put(&up->constants, node->output[0], value->t);
        if (!upgrade_node(up, node)) return error_context(up->err, "node \"%s\"", onnx_node_name(node));
    }
    return true;
}

static bool is_float32_or_integer(int64_t type) {
    return type == TYPE_F32 || type < 0 || type >= TYPE_COUNT || !dtype_is_float(type);
}

static bool survey_tensor(void *tensor, void *context) {
    ((Upgrade *)context)->only_float32 &= is_float32_or_integer(((OnnxTensor *)tensor)->data_type);
    return true;
}

static bool survey_node(void *node, void *context) {
    ((Upgrade *)context)->only_float32 &=
        is_float32_or_integer(onnx_int(node, "to", 0)) && is_float32_or_integer(onnx_int(node, "dtype", 0));
    return true;
}

static bool survey_value(void *message, void *context) {
    Upgrade *up = context;
    const OnnxValueInfo *info = message;
    if (info->type && info->type->tensor_type)
        up->only_float32 &= is_float32_or_integer(info->type->tensor_type->elem_type);
    return true;
}

// Only the main graph's descriptions are used: subgraphs may reuse a name. Some exporters write rank 0 for unknown.
static void note_ranks(Upgrade *up, OnnxValueInfo *const *infos, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const OnnxShape *shape = onnx_declared_shape(infos[i]);
        if (shape && shape->n_dim) map_put(&up->ranks, infos[i]->name, shape);
    }
}

static void set_versions(OnnxModel *model, int64_t opset) {
    static const struct {
        int64_t opset, ir_version;
    } needs[] = {{0, 8}, {19, 9}, {21, 10}, {23, 11}, {24, 12}, {25, 13}};
    Onnx__ModelProto *proto = model->proto;
    proto->has_ir_version = true;
    for (int i = 0; i < COUNT_OF(needs); i++)
        if (opset >= needs[i].opset) proto->ir_version = MAX(proto->ir_version, needs[i].ir_version);
    if (!onnx_opset(model, "")) {
        OnnxOpset *import = NEW(&model->arena, OnnxOpset);
        onnx__operator_set_id_proto__init(import);
        ONNX_APPEND(model, proto, opset_import, import);
    }
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        if (*proto->opset_import[i]->domain) continue;
        proto->opset_import[i]->version = opset;
        proto->opset_import[i]->has_version = true;
    }
}

static int64_t newest_opset(const OnnxModel *model) {
    int64_t newest = onnx_opset(model, "");
    for (size_t i = 0; i < model->proto->n_functions; i++) {
        const OnnxFunction *function = model->proto->functions[i];
        newest = MAX(newest, onnx_opset_in(function->opset_import, function->n_opset_import, ""));
    }
    return newest;
}

static bool inline_and_upgrade(Arena *arena, OnnxModel *model, int64_t opset, Error *err) {
    Map opsets = {.arena = arena};
    opset = MAX(opset, newest_opset(model));
    if (!onnx_inline_functions(model, &opsets, err)) return false;
    int64_t from = onnx_opset(model, "");
    if (from && from < OLDEST_OPSET) {
        error_set(err, "its opset, %" PRId64 ", is older than %d", from, OLDEST_OPSET);
        return error_hint(err, "convert it with onnx.version_converter");
    }
    OnnxGraph *graph = model->graph;
    Upgrade up = {model, graph, from, opset, true, {.arena = arena}, {.arena = arena}, &opsets, err};
    onnx_visit(graph, &onnx__tensor_proto__descriptor, survey_tensor, &up);
    onnx_visit(graph, &onnx__node_proto__descriptor, survey_node, &up);
    onnx_visit(graph, &onnx__value_info_proto__descriptor, survey_value, &up);
    note_ranks(&up, graph->input, graph->n_input);
    note_ranks(&up, graph->output, graph->n_output);
    note_ranks(&up, graph->value_info, graph->n_value_info);
    if (!onnx_visit(graph, &onnx__graph_proto__descriptor, upgrade_graph, &up)) return false;
    set_versions(model, up.to);
    return onnx_tidy(model, err);
}

bool onnx_upgrade(OnnxModel *model, int64_t opset, Error *err) {
    Arena arena = {0};
    bool upgraded = inline_and_upgrade(&arena, model, opset, err);
    arena_free(&arena);
    return upgraded;
}
