// Normalization, always computed in 32 bits or more.
#include "lower/families.h"

static Value *inverse_root(Graph *g, Value *x, double epsilon) {
    return divide(g, like(g, x, 1), unary(g, SCALAR_SQRT, plus(g, x, epsilon)));
}

typedef struct Normalized {
    Value *y, *mean, *variance, *inverse_deviation;
} Normalized;

// Without `centre` the mean is taken to be 0, which is RMS normalization.
static Normalized normalize(Graph *g, Value *x, unsigned axes, double epsilon, bool centre) {
    x = widen(g, x);
    Normalized norm = {.mean = centre ? mean(g, x, axes) : NULL};
    if (centre) x = subtract(g, x, norm.mean);
    norm.variance = mean(g, square(g, x), axes);
    norm.inverse_deviation = inverse_root(g, norm.variance, epsilon);
    norm.y = multiply(g, x, norm.inverse_deviation);
    return norm;
}

static Value *affine(Graph *g, Value *y, Value *scale, Value *bias, DType type) {
    return cast(g, add_optional(g, multiply(g, y, cast(g, scale, y->type)), bias), type);
}

static double epsilon_of(const Node *n) { return attr_real(n, "epsilon", 1e-5); }

static Value *channel_input(const Node *n, int at, int rank) { return along_axis(n->g, input(n, at), 1, rank); }

Value *layer_norm(Graph *g, Value *x, Value *scale, Value *bias, double epsilon) {
    return affine(g, normalize(g, x, 1U << last_axis(x), epsilon, true).y, scale, bias, x->type);
}

enum { CENTRED, RMS };

static Value *lower_layer_norm(Graph *g, Node *n) {
    Value *x = input(n, 0), *scale = input(n, 1);
    unsigned axes = axes_from(attr_axis(n, "axis", -1, x->shape.rank), x->shape.rank);
    Normalized norm = normalize(g, x, axes, epsilon_of(n), n->variant == CENTRED);
    DType stash = attr_type(n, "stash_type", TYPE_F32);
    if (norm.mean) set_output(n, 1, cast(g, norm.mean, stash));
    set_output(n, norm.mean ? 2 : 1, cast(g, norm.inverse_deviation, stash));
    return affine(g, norm.y, scale, optional_input(n, 2), norm.mean ? x->type : scale->type);
}

static Value *lower_skip_rms_norm(Graph *g, Node *n) {
    Value *x = add(g, add_optional(g, ranked_input(n, 0, 1, MAX_RANK), optional_input(n, 3)), input(n, 1));
    Normalized norm = normalize(g, x, 1U << last_axis(x), attr_real(n, "epsilon", 1e-12), false);
    set_output(n, 2, norm.inverse_deviation);
    set_output(n, 3, x);
    return affine(g, norm.y, input(n, 2), NULL, x->type);
}

static Value *lower_embed_layer_norm(Graph *g, Node *n) {
    Value *ids = ranked_input(n, 0, 2, 2), *mask = optional_input(n, 7), *positions = optional_input(n, 8);
    if (!positions) positions = count_up(g, last_size(ids), TYPE_I64);
    Value *x = add(g, take(g, ranked_input(n, 2, 2, 2), 0, ids), take(g, ranked_input(n, 3, 2, 2), 0, positions));
    if (optional_input(n, 1)) x = add(g, x, take(g, ranked_input(n, 4, 2, 2), 0, input(n, 1)));
    mask = mask ? cast(g, reshape(g, mask, ids->shape), TYPE_I32) : filled(g, TYPE_I32, ids->shape, 0);
    set_output(n, 1, drop_axes(g, sum(g, mask, 1U << 1), 1U << 1));
    set_output(n, 2, x);
    return layer_norm(g, x, input(n, 5), input(n, 6), attr_real(n, "epsilon", 1e-12));
}

static Value *moving_average(Graph *g, Node *n, Value *old, Value *now) {
    double momentum = attr_real(n, "momentum", 0.9);
    Value *moved = add(g, times(g, cast(g, old, now->type), momentum), times(g, flatten(g, now), 1 - momentum));
    return cast(g, moved, old->type);
}

static Value *batch_norm_training(Graph *g, Node *n, Value *x) {
    int rank = x->shape.rank;
    Normalized norm = normalize(g, x, axes_from(0, rank) & ~2U, epsilon_of(n), true);
    set_output(n, 1, moving_average(g, n, input(n, 3), norm.mean));
    set_output(n, 2, moving_average(g, n, input(n, 4), norm.variance));
    return affine(g, norm.y, channel_input(n, 1, rank), channel_input(n, 2, rank), x->type);
}

// One constant factor and one constant term a channel, which the compiler folds into the layer before.
static Value *lower_batch_norm(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 1, MAX_RANK), *wide = widen(g, x), *operands[5];
    if (attr_flag(n, "training_mode", false)) return batch_norm_training(g, n, x);
    for (int i = 1; i < 5; i++) {
        bool by_channel = attr_flag(n, "spatial", true);
        operands[i] = cast(g, by_channel ? channel_input(n, i, x->shape.rank) : input(n, i), wide->type);
    }
    Value *factor = multiply(g, operands[1], inverse_root(g, operands[4], epsilon_of(n)));
    return affine(g, wide, factor, subtract(g, operands[2], multiply(g, operands[3], factor)), x->type);
}

static Value *lower_instance_norm(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 2, MAX_RANK);
    int rank = x->shape.rank;
    Value *y = normalize(g, x, axes_from(2, rank), epsilon_of(n), true).y;
    return affine(g, y, channel_input(n, 1, rank), channel_input(n, 2, rank), x->type);
}

// Opset 18 has a scale and a bias for each group, and later ones for each channel.
static Value *lower_group_norm(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 2, MAX_RANK);
    int rank = x->shape.rank;
    Value *groups = split_axis(g, x, 1, dim(g, attr_count(n, "num_groups", 0)));
    Value *y = reshape(g, normalize(g, groups, axes_from(2, rank + 1), epsilon_of(n), true).y, x->shape);
    Value *scale = repeat_each(g, channel_input(n, 1, rank), 1, x->shape.dims[1]);
    return affine(g, y, scale, repeat_each(g, channel_input(n, 2, rank), 1, x->shape.dims[1]), x->type);
}

static Value *lower_mean_variance_norm(Graph *g, Node *n) {
    Value *x = input(n, 0);
    Integers listed = has_attr(n, "axes") ? attr_ints(n, "axes") : (Integers){3, (const int64_t[]){0, 2, 3}};
    unsigned axes = listed.count ? 0 : axes_from(0, x->shape.rank);
    for (int i = 0; i < listed.count; i++) axes |= 1U << checked_axis(g, listed.at[i], x->shape.rank);
    Normalized norm = normalize(g, x, axes, 0, true);
    Value *deviation = plus(g, unary(g, SCALAR_SQRT, norm.variance), attr_real(n, "epsilon", 1e-9));
    return cast(g, divide(g, subtract(g, widen(g, x), norm.mean), deviation), x->type);
}

// Dividing by the largest magnitude first keeps the powers from overflowing.
static Value *lower_lp_norm(Graph *g, Node *n) {
    Value *x = input(n, 0), *wide = widen(g, x);
    unsigned axes = 1U << attr_axis(n, "axis", -1, x->shape.rank);
    Value *largest = reduce(g, SCALAR_MAX, unary(g, SCALAR_ABS, wide), axes), *scaled = divide(g, wide, largest);
    Value *length = lp_length(g, scaled, attr_count(n, "p", 2), axes);
    return cast(g, where(g, is_zero(g, largest), wide, divide(g, scaled, length)), x->type);
}

static Value *lower_lrn(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 2, MAX_RANK), *wide = widen(g, x);
    int size = attr_count(n, "size", 0), rank = x->shape.rank;
    Value *squares = pad(g, square(g, wide), 1, dim(g, (size - 1) / 2), dim(g, size / 2), like(g, wide, 0));
    Shape shape = x->shape;
    push_size(g, &shape, dim(g, size));
    Dim index[MAX_RANK];
    shape_axes(&shape, index);
    index[1] = dim_add(index[1], index[rank]);
    Value *total = reshape(g, sum(g, view(g, squares, shape, index), 1U << rank), x->shape);
    total = plus(g, times(g, total, attr_real(n, "alpha", 1e-4) / size), attr_real(n, "bias", 1));
    return cast(g, divide(g, wide, power(g, total, attr_real(n, "beta", 0.75))), x->type);
}

const Operator norm_operators[] = {
    OPERATOR("LayerNormalization", lower_layer_norm, CENTRED),
    OPERATOR("RMSNormalization", lower_layer_norm, RMS),
    OPERATOR("SimplifiedLayerNormalization", lower_layer_norm, RMS, "ONNX Runtime's name for RMSNormalization"),
    OPERATOR("BatchNormalization", lower_batch_norm),
    OPERATOR("InstanceNormalization", lower_instance_norm),
    OPERATOR("GroupNormalization", lower_group_norm),
    OPERATOR("MeanVarianceNormalization", lower_mean_variance_norm),
    OPERATOR("LpNormalization", lower_lp_norm),
    OPERATOR("LRN", lower_lrn),
    OPERATOR(MICROSOFT "SkipLayerNormalization", lower_by_parts),
    OPERATOR(MICROSOFT "SkipSimplifiedLayerNormalization", lower_skip_rms_norm),
    OPERATOR(MICROSOFT "EmbedLayerNormalization", lower_embed_layer_norm),
    {0},
};
