// Takes apart the nodes that hold a product and more.
#include "quant/network/restate.h"

#include "compile/analyses/constants.h"
#include "lower/lower.h"
#include "lower/unfuse.h"
#include "quant/network/branches.h"

#include <string.h>

enum { MOST_ROUNDS = 3 }; // a fused node, then its Gemm's bias, then the Gemm

OnnxNode *restatement_add(const Restatement *at, const char *op_type, const char *const *inputs) {
    const char *name = arena_printf(&at->model->arena, "%s/restated", onnx_node_name(at->node));
    return onnx_add_node(at->model, at->graph, op_type, inputs, name);
}

const char *restatement_constant(const Restatement *at, Tensor value) {
    const char *name = arena_printf(&at->model->arena, "%s/constant", onnx_node_name(at->node));
    return onnx_add_constant(at->model, at->graph, name, &value);
}

const char *restatement_scaled(const Restatement *at, const char *x, float factor) {
    if (factor == 1) return x;
    const char *number = restatement_constant(at, (Tensor){TYPE_F32, .data = &factor});
    return restatement_add(at, "Mul", NAMES(x, restatement_add(at, "CastLike", NAMES(number, x))->output[0]))
        ->output[0];
}

// Makes `last`, which reads the node's result, write that name in its place.
static void follow_node(const Restatement *at, OnnxNode *last) {
    char *result = at->node->output[0];
    at->node->output[0] = last->input[0] = last->output[0];
    last->output[0] = result;
}

// A bias that is not one constant for each output channel is added by a node of its own.
static bool split_bias(const Restatement *at) {
    OnnxNode *node = at->node;
    bool is_gemm = onnx_is(node, "Gemm");
    if ((!is_gemm && !onnx_is(node, "Conv") && !onnx_is(node, "ConvTranspose")) || !onnx_input(node, 2)) return false;
    const Value *bias = at->inputs[2];
    bool is_row = bias->constant && (bias->shape.rank < 2 || dim_is(bias->shape.dims[0], 1));
    if (at->inputs[1]->constant ? is_row : !(is_gemm && at->inputs[0]->constant)) return false;
    const char *term = restatement_scaled(at, node->input[2], onnx_float(node, "beta", 1));
    if (!is_gemm) {
        int64_t sizes[MAX_RANK] = {-1};
        int rank = at->result->shape.rank - 1;
        for (int axis = 1; axis < rank; axis++) sizes[axis] = 1;
        term =
            restatement_add(at, "Reshape", NAMES(term, restatement_constant(at, (Tensor){TYPE_I64, 1, {rank}, sizes})))
                ->output[0];
    }
    node->n_input = 2;
    follow_node(at, restatement_add(at, "Add", NAMES(node->output[0], term)));
    return true;
}

static const char *reshaped(const Restatement *at, const char *x, const int64_t *sizes, int rank) {
    const char *shape = restatement_constant(at, (Tensor){TYPE_I64, 1, {rank}, (void *)sizes});
    return restatement_add(at, "Reshape", NAMES(x, shape))->output[0];
}

// What a deformable convolution multiplies is sampled inside it. So one with the identity for weights gives the samples
// of each channel, and costs the compiler nothing more, and a pointwise Conv has the weights.
static bool split_sampling(const Restatement *at) {
    enum { MOST_TAPS = 128 };
    OnnxNode *node = at->node;
    if (!onnx_is(node, "DeformConv") || !at->inputs[1]->constant) return false;
    const Shape *shape = &at->inputs[1]->shape;
    int64_t groups = onnx_int(node, "group", 1), each = shape->dims[1]->value, taps = 1;
    int64_t identity_sizes[MAX_RANK] = {0, 1}, repeats[MAX_RANK] = {groups * each, 1};
    for (int axis = 2; axis < shape->rank; axis++) {
        taps *= identity_sizes[axis] = shape->dims[axis]->value;
        repeats[axis] = 1;
    }
    if (each == 1 || taps > MOST_TAPS) return false;
    Tensor identity = {.type = at->inputs[1]->type, .rank = shape->rank};
    identity_sizes[0] = taps;
    memcpy(identity.dims, identity_sizes, sizeof identity_sizes);
    identity.data = arena_alloc(&at->model->arena, tensor_bytes(&identity));
    for (int64_t tap = 0; tap < taps; tap++)
        number_store(identity.type, identity.data, tap * taps + tap, (Number){.real = 1});
    const char *times = restatement_constant(at, (Tensor){TYPE_I64, 1, {shape->rank}, repeats});
    const char *picks = restatement_add(at, "Tile", NAMES(restatement_constant(at, identity), times))->output[0];
    OnnxNode *sampling = restatement_add(at, "DeformConv", NAMES(node->input[0], picks, node->input[2]));
    if (onnx_input(node, 4)) onnx_set_input(at->model, sampling, 4, node->input[4]);
    for (size_t i = 0; i < node->n_attribute; i++) ONNX_APPEND(at->model, sampling, attribute, node->attribute[i]);
    onnx_set_int(at->model, sampling, "group", groups * each);

    repeats[0] = shape->dims[0]->value;
    repeats[1] = each * taps;
    const char *bias = onnx_input(node, 3);
    node->op_type = "Conv";
    node->n_attribute = 0;
    node->n_input = 2;
    onnx_set_int(at->model, node, "group", groups);
    onnx_set_input(at->model, node, 0, sampling->output[0]);
    onnx_set_input(at->model, node, 1, reshaped(at, node->input[1], repeats, shape->rank));
    if (bias) onnx_set_input(at->model, node, 2, bias);
    return true;
}

typedef struct Round {
    OnnxModel *model;
    const Map *own;
    bool has_changed;
} Round;

static bool restate_node(Graph *g, const Round *round, OnnxGraph *graph, OnnxNode *node) {
    if (!node->n_output || !map_get(&g->named, node->output[0])) return false;
    Restatement at = {round->model,
                      graph,
                      node,
                      g,
                      NEW_ARRAY(&g->arena, Value *, node->n_input),
                      map_get(round->own, node->output[0])};
    for (size_t i = 0; i < node->n_input; i++) {
        at.inputs[i] = map_get(round->own, node->input[i]);
        if (onnx_input(node, i) && !map_get(&g->named, node->input[i])) return false;
    }
    if (is_fused_node(node) && !onnx_function(round->model, node)) {
        if (!unfuse_node(round->model, graph, node, at.inputs, g->err)) graph_raise(g);
        return true;
    }
    if (!dtype_is_float(at.result->type) || is_fixed(at.result)) return false;
    return split_bias(&at) || split_sampling(&at) || restate_as_matrix(&at);
}

static void restate_nodes(Graph *g, void *context) {
    Round *round = context;
    PlacedNodes nodes = branch_nodes(&g->arena, round->model->graph, NULL);
    LIST_EACH (placed, nodes) round->has_changed |= restate_node(g, round, placed->graph, placed->node);
}

Graph *lower_restated(OnnxModel *model, Map *own, Error *err) {
    separate_branch_names(model);
    for (int count = 0;; count++) {
        Graph *g = lower_with_branches(model, own, err);
        Round round = {model, own, false};
        if (!g || count == MOST_ROUNDS) return g;
        bool is_done = graph_try(g, restate_nodes, &round, err);
        if (is_done && !round.has_changed) return g;
        graph_free(g);
        if (!is_done || !onnx_tidy(model, err)) return NULL;
    }
}
