// Quantized operators. Those with scales are float operators between `dequantize` and `quantize`, where the compiler
// finds the 8-bit products; the Integer ones multiply 8-bit values themselves and correct for the zero points.
#include "lower/families.h"
#include "lower/repeat.h"
#include "lower/window.h"

#include <string.h>

// A scale or zero point, set to broadcast against x: one for all, one for each position on an axis, or one a block.
static Value *spread(Graph *g, Value *parameter, const Value *x, int64_t axis, int64_t block) {
    if (!parameter) return NULL;
    if (dim_is(value_count(g, parameter), 1)) return reshape(g, parameter, (Shape){0});
    int rank = x->shape.rank, k = checked_axis(g, axis, rank);
    Dim size = x->shape.dims[k];
    if (block <= 0 && parameter->shape.rank > 1) return parameter;
    if (block <= 0) require_same(g, last_size(parameter), size, "the number of scales and the size of their axis");
    if (block <= 0) return along_axis(g, parameter, k, rank);
    if (parameter->shape.rank != rank) graph_fail(g, "blocked scales must have the input's %d axes", rank);
    require_same(g, parameter->shape.dims[k], dim_ceil_divi(size, block), "the numbers of scales and of blocks");
    return remap_axis(g, parameter, k, size, dim_divi(dim_axis(k, size), block));
}

static Value *node_parameter(const Node *n, Value *parameter, const Value *x) {
    return spread(n->g, parameter, x, attr_int(n, "axis", 1), attr_int(n, "block_size", 0));
}

static Value *lower_quantize(Graph *g, Node *n) {
    Value *x = input(n, 0), *scale = node_parameter(n, input(n, 1), x),
          *zero = node_parameter(n, optional_input(n, 2), x);
    DType type = zero ? zero->type : attr_type(n, "output_dtype", TYPE_U8);
    if (!dtype_is_float(x->type)) x = cast(g, x, TYPE_F32);
    if (!dtype_is_float(scale->type)) scale = cast(g, scale, TYPE_F32);
    if (attr_flag(n, "saturate", true) || !dtype_is_float(type)) return quantize(g, x, scale, zero, type);
    return cast(g, add_optional(g, divide(g, widen(g, x), widen(g, scale)), zero), type);
}

static Value *lower_dequantize(Graph *g, Node *n) {
    Value *x = input(n, 0), *scale = node_parameter(n, input(n, 1), x);
    DType type = attr_type(n, "output_dtype", scale->type == TYPE_F8E8M0 ? TYPE_F32 : scale->type);
    return cast(g, dequantize(g, x, scale, node_parameter(n, optional_input(n, 2), x)), type);
}

static Value *lower_fp8_quantize(Graph *g, Node *n) {
    return quantize(g, input(n, 0), node_parameter(n, input(n, 1), input(n, 0)), NULL, TYPE_F8E4M3);
}

// Exporters declare the codes as bytes, and store folded weights so.
static Value *lower_fp8_dequantize(Graph *g, Node *n) {
    Value *codes = bitcast(g, input(n, 0), TYPE_F8E4M3);
    n->inputs.items[0].tensor = codes;
    return lower_dequantize(g, n);
}

typedef struct QuantizedOperand {
    Value *x, *scale, *zero;
} QuantizedOperand;

static QuantizedOperand quantize_by_range(Graph *g, Value *x) {
    x = cast(g, x, TYPE_F32);
    unsigned all = axes_from(0, x->shape.rank);
    Value *low = minimum(g, drop_axes(g, reduce(g, SCALAR_MIN, x, all), all), like(g, x, 0));
    Value *high = maximum(g, drop_axes(g, reduce(g, SCALAR_MAX, x, all), all), like(g, x, 0));
    Value *scale = where(g, equal(g, low, high), like(g, x, 1), divide(g, subtract(g, high, low), like(g, x, 255)));
    Value *zero = saturate(g, unary(g, SCALAR_NEG, divide(g, low, scale)), TYPE_U8);
    return (QuantizedOperand){quantize(g, x, scale, zero, TYPE_U8), scale, zero};
}

static Value *lower_dynamic_quantize(Graph *g, Node *n) {
    QuantizedOperand y = quantize_by_range(g, input(n, 0));
    set_output(n, 1, y.scale);
    set_output(n, 2, y.zero);
    return y.x;
}

static Value *dequantize_along(Graph *g, Value *x, Value *scale, Value *zero, int axis) {
    return dequantize(g, x, spread(g, scale, x, axis, 0), spread(g, zero, x, axis, 0));
}

// An input with its scale and zero point in the next two.
static Value *dequantize_input(const Node *n, int at, int axis) {
    return dequantize_along(n->g, input(n, at), input(n, at + 1), optional_input(n, at + 2), axis);
}

// With the scale and zero point at `at`. An omitted zero point leaves the type of the input at `like_input`.
static Value *quantize_output(const Node *n, Value *y, int at, int like_input) {
    Value *zero = scalar_input(n, at + 1), *scale = reshape(n->g, input(n, at), (Shape){0});
    return quantize(n->g, y, scale, zero, zero ? zero->type : input(n, like_input)->type);
}

// An I32 bias counts in steps of the product of the operands' scales.
static Value *dequantize_bias(const Node *n, int at) {
    Graph *g = n->g;
    if (!optional_input(n, at)) return NULL;
    Value *scale = multiply(g, widen(g, flatten(g, input(n, 1))), widen(g, flatten(g, input(n, 4))));
    return dequantize(g, input(n, at), scale, NULL);
}

static Value *first_if_last(const Node *n, Value *x) {
    return attr_flag(n, "channels_last", false) && x->shape.rank > 2 ? channels_first(n->g, x) : x;
}

static Value *last_again(const Node *n, Value *x) {
    return attr_flag(n, "channels_last", false) && x->shape.rank > 2 ? channels_last(n->g, x) : x;
}

static Value *lower_linear_conv(Graph *g, Node *n) {
    (void)g;
    Value *x = first_if_last(n, dequantize_input(n, 0, 1));
    return quantize_output(n, last_again(n, LOWER_AS(n, "Conv", x, dequantize_input(n, 3, 0), dequantize_bias(n, 8))),
                           6, 0);
}

static Value *lower_linear_matmul(Graph *g, Node *n) {
    return quantize_output(n, matrix_product(g, dequantize_input(n, 0, -2), dequantize_input(n, 3, -1)), 6, 0);
}

static Value *lower_linear_gemm(Graph *g, Node *n) {
    Value *b = dequantize_input(n, 3, attr_int(n, "transB", 0) ? 0 : 1), *bias = dequantize_bias(n, 6);
    Value *y =
        LOWER_AS(n, "Gemm", dequantize_input(n, 0, 0), b, bias ? times(g, bias, attr_real(n, "alpha", 1)) : NULL);
    return optional_input(n, 7) ? quantize_output(n, y, 7, 0) : y;
}

// QLinearAdd is Add over dequantized operands, and so on. The variant is how many it has.
static Value *lower_linear_operator(Graph *g, Node *n) {
    (void)g;
    Value *operands[2];
    for (int i = 0; i < n->variant; i++) operands[i] = first_if_last(n, dequantize_input(n, 3 * i, 1));
    n->opset = (int)attr_int(n, "opset", n->opset);
    Value *y = lower_as(n, n->row->name + strlen(MICROSOFT "QLinear"), operands, n->variant);
    return quantize_output(n, last_again(n, y), 3 * n->variant, 0);
}

static Value *lower_linear_concat(Graph *g, Node *n) {
    Values parts = VALUES(g, dequantize_input(n, 2, 1));
    for (int at = 5; at < n->inputs.count; at += 3) LIST_PUSH(&g->arena, parts, dequantize_input(n, at, 1));
    return quantize_output(n, lower_as(n, "Concat", parts.items, parts.count), 0, 2);
}

static Value *lower_linear_where(Graph *g, Node *n) {
    return quantize_output(n, where(g, input(n, 0), dequantize_input(n, 1, 1), dequantize_input(n, 4, 1)), 7, 1);
}

// The token and position tables, the segment table, gamma and beta have their scales 6 inputs on and their zero
// points 11 on.
static Value *lower_quantized_embed_layer_norm(Graph *g, Node *n) {
    for (int at = 2; at < 7; at++)
        if (optional_input(n, at))
            n->inputs.items[at].tensor =
                dequantize_along(g, input(n, at), input(n, at + 6), optional_input(n, at + 11), 1);
    n->inputs.count = MIN(n->inputs.count, 8);
    return find_operator("com.microsoft", "EmbedLayerNormalization")->lower(g, n);
}

// The weights are [directions, inputs, gates], with scales for each direction or each of its gates.
static Value *dequantize_lstm_weights(Graph *g, const Node *n, int at, int scale_at) {
    Value *w = ranked_input(n, at, 3, 3), *scale = ranked_input(n, scale_at, 1, 2);
    Shape shape = SHAPE(w->shape.dims[0], dim(g, 1), size_product(g, &scale->shape, 1, scale->shape.rank));
    return move_axis(g, dequantize(g, w, reshape(g, scale, shape), reshape(g, input(n, scale_at + 1), shape)), 1, 2);
}

static Value *lower_quantized_lstm(Graph *g, Node *n) {
    Value *operands[8];
    for (int at = 0; at < COUNT_OF(operands); at++)
        operands[at] = at == 1 || at == 2 ? dequantize_lstm_weights(g, n, at, 6 + 2 * at) : optional_input(n, at);
    return lower_as(n, "LSTM", operands, COUNT_OF(operands));
}

static Value *nonzero_point(Graph *g, Value *zero) {
    return zero && !known_real(zero, 0) ? cast(g, zero, TYPE_I32) : NULL;
}

// sum (a - za)(b - zb) = sum ab - zb sum a - za sum (b - zb)
Value *integer_product(Graph *g, Value *a, Value *a_zero, Value *b, Value *b_zero) {
    if (a->shape.rank < 2 || b->shape.rank < 2) {
        a = add_optional(g, cast(g, a, TYPE_I32), a_zero ? unary(g, SCALAR_NEG, cast(g, a_zero, TYPE_I32)) : NULL);
        b = add_optional(g, cast(g, b, TYPE_I32), b_zero ? unary(g, SCALAR_NEG, cast(g, b_zero, TYPE_I32)) : NULL);
        return matrix_product(g, a, b);
    }
    a_zero = nonzero_point(g, spread(g, a_zero, a, -2, 0));
    b_zero = nonzero_point(g, spread(g, b_zero, b, -1, 0));
    Value *y = matrix_product(g, a, b), *wide = cast(g, b, TYPE_I32);
    if (b_zero) y = subtract(g, y, multiply(g, b_zero, sum(g, cast(g, a, TYPE_I32), 1U << last_axis(a))));
    if (b_zero) wide = subtract(g, wide, b_zero);
    return a_zero ? subtract(g, y, multiply(g, a_zero, sum(g, wide, 1U << (last_axis(b) - 1)))) : y;
}

static Value *lower_matmul_integer(Graph *g, Node *n) {
    return integer_product(g, input(n, 0), optional_input(n, 2), input(n, 1), optional_input(n, 3));
}

Value *scale_sums(Graph *g, Value *sums, Value *a_scale, Value *b_scale, Value *bias) {
    Value *scale = multiply(g, spread(g, a_scale, sums, -2, 0), spread(g, b_scale, sums, -1, 0));
    return add_optional(g, cast(g, multiply(g, cast(g, sums, TYPE_F32), widen(g, scale)), scale->type), bias);
}

static Value *lower_matmul_integer_to_float(Graph *g, Node *n) {
    Value *sums = integer_product(g, input(n, 0), optional_input(n, 4), input(n, 1), optional_input(n, 5));
    return scale_sums(g, sums, input(n, 2), input(n, 3), optional_input(n, 6));
}

static Value *lower_dynamic_quantize_matmul(Graph *g, Node *n) {
    QuantizedOperand a = quantize_by_range(g, input(n, 0));
    Value *sums = integer_product(g, a.x, a.zero, input(n, 1), optional_input(n, 3));
    return scale_sums(g, sums, a.scale, input(n, 2), optional_input(n, 4));
}

// As integer_product, once the input is padded with its zero point.
static Value *lower_conv_integer(Graph *g, Node *n) {
    Value *x = input(n, 0), *w = input(n, 1), *x_fill = scalar_input(n, 2);
    Window window = conv_operands(n, &x, &w);
    Value *x_zero = nonzero_point(g, x_fill), *w_zero = nonzero_point(g, spread(g, optional_input(n, 3), w, 0, 0));
    int groups = attr_count(n, "group", 1);
    for (int k = 0; k < window.rank && x_zero; k++) {
        x = pad(g, x, 1 + k, window.before[k], window.after[k], x_fill);
        window.before[k] = dim(g, 0);
    }
    Value *y = convolve(g, x, w, &window, groups), *wide = cast(g, w, TYPE_I32);
    if (w_zero) {
        Shape one_a_group = w->shape;
        one_a_group.dims[0] = dim(g, groups);
        Value *totals = convolve(g, x, filled(g, w->type, one_a_group, 1), &window, groups);
        y = subtract(g, y, multiply(g, flatten(g, w_zero), repeat_each(g, totals, last_axis(y), last_size(y))));
        wide = subtract(g, wide, w_zero);
    }
    if (x_zero) y = subtract(g, y, multiply(g, x_zero, flatten(g, sum(g, wide, axes_from(1, w->shape.rank)))));
    return channels_first(g, y);
}

const Operator quantized_operators[] = {
    OPERATOR("QuantizeLinear", lower_quantize),
    OPERATOR("DequantizeLinear", lower_dequantize),
    OPERATOR("DynamicQuantizeLinear", lower_dynamic_quantize),
    OPERATOR("QLinearConv", lower_linear_conv),
    OPERATOR("QLinearMatMul", lower_linear_matmul),
    OPERATOR("ConvInteger", lower_conv_integer),
    OPERATOR("MatMulInteger", lower_matmul_integer),
    OPERATOR(MICROSOFT "QuantizeLinear", lower_quantize),
    OPERATOR(MICROSOFT "DequantizeLinear", lower_dequantize),
    OPERATOR(MICROSOFT "QLinearConv", lower_linear_conv),
    OPERATOR(MICROSOFT "QGemm", lower_linear_gemm),
    OPERATOR(MICROSOFT "QLinearAdd", lower_linear_operator, 2),
    OPERATOR(MICROSOFT "QLinearMul", lower_linear_operator, 2),
    OPERATOR(MICROSOFT "QLinearSigmoid", lower_linear_operator, 1),
    OPERATOR(MICROSOFT "QLinearLeakyRelu", lower_linear_operator, 1),
    OPERATOR(MICROSOFT "QLinearSoftmax", lower_linear_operator, 1),
    OPERATOR(MICROSOFT "QLinearAveragePool", lower_linear_operator, 1),
    OPERATOR(MICROSOFT "QLinearGlobalAveragePool", lower_linear_operator, 1),
    OPERATOR(MICROSOFT "QLinearReduceMean", lower_linear_operator, 1),
    OPERATOR(MICROSOFT "QLinearConcat", lower_linear_concat),
    OPERATOR(MICROSOFT "QLinearWhere", lower_linear_where),
    OPERATOR(MICROSOFT "QEmbedLayerNormalization", lower_quantized_embed_layer_norm),
    OPERATOR(MICROSOFT "DynamicQuantizeLSTM", lower_quantized_lstm, .note = "only its weights are quantized"),
    OPERATOR(MICROSOFT "MatMulIntegerToFloat", lower_matmul_integer_to_float),
    OPERATOR(MICROSOFT "DynamicQuantizeMatMul", lower_dynamic_quantize_matmul),
    PLUGIN("TRT_FP8QuantizeLinear", lower_fp8_quantize),
    PLUGIN("TRT_FP8DequantizeLinear", lower_fp8_dequantize),
    {0},
};
