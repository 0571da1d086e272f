// Non-maximum suppression: ONNX's, and the plugins of TensorRT and mmdeploy, whose outputs have fixed sizes.
#include "base/boxes.h"
#include "lower/families.h"
#include "lower/walk.h"

#include <math.h>
#include <string.h>

// Half of each box's four numbers: a corner, or a centre or size.
static Value *half_of(Graph *g, Value *boxes, int half) {
    return span(g, boxes, last_axis(boxes), dim(g, 2L * half), dim(g, 2));
}

// Selected element by element, so that it all stays one kernel.
static Value *from_halves(Graph *g, Value *first, Value *second) {
    int last = last_axis(first);
    Dim four = dim(g, 4), in_half = dim_mod(dim_axis(last, four), dim(g, 2));
    Value *is_first = less(g, count_up(g, four, TYPE_I64), integer(g, TYPE_I64, 2));
    return where(g, is_first, remap_axis(g, first, last, four, in_half), remap_axis(g, second, last, four, in_half));
}

static Value *repeated_half(Graph *g, Value *boxes, int half) {
    Dim four = dim(g, 4), at = dim_addi(dim_mod(dim_axis(last_axis(boxes), four), dim(g, 2)), 2L * half);
    return remap_axis(g, boxes, last_axis(boxes), four, at);
}

static Value *corners_of_centred(Graph *g, Value *centres, Value *sizes) {
    static const float halves[] = {-0.5F, -0.5F, 0.5F, 0.5F};
    return add(g, centres, multiply(g, sizes, cast(g, vector_constant(g, TYPE_F32, halves, 4), sizes->type)));
}

static Value *in_order(Graph *g, Value *corners) {
    Value *a = half_of(g, corners, 0), *b = half_of(g, corners, 1);
    return from_halves(g, minimum(g, a, b), maximum(g, a, b));
}

static Value *slot_word(Graph *g, Value *slots, int word) { return pick(g, slots, last_axis(slots), dim(g, word)); }
static Value *slot_scores(Graph *g, Value *slots) { return bitcast(g, slot_word(g, slots, SLOT_SCORE), TYPE_F32); }

static Value *is_filled(Graph *g, Value *slots) {
    return at_most(g, integer(g, TYPE_I32, 0), slot_word(g, slots, SLOT_POSITION));
}

static Value *slot_corners(Graph *g, Value *slots) {
    return bitcast(g, span(g, slots, last_axis(slots), dim(g, SLOT_CORNERS), dim(g, 4)), TYPE_F32);
}

static Value *given_scalar(const Node *n, int at) {
    Value *x = optional_input(n, at);
    return x && !dim_is(value_count(n->g, x), 0) ? scalar_input(n, at) : NULL;
}

static Value *lower_non_max_suppression(Graph *g, Node *n) {
    Value *scores = ranked_input(n, 1, 3, 3), *least = given_scalar(n, 4);
    const Dim *sizes = scores->shape.dims;
    Value *corners = reshape(g, widen(g, input(n, 0)), SHAPE(sizes[0], dim(g, 1), sizes[2], dim(g, 1), dim(g, 4)));
    if (attr_flag(n, "center_point_box", false))
        corners = corners_of_centred(g, repeated_half(g, corners, 0),
                                     maximum(g, repeated_half(g, corners, 1), like(g, corners, 0)));
    Dim most = dim_clamp(given_scalar(n, 2) ? size_input(n, 2) : dim(g, 0), dim(g, 0), sizes[2]);
    if (dim_is(most, 0) || dim_is(value_count(g, scores), 0))
        return filled(g, TYPE_I64, SHAPE(dim(g, 0), dim(g, 3)), 0);
    Value *limits[] = {[SCORE_LIMIT] = least ?: real(g, TYPE_F32, -INFINITY),
                       [OVERLAP_LIMIT] = given_scalar(n, 3) ?: real(g, TYPE_F32, 0)};
    Value *slots = suppress(g, insert_axis(g, scores, 3), corners, limits, most,
                            (Suppression){.background = -1, .takes_least_score = !least});
    Value *kept = slot_word(g, slots, SLOT_POSITION), *found = true_positions(g, flatten(g, is_filled(g, slots)));
    Value *columns[] = {coordinate(g, found, &kept->shape, 0), coordinate(g, found, &kept->shape, 1),
                        cast(g, take(g, flatten(g, kept), 0, found), TYPE_I64)};
    return stack(g, columns, 3, 1);
}

// As [images, boxes, classes], from that with or without one more axis of size 1.
static Value *plugin_scores(Graph *g, const Node *n) {
    Value *scores = ranked_input(n, 1, 3, 4);
    if (scores->shape.rank == 4 && !dim_is(scores->shape.dims[2], 1))
        require_same(g, last_size(scores), dim(g, 1), "the scores' fourth size and the only one allowed");
    return merge_axes(g, scores, 2, scores->shape.rank);
}

// As [images, boxes, 1 or classes, 4], in 32 bits or more.
static Value *plugin_boxes(Graph *g, const Node *n, int at, const Value *scores) {
    Value *boxes = ranked_input(n, at, 3, 4);
    if (boxes->shape.rank == 3) boxes = insert_axis(g, boxes, 2);
    require_same(g, last_size(boxes), dim(g, 4), "the numbers given and needed for a box");
    require_same(g, boxes->shape.dims[1], scores->shape.dims[1], "the numbers of boxes and of their scores");
    if (!dim_is(boxes->shape.dims[2], 1))
        require_same(g, boxes->shape.dims[2], last_size(scores), "the boxes' and the scores' numbers of classes");
    return widen(g, boxes);
}

static Value *filled_count(Graph *g, Value *slots) { return sum(g, cast(g, is_filled(g, slots), TYPE_I32), 1U << 1); }

// With anchors, the boxes are changes to them.
static Value *efficient_corners(Graph *g, const Node *n, const Value *scores) {
    Value *boxes = plugin_boxes(g, n, 0, scores);
    Value *anchors = optional_input(n, 2) ? cast(g, plugin_boxes(g, n, 2, scores), boxes->type) : NULL;
    if (!plugin_int(n, "box_coding", 0, 0, 1))
        return anchors ? add(g, in_order(g, boxes), in_order(g, anchors)) : boxes;
    Value *centres = repeated_half(g, boxes, 0), *sizes = repeated_half(g, boxes, 1);
    if (anchors) {
        centres = add(g, multiply(g, centres, repeated_half(g, anchors, 1)), repeated_half(g, anchors, 0));
        sizes = multiply(g, repeated_half(g, anchors, 1), unary(g, SCALAR_EXP, sizes));
    }
    return corners_of_centred(g, centres, sizes);
}

static Value *lower_efficient_nms(Graph *g, Node *n) {
    enum { CONSIDERED = 5000 }; // by the plugin, on every card that Quench builds for
    Value *scores = plugin_scores(g, n), *corners = efficient_corners(g, n, scores);
    bool takes_logits = plugin_int(n, "score_activation", 0, 0, 1);
    float least = (float)plugin_number(n, "score_threshold", 0.5);
    if (takes_logits) least = least <= 0 ? -INFINITY : logf(least / (1 - least));
    Value *limits[] = {[SCORE_LIMIT] = real(g, TYPE_F32, least),
                       [OVERLAP_LIMIT] = real(g, TYPE_F32, plugin_number(n, "iou_threshold", 0.5))};
    Suppression how = {.considered = CONSIDERED,
                       .background = MAX(plugin_int(n, "background_class", -1, INT32_MIN, INT32_MAX), -1),
                       .across_classes = plugin_int(n, "class_agnostic", 0, 0, 1),
                       .takes_least_score = true,
                       .drops_most_overlap = true};
    Dim most = dim(g, plugin_int(n, "max_output_boxes", 100, 1, 1 << 24));
    Value *slots = suppress(g, insert_axis(g, scores, 1), insert_axis(g, corners, 1), limits, most, how);
    slots = drop_axes(g, slots, 1U << 1);
    Value *kept = slot_scores(g, slots), *position = slot_word(g, slots, SLOT_POSITION);
    if (takes_logits) kept = or_zero(g, is_filled(g, slots), unary(g, SCALAR_SIGMOID, kept));
    position = maximum(g, position, like(g, position, 0));
    set_output(n, 1, cast(g, slot_corners(g, slots), input(n, 0)->type));
    set_output(n, 2, cast(g, kept, scores->type));
    set_output(n, 3, binary(g, SCALAR_REM, position, size_as(g, last_size(scores), TYPE_I32)));
    return filled_count(g, slots);
}

// What the plugins that suppress class by class call their settings.
typedef struct BatchedNames {
    const char *background, *classes, *considered, *kept, *least_score, *most_overlap, *clips;
} BatchedNames;

// The best boxes of all classes. Each member is [images, kept].
typedef struct Detections {
    Value *slots, *corners; // with their own last axes
    Value *classes;         // I32, and -1 where there is no box
} Detections;

// `corners` is as plugin_boxes gives it.
static Detections detect_by_class(Graph *g, const Node *n, const BatchedNames *names, Value *corners, Suppression how) {
    Value *scores = plugin_scores(g, n);
    if (has_attr(n, names->classes))
        require_same(g, dim(g, plugin_int(n, names->classes, 0, 1, INT32_MAX)), last_size(scores),
                     arena_printf(&g->arena, "%s and the scores' number of classes", names->classes));
    how.considered = MAX(plugin_int(n, names->considered, 0, -1, INT32_MAX), 0);
    how.background = MAX(plugin_int(n, names->background, -1, INT32_MIN, INT32_MAX), -1);
    int asked = plugin_int(n, names->kept, NAN, -1, 1 << 24);
    Dim most = asked < 0 ? scores->shape.dims[1] : dim(g, asked);
    Value *limits[] = {[SCORE_LIMIT] = real(g, TYPE_F32, plugin_number(n, names->least_score, NAN)),
                       [OVERLAP_LIMIT] = real(g, TYPE_F32, plugin_number(n, names->most_overlap, NAN))};
    Value *slots = suppress(g, insert_axis(g, move_axis(g, scores, 2, 1), 3),
                            insert_axis(g, move_axis(g, corners, 2, 1), 3), limits, most, how);
    slots = merge_axes(g, slots, 1, 3);
    Value *ranked = where(g, is_filled(g, slots), slot_scores(g, slots), real(g, TYPE_F32, -INFINITY));
    Value *order = sort(g, ranked, 1, most, true);
    Shape shape = SHAPE(order->shape.dims[0], most, dim(g, SLOT_WORDS));
    Detections best = {.slots = take_along(g, slots, 1, broadcast(g, insert_axis(g, order, 2), shape))};
    best.corners = slot_corners(g, best.slots);
    if (plugin_int(n, names->clips, 1, 0, 1))
        best.corners = clip(g, best.corners, real(g, TYPE_F32, 0), real(g, TYPE_F32, 1));
    Value *classes = cast(g, divide(g, order, size_as(g, most, TYPE_I64)), TYPE_I32);
    best.classes = where(g, is_filled(g, best.slots), classes, like(g, classes, -1));
    return best;
}

// Releases of the plugin differ in whether the counts have a second axis, so a model's own declaration decides.
static bool counts_in_column(const Node *n) {
    const OnnxGraph *graph = n->walk->model->graph;
    for (size_t i = 0; wants_output(n, 0) && i < graph->n_output; i++) {
        const OnnxShape *shape = onnx_declared_shape(graph->output[i]);
        if (shape && shape->n_dim && !strcmp(graph->output[i]->name, n->proto->output[0])) return shape->n_dim > 1;
    }
    return n->variant;
}

static Value *lower_batched_nms(Graph *g, Node *n) {
    static const BatchedNames names = {"backgroundLabelId", "numClasses",   "topK",     "keepTopK",
                                       "scoreThreshold",    "iouThreshold", "clipBoxes"};
    bool in_pixels = !plugin_int(n, "isNormalized", 1, 0, 1), as_caffe = plugin_int(n, "caffeSemantics", 1, 0, 1);
    Suppression how = {.area_margin = in_pixels, .overlap_margin = in_pixels && as_caffe};
    Detections best = detect_by_class(g, n, &names, plugin_boxes(g, n, 0, plugin_scores(g, n)), how);
    DType type = input(n, 0)->type;
    set_output(n, 1, cast(g, best.corners, type));
    set_output(n, 2, cast(g, slot_scores(g, best.slots), type));
    set_output(n, 3, cast(g, best.classes, type));
    return counts_in_column(n) ? filled_count(g, best.slots) : flatten(g, filled_count(g, best.slots));
}

// To this plugin a box whose corners are out of order overlaps nothing, and yet it is given out as it came. So the
// corners that are compared are not those that are given out, which are fetched again.
static Value *lower_mmdeploy_nms(Graph *g, Node *n) {
    static const BatchedNames names = {"background_label_id", "num_classes",   "topk",      "keep_topk",
                                       "score_threshold",     "iou_threshold", "clip_boxes"};
    Value *boxes = plugin_boxes(g, n, 0, plugin_scores(g, n));
    Detections best = detect_by_class(g, n, &names, maximum(g, boxes, repeated_half(g, boxes, 0)), (Suppression){0});
    Value *found = is_filled(g, best.slots), *index = slot_word(g, best.slots, SLOT_POSITION);
    if (!dim_is(boxes->shape.dims[2], 1))
        index = add(g, index, or_zero(g, found, multiply(g, best.classes, size_as(g, boxes->shape.dims[1], TYPE_I32))));
    Value *table = pad(g, merge_axes(g, move_axis(g, boxes, 2, 1), 1, 3), 1, dim(g, 1), dim(g, 0), like(g, boxes, 0));
    Value *corners = take_along(g, table, 1, broadcast(g, insert_axis(g, plus(g, index, 1), 2), best.corners->shape));
    if (plugin_int(n, names.clips, 1, 0, 1)) corners = clip(g, corners, like(g, corners, 0), like(g, corners, 1));
    Value *parts[] = {corners, cast(g, insert_axis(g, slot_scores(g, best.slots), 2), corners->type)};
    set_output(n, 1, best.classes);
    set_output(n, 2, index);
    return cast(g, concat(g, parts, 2, 2), input(n, 0)->type);
}

const Operator detection_operators[] = {
    OPERATOR("NonMaxSuppression", lower_non_max_suppression),
    PLUGIN("EfficientNMS_TRT", lower_efficient_nms),
    PLUGIN("BatchedNMS_TRT", lower_batched_nms),
    PLUGIN("BatchedNMSDynamic_TRT", lower_batched_nms, true),
    PLUGIN("TRTBatchedNMS", lower_mmdeploy_nms),
    {0},
};
