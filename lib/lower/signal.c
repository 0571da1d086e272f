// Fourier transforms, windows and mel filters. A transform is one matrix product with its table of cosines.
#include "lower/families.h"

#include <math.h>

typedef struct Transform {
    Dim length;
    bool inverse, onesided;
} Transform;

// The table [points, parts of a point, bins, parts of a bin]. A quarter turn of the phase steps between the real and
// imaginary parts. Angles are reduced as integers, so they lose nothing.
static Value *fourier_table(Graph *g, const Transform *how, Shape shape) {
    Dim at[MAX_RANK], circle = dim_muli(how->length, 4);
    shape_axes(&shape, at);
    Dim phase =
        dim_add(dim_muli(dim_mul(at[0], at[2]), how->inverse ? 4 : -4), dim_mul(dim_sub(at[1], at[3]), how->length));
    Value *turns =
        divide(g, cast(g, index_value(g, shape, dim_mod(phase, circle)), TYPE_F64), size_as(g, circle, TYPE_F64));
    Value *table = unary(g, SCALAR_COS, times(g, turns, 2 * M_PI));
    if (!how->inverse) return table;
    table = divide(g, table, size_as(g, how->length, TYPE_F64));
    if (!how->onesided) return table;
    Value *own_mirror = is_zero(g, index_value(g, shape, dim_mod(dim_muli(at[0], 2), how->length)));
    return where(g, own_mirror, table, times(g, table, 2));
}

// Transforms x [.., points, 1 or 2].
static Value *transform(Graph *g, const Transform *how, Value *x) {
    int axis = last_axis(x) - 1;
    bool to_real = how->inverse && how->onesided;
    Dim half = dim_addi(dim_divi(how->length, 2), 1),
        points = dim_min(x->shape.dims[axis], to_real ? half : how->length);
    Shape result = SHAPE(how->onesided && !to_real ? half : how->length, dim(g, to_real ? 1 : 2));
    require(g, dim_at_most(last_size(x), dim(g, 2)), "the last size must be 1 for real numbers or 2 for complex ones");
    Value *table = fourier_table(g, how, SHAPE(points, last_size(x), result.dims[0], result.dims[1]));
    Value *signal = merge_axes(g, widen(g, span(g, x, axis, dim(g, 0), points)), axis, axis + 2);
    Value *y = matrix_product(g, signal, merge_axes(g, merge_axes(g, cast(g, table, signal->type), 2, 4), 0, 2));
    return cast(g, replace_axes(g, y, axis, axis + 1, result), x->type);
}

static Value *lower_dft(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 2, MAX_RANK);
    int rank = x->shape.rank;
    Dim given = optional_input(n, 2) ? size_input(n, 2) : dim(g, attr_int(n, "axis", n->opset < 20 ? 1 : -2));
    Dim axis = checked_axes(g, (Sizes){.count = 1, .at = &given}, rank).at[0];
    require(g, dim_less(axis, dim(g, rank - 1)), "the last axis holds the real and imaginary parts");
    Shape shape = x->shape;
    Value *lines = around_axis(g, x, axis);
    lines =
        move_axis(g, replace_axes(g, lines, 2, 3, SHAPE(dim_div(last_size(lines), last_size(x)), last_size(x))), 1, 2);
    Transform how = {lines->shape.dims[2], attr_flag(n, "inverse", false), attr_flag(n, "onesided", false)};
    if (how.inverse && how.onesided) how.length = dim_at_least_zero(dim_muli(dim_addi(how.length, -1), 2));
    if (optional_input(n, 1)) how.length = read_size(g, input(n, 1), 1);
    Value *y = move_axis(g, transform(g, &how, lines), 2, 1);
    for (int k = 0; k < rank - 1; k++)
        shape.dims[k] = dim_select(dim_equal(axis, dim(g, k)), y->shape.dims[1], shape.dims[k]);
    shape.dims[rank - 1] = last_size(y);
    return reshape(g, y, shape);
}

static Value *lower_stft(Graph *g, Node *n) {
    Value *x = ranked_input(n, 0, 2, 3), *window = optional_input(n, 2);
    if (x->shape.rank == 2) x = insert_axis(g, x, 2);
    Dim step = read_size(g, input(n, 1), 1), total = x->shape.dims[1];
    Dim length = window ? value_count(g, window) : optional_input(n, 3) ? read_size(g, input(n, 3), 1) : total;
    require(g, dim_at_most(length, total), "a frame is longer than the signal");
    Shape shape = SHAPE(x->shape.dims[0], dim_at_least_zero(dim_addi(dim_div(dim_sub(total, length), step), 1)), length,
                        last_size(x));
    Dim at[MAX_RANK];
    shape_axes(&shape, at);
    Value *frames = view(g, x, shape, (Dim[]){at[0], dim_add(dim_mul(at[1], step), at[2]), at[3]});
    if (window) frames = multiply(g, frames, along_axis(g, window, 2, 4));
    return transform(g, &(Transform){.length = length, .onesided = attr_flag(n, "onesided", true)}, frames);
}

enum { HANN, HAMMING, BLACKMAN };

static Value *lower_window(Graph *g, Node *n) {
    double terms[][3] = {[HANN] = {0.5, 0.5}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [BLACKMAN] = {0.42, 0.5, 0.08}};
    if (n->opset >= 29) {
        terms[HAMMING][0] = attr_real(n, "alpha", 0.54);
        terms[HAMMING][1] = attr_real(n, "beta", 0.46);
    }
    const double *term = terms[n->variant];
    Dim size = read_size(g, input(n, 0), 0), period = dim_addi(size, attr_flag(n, "periodic", true) ? 0 : -1);
    Value *angle = divide(g, times(g, count_up(g, size, TYPE_F64), 2 * M_PI), size_as(g, period, TYPE_F64));
    Value *y = plus(g, times(g, unary(g, SCALAR_COS, angle), -term[1]), term[0]);
    y = add(g, y, times(g, unary(g, SCALAR_COS, times(g, angle, 2)), term[2]));
    return cast(g, y, attr_type(n, "output_datatype", TYPE_F32));
}

// Mels, but for a constant factor.
static Value *mel_input(Graph *g, const Node *n, int at) {
    return unary(g, SCALAR_LOG1P, times(g, cast(g, reshape(g, input(n, at), (Shape){0}), TYPE_F64), 1.0 / 700));
}

static Value *lower_mel_weight_matrix(Graph *g, Node *n) {
    Dim filters = read_size(g, input(n, 0), 0), length = read_size(g, input(n, 1), 0), edges = dim_addi(filters, 2);
    Value *lowest = mel_input(g, n, 3),
          *step = divide(g, subtract(g, mel_input(g, n, 4), lowest), size_as(g, edges, TYPE_F64));
    Value *hertz =
        times(g, unary(g, SCALAR_EXPM1, add(g, multiply(g, count_up(g, edges, TYPE_F64), step), lowest)), 700);
    Value *rate = cast(g, reshape(g, input(n, 2), (Shape){0}), TYPE_F64);
    Value *bins =
        unary(g, SCALAR_FLOOR, divide(g, multiply(g, hertz, size_as(g, dim_addi(length, 1), TYPE_F64)), rate));
    Value *low = span(g, bins, 0, dim(g, 0), filters), *centre = span(g, bins, 0, dim(g, 1), filters);
    Value *high = span(g, bins, 0, dim(g, 2), filters);
    Value *bin = insert_axis(g, count_up(g, dim_addi(dim_divi(length, 2), 1), TYPE_F64), 1);
    Value *foot = where(g, less(g, bin, centre), low, high);
    Value *slope = maximum(g, divide(g, subtract(g, bin, foot), subtract(g, centre, foot)), like(g, bin, 0));
    Value *y = where(g, equal(g, bin, centre), like(g, bin, 1), or_zero(g, is_zero(g, equal(g, centre, foot)), slope));
    return cast(g, y, attr_type(n, "output_datatype", TYPE_F32));
}

#define QUADRATIC "time and memory grow as the square of the length"

const Operator signal_operators[] = {
    OPERATOR("DFT", lower_dft, .note = QUADRATIC),
    OPERATOR("STFT", lower_stft, .note = QUADRATIC " of a frame"),
    OPERATOR("HannWindow", lower_window, HANN),
    OPERATOR("HammingWindow", lower_window, HAMMING),
    OPERATOR("BlackmanWindow", lower_window, BLACKMAN),
    OPERATOR("MelWeightMatrix", lower_mel_weight_matrix),
    {0},
};
