// Resize and Upsample, one axis at a time. Coordinates are computed in F32, as other runtimes compute them.
#include "lower/families.h"
#include "lower/taps.h"

#include <math.h>

typedef enum CoordinateMode {
    HALF_PIXEL,
    SYMMETRIC,
    PYTORCH,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_NEAREST,
    CROP
} CoordinateMode;
typedef enum NearestMode { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } NearestMode;

typedef struct Resize {
    CoordinateMode transform;
    NearestMode rounding;
    Filter filter;
    bool antialias, exclude_outside;
    bool rounds_up_when_shrinking; // as opset 10 does
    double extrapolation;
} Resize;

typedef struct Scaling {
    int axis;
    Dim from, to;
    Value *scale, *crop_start, *crop_end; // F32 scalars
    int factor;                           // the scale, when that is a whole number; else 0
} Scaling;

static Value *as_float(Graph *g, Dim size) { return size_as(g, size, TYPE_F32); }

static Value *cropped_coordinates(Graph *g, const Scaling *s, Value *y) {
    Value *last = as_float(g, dim_addi(s->from, -1)), *steps = as_float(g, dim_addi(s->to, -1));
    Value *reach = multiply(g, subtract(g, s->crop_end, s->crop_start), last);
    Value *offset = where(g, is_zero(g, steps), times(g, reach, 0.5), divide(g, multiply(g, y, reach), steps));
    return add(g, multiply(g, s->crop_start, last), offset);
}

// Where each output position falls in the input.
static Value *source_coordinates(Graph *g, CoordinateMode transform, const Scaling *s) {
    Value *y = count_up(g, s->to, TYPE_F32), *from = as_float(g, s->from), *to = as_float(g, s->to);
    Value *centres = divide(g, plus(g, y, 0.5), s->scale), *several = less(g, like(g, to, 1), to);
    switch (transform) {
    case HALF_PIXEL: return plus(g, centres, -0.5);
    case SYMMETRIC: return add(g, plus(g, centres, -0.5), times(g, subtract(g, from, divide(g, to, s->scale)), 0.5));
    case PYTORCH: return or_zero(g, several, plus(g, centres, -0.5));
    case ALIGN_CORNERS: return or_zero(g, several, divide(g, multiply(g, y, plus(g, from, -1)), plus(g, to, -1)));
    case ASYMMETRIC: return divide(g, y, s->scale);
    case TF_NEAREST: return centres;
    default: return cropped_coordinates(g, s, y);
    }
}

static Value *round_coordinates(Graph *g, Value *x, NearestMode rounding) {
    bool up = rounding == PREFER_FLOOR || rounding == CEIL;
    return unary(g, up ? SCALAR_CEIL : SCALAR_FLOOR, plus(g, x, rounding >= FLOOR ? 0 : up ? -0.5 : 0.5));
}

// Nearest enlargement by a whole factor, in the conventions that repeat each element that often, is a view.
static bool repeats_elements(const Resize *how, const Scaling *s) {
    if (how->filter.kind != NEAREST || !s->factor) return false;
    if (how->transform == ASYMMETRIC)
        return how->rounding == FLOOR || (how->rounding == PREFER_FLOOR && s->factor == 2);
    return how->transform == TF_NEAREST ? how->rounding == FLOOR : how->transform <= PYTORCH && how->rounding < FLOOR;
}

static Value *interpolate(Graph *g, const Resize *how, const Scaling *s, Value *x, Value *coordinates) {
    Filter filter = how->filter;
    if (how->antialias) filter.shrink = minimum(g, s->scale, like(g, s->scale, 1));
    Taps taps = taps_around(g, coordinates, &filter);
    if (how->exclude_outside) taps = zero_outside(g, taps, s->from);
    if (how->exclude_outside || how->antialias) taps.weight = divide(g, taps.weight, sum(g, taps.weight, 1U << 1));
    return sum_taps(g, x, s->axis, (Taps){clamp_positions(g, taps.position, s->from), cast(g, taps.weight, x->type)});
}

static Value *resize_axis(Graph *g, const Resize *how, const Scaling *s, Value *x) {
    if (s->factor == 1 && how->transform != CROP) return x;
    if (repeats_elements(how, s))
        return remap_axis(g, x, s->axis, s->to, dim_divi(dim_axis(s->axis, s->to), s->factor));
    Value *coordinates = source_coordinates(g, how->transform, s);
    if (how->filter.kind != NEAREST) return interpolate(g, how, s, x, coordinates);
    if (how->rounds_up_when_shrinking)
        coordinates =
            where(g, less(g, s->scale, like(g, s->scale, 1)), unary(g, SCALAR_CEIL, coordinates), coordinates);
    return take(g, x, s->axis, clamp_positions(g, round_coordinates(g, coordinates, how->rounding), s->from));
}

static Value *extrapolate(Graph *g, const Resize *how, const Scaling *s, Value *x) {
    Value *at = along_axis(g, source_coordinates(g, CROP, s), s->axis, x->shape.rank);
    Value *outside = either(g, is_negative(g, at), less(g, as_float(g, dim_addi(s->from, -1)), at));
    return where(g, outside, like(g, x, how->extrapolation), x);
}

enum { LARGEST_FACTOR = 256 };

static void scale_by(Graph *g, Scaling *s, Value *scale) {
    double known;
    s->scale = scale;
    s->to = read_size(g, unary(g, SCALAR_FLOOR, multiply(g, as_float(g, s->from), scale)), 0);
    if (known_reals(g, scale, &known, 1) && known >= 1 && known <= LARGEST_FACTOR && known == floor(known))
        s->factor = (int)known;
}

static void scale_to(Graph *g, Scaling *s, Dim size) {
    int64_t factor = dim_typical(size) / MAX(dim_typical(s->from), 1);
    s->to = size;
    s->scale = divide(g, as_float(g, size), as_float(g, s->from));
    if (size == s->from || (factor <= LARGEST_FACTOR && dim_muli(s->from, factor) == size))
        s->factor = size == s->from ? 1 : (int)factor;
}

static void keep_aspect_ratio(Graph *g, Scalar choose, Scaling *scalings, int count) {
    Value *scale = scalings[0].scale;
    for (int i = 1; i < count; i++) scale = binary(g, choose, scale, scalings[i].scale);
    for (Scaling *s = scalings; s < scalings + count; s++) {
        s->to = read_size(g, plus(g, multiply(g, as_float(g, s->from), scale), 0.5), 0);
        s->scale = scale;
        s->factor = 0;
    }
}

static Value *given_list(const Node *n, int at, int count) {
    Value *list = optional_input(n, at);
    return list && !dim_is(value_count(n->g, list), 0) ? reshape(n->g, list, SHAPE(dim(n->g, count))) : NULL;
}

static Value *scales_of(Graph *g, const Node *n, int count) {
    Value *listed = attr_floats(n, "scales");
    return listed ? reshape(g, listed, SHAPE(dim(g, count)))
                  : given_list(n, n->opset < 11 || n->variant ? 1 : 2, count);
}

static int read_scalings(Graph *g, const Node *n, CoordinateMode transform, Scaling *scalings) {
    const Shape *shape = &ranked_input(n, 0, 1, MAX_RANK)->shape;
    Sizes axes = checked_axes(g, sizes_operand(n, n->inputs.count, "axes"), shape->rank);
    Value *scales = scales_of(g, n, axes.count), *sizes = given_list(n, 3, axes.count);
    Value *crop = transform == CROP ? given_list(n, 1, 2 * axes.count) : NULL;
    if (!scales == !sizes) graph_fail(g, "exactly one of scales and sizes must be given");
    Sizes wanted = sizes ? read_sizes(g, sizes, 0) : (Sizes){0};
    for (int i = 0; i < axes.count; i++) {
        Scaling *s = &scalings[i];
        *s = (Scaling){.axis = (int)axes.at[i]->value, .from = shape->dims[axes.at[i]->value]};
        s->crop_start = crop ? cast(g, pick(g, crop, 0, dim(g, i)), TYPE_F32) : real(g, TYPE_F32, 0);
        s->crop_end = crop ? cast(g, pick(g, crop, 0, dim(g, axes.count + i)), TYPE_F32) : real(g, TYPE_F32, 1);
        if (sizes)
            scale_to(g, s, wanted.at[i]);
        else
            scale_by(g, s, cast(g, pick(g, scales, 0, dim(g, i)), TYPE_F32));
    }
    int policy = ATTR_CHOICE(n, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller");
    if (sizes && policy) keep_aspect_ratio(g, policy == 1 ? SCALAR_MIN : SCALAR_MAX, scalings, axes.count);
    return axes.count;
}

static Resize read_resize(const Node *n) {
    static const Interpolation kinds[] = {NEAREST, LINEAR, CUBIC, LINEAR};
    Resize how = {.transform = ASYMMETRIC, .rounding = FLOOR};
    how.filter.kind = kinds[ATTR_CHOICE(n, "mode", "nearest", "linear", "cubic", "bilinear")];
    if (n->opset < 11 || n->variant) return how;
    how.transform =
        ATTR_CHOICE(n, "coordinate_transformation_mode", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                    "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize");
    how.rounding = ATTR_CHOICE(n, "nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil");
    how.filter.cubic_coefficient = attr_real(n, "cubic_coeff_a", -0.75);
    how.antialias = attr_flag(n, "antialias", false);
    how.exclude_outside = attr_flag(n, "exclude_outside", false);
    how.extrapolation = attr_real(n, "extrapolation_value", 0);
    return how;
}

static Value *lower_resize(Graph *g, Node *n) {
    Resize how = read_resize(n);
    Scaling scalings[MAX_RANK];
    int count = read_scalings(g, n, how.transform, scalings);
    Value *x = input(n, 0), *y = how.filter.kind == NEAREST ? x : to_float(g, x);
    how.rounds_up_when_shrinking = n->opset == 10;
    for (Scaling *s = scalings; s < scalings + count; s++) y = resize_axis(g, &how, s, y);
    for (int i = 0; i < count && how.transform == CROP; i++) y = extrapolate(g, &how, &scalings[i], y);
    return y->type != x->type && !dtype_is_float(x->type) ? saturate(g, y, x->type) : cast(g, y, x->type);
}

const Operator resize_operators[] = {
    OPERATOR("Resize", lower_resize),
    OPERATOR("Upsample", lower_resize, true),
    {0},
};
