// Fourier transforms, windows and mel filters. A transform is a matrix product with a table of cosines.
#include "lower/families.h"

#include <math.h>

typedef struct Transform {
    Dim length;
    bool inverse, onesided;
} Transform;

enum { LONGEST_DIRECT = 1024 };

// The table [points, parts of a point, bins, parts of a bin]. A quarter turn of the phase steps between the real and
// imaginary parts. Angles are reduced as integers, so they lose nothing, and a right angle's cosine is exactly 0: the
// sign of a real bin's imaginary part decides its phase.
static Value *fourier_table(Graph *g, Dim length, bool inverse, Shape shape, DType type) {
    Dim at[MAX_RANK], circle = dim_muli(length, 4);
    shape_axes(&shape, at);
    Dim phase = dim_add(dim_muli(dim_mul(at[0], at[2]), inverse ? 4 : -4), dim_mul(dim_sub(at[1], at[3]), length));
    Value *turns = cast(g, index_value(g, shape, dim_mod(phase, circle)), TYPE_F64);
    Value *cosines = unary(g, SCALAR_COS, times(g, divide(g, turns, size_as(g, circle, TYPE_F64)), 2 * M_PI));
    Value *is_noise = less(g, unary(g, SCALAR_ABS, cosines), like(g, cosines, 1e-15));
    return cast(g, where(g, is_noise, like(g, cosines, 0), cosines), type);
}

// The factor nearest the square root of a long, fixed length; else 1.
static int64_t split_factor(Dim length) {
    if (!dim_is_constant(length) || length->value <= LONGEST_DIRECT) return 1;
    int64_t factor = (int64_t)sqrt((double)length->value);
    while (length->value % factor) factor--;
    return factor;
}

static Value *sum_waves(Graph *g, Value *x, Dim length, bool inverse, Shape bins);

// Transforms the columns of x [rows, points, columns, parts], giving [rows, columns, bins, 2].
static Value *transform_columns(Graph *g, Value *x, bool inverse) {
    Dim points = x->shape.dims[1];
    Value *y = sum_waves(g, merge_axes(g, move_axis(g, x, 1, 2), 0, 2), points, inverse, SHAPE(points, dim(g, 2)));
    return replace_axes(g, y, 0, 1, SHAPE(x->shape.dims[0], x->shape.dims[2]));
}

// Cooley and Tukey's step: two rounds of shorter transforms, with a turn of each element between them.
static Value *sum_waves_in_two(Graph *g, Value *x, Dim length, bool inverse, Dim first) {
    Dim two = dim(g, 2);
    x = pad(g, x, 1, dim(g, 0), dim_sub(length, x->shape.dims[1]), like(g, x, 0));
    x = transform_columns(g, split_axis(g, x, 1, first), inverse);
    Value *turns = fourier_table(g, length, inverse, SHAPE(x->shape.dims[1], two, first, two), x->type);
    x = drop_axes(g, sum(g, multiply(g, insert_axis(g, x, 4), move_axis(g, turns, 1, 2)), 1U << 3), 1U << 3);
    return merge_axes(g, move_axis(g, transform_columns(g, x, inverse), 1, 2), 1, 3);
}

// The unscaled transform of x [rows, points, parts], as [rows, bins..]. Missing points are zeros.
static Value *sum_waves(Graph *g, Value *x, Dim length, bool inverse, Shape bins) {
    int64_t factor = split_factor(length);
    if (factor > 1) {
        Value *y = sum_waves_in_two(g, x, length, inverse, dim(g, factor));
        return span(g, span(g, y, 1, dim(g, 0), bins.dims[0]), 2, dim(g, 0), bins.dims[1]);
    }
    Shape shape = SHAPE(x->shape.dims[1], last_size(x), bins.dims[0], bins.dims[1]);
    Value *table = merge_axes(g, merge_axes(g, fourier_table(g, length, inverse, shape, x->type), 2, 4), 0, 2);
    return replace_axes(g, matrix_product(g, merge_axes(g, x, 1, 3), table), 1, 2, bins);
}

// In half a spectrum, each bin stands for its mirror image too, unless it is its own.
static Value *count_mirrors(Graph *g, Value *x, Dim length) {
    Dim twice = dim_muli(dim_axis(1, x->shape.dims[1]), 2);
    return where(g, is_zero(g, index_value(g, x->shape, dim_mod(twice, length))), x, times(g, x, 2));
}

// Transforms x [a, b, points, 1 or 2].
static Value *transform(Graph *g, const Transform *how, Value *x) {
    bool to_real = how->inverse && how->onesided;
    Dim half = dim_addi(dim_divi(how->length, 2), 1), points = dim_min(x->shape.dims[2], to_real ? half : how->length);
    Shape bins = SHAPE(how->onesided && !to_real ? half : how->length, dim(g, to_real ? 1 : 2));
    require(g, dim_at_most(last_size(x), dim(g, 2)), "the last size must be 1 for real numbers or 2 for complex ones");
    Value *y = merge_axes(g, widen(g, span(g, x, 2, dim(g, 0), points)), 0, 2);
    y = sum_waves(g, to_real ? count_mirrors(g, y, how->length) : y, how->length, how->inverse, bins);
    if (how->inverse) y = divide(g, y, size_as(g, how->length, y->type));
    return cast(g, replace_axes(g, y, 0, 1, SHAPE(x->shape.dims[0], x->shape.dims[1])), x->type);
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

#define QUADRATIC "time and memory grow as the square of a length that is prime or not fixed"

const Operator signal_operators[] = {
    OPERATOR("DFT", lower_dft, .note = QUADRATIC),
    OPERATOR("STFT", lower_stft, .note = QUADRATIC),
    OPERATOR("HannWindow", lower_window, HANN),
    OPERATOR("HammingWindow", lower_window, HAMMING),
    OPERATOR("BlackmanWindow", lower_window, BLACKMAN),
    OPERATOR("MelWeightMatrix", lower_mel_weight_matrix),
    {0},
};
