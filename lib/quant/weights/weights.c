// Rounds one product's weights at a time, and corrects its bias for that and for its input's shifts and drifts.
#include "fold/fold.h"
#include "quant/network/family.h"
#include "quant/weights/matrix.h"

#include <math.h>
#include <string.h>

enum { TILE = 64, PARALLEL_FROM = 1 << 18 };
static const float smallest_scale = 1e-30F;

// Each of these has an entry for each weight of a row, group after group.
typedef struct Inputs {
    float *inverse_factors, *means, *shifts; // the means are after the factors, and the shifts take in the drifts
} Inputs;

void *fold_scratch(Quantizer *q, Value *constant) {
    void *data = arena_alloc(&q->scratch, (size_t)(value_count(q->g, constant)->value * dtype_bytes(constant->type)));
    must(q, fold_into(q->g, constant, data, q->g->err));
    return data;
}

const char *add_initializer(Quantizer *q, OnnxModel *model, const char *name, const Tensor *value) {
    const char *added = onnx_add_initializer(model, model->graph, name, value, q->g->err);
    must(q, added);
    return added;
}

// The share of a convolution's windows in which a tap reads the input, and not its padding.
static float share_inside(const Layer *layer, int64_t tap) {
    if (!layer->product->can_pad_first) return 1;
    const Shape *x = &layer->inputs.items[0]->own->shape, *weights = &layer->inputs.items[1]->value->shape;
    const Shape *y = &layer->outputs.items[0]->own->shape;
    float share = 1;
    for (int axis = x->rank - 1; axis >= 2; axis--) {
        int64_t taps = weights->dims[axis]->value, size = dim_typical(x->dims[axis]), inside = 0;
        int64_t windows = MAX(1, dim_typical(y->dims[axis])),
                stride = window_setting(layer->node, "strides", axis - 2, 1);
        int64_t first = tap % taps * window_setting(layer->node, "dilations", axis - 2, 1) - layer->product->pads[axis];
        for (int64_t at = first; at < first + windows * stride; at += stride) inside += at >= 0 && at < size;
        share *= (float)inside / (float)windows;
        tap /= taps;
    }
    return share;
}

static Inputs describe_inputs(Quantizer *q, const Layer *layer, const Coding *coding) {
    const Activation *activation = layer->activations.items[0];
    int64_t taps = layer->product->taps, count = activation->channels * taps;
    // A transposed convolution's outputs each take in other taps, so no one bias corrects them.
    bool corrects = q->settings->bias_correction == SWITCH_ON && !onnx_is(layer->node, "ConvTranspose");
    Inputs inputs = {NEW_ARRAY(&q->scratch, float, count), NEW_ARRAY(&q->scratch, float, count),
                     NEW_ARRAY(&q->scratch, float, count)};
    float *inside = NEW_ARRAY(&q->scratch, float, taps);
    for (int64_t tap = 0; corrects && tap < taps; tap++) inside[tap] = share_inside(layer, tap);
    for (int64_t i = 0; i < count; i++) {
        float factor = coding->factors ? coding->factors[i / taps] : 1;
        inputs.inverse_factors[i] = 1 / factor;
        inputs.means[i] = inside[i % taps] * q->profiles[activation->id].mean[i / taps] * factor;
        inputs.shifts[i] = coding->shifts ? coding->shifts[i / taps] : 0;
        if (coding->drifts) inputs.shifts[i] += inside[i % taps] * coding->drifts[i / taps];
    }
    return inputs;
}

static float rounding_error(const float *weights, int64_t count, float scale) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) {
        float error = weights[i] - scale * level_of(PRECISION_INT4, code_of(PRECISION_INT4, weights[i] / scale));
        sum += error * error;
    }
    return sum;
}

// With 16 levels it pays to clip a block's largest weights.
static float clipped_scale(const float *weights, int64_t count, float widest) {
    float best = widest, least = rounding_error(weights, count, widest);
    for (int i = 1; i <= 6; i++) {
        float scale = widest * (1 - 0.05F * (float)i), error = rounding_error(weights, count, scale);
        if (error < least) {
            least = error;
            best = scale;
        }
    }
    return best;
}

// Returns the block's scale, which is not finite if a weight is not.
static float round_block(Precision precision, bool clips, float *weights, const float *inverse_factors, int64_t count,
                         uint8_t *codes) {
    float largest = 0, poison = 0;
#pragma omp simd reduction(max : largest) reduction(+ : poison)
    for (int64_t i = 0; i < count; i++) {
        weights[i] *= inverse_factors[i];
        largest = MAX(largest, fabsf(weights[i]));
        poison += weights[i] * 0;
    }
    if (poison != 0) return NAN;
    float scale = largest / (precision == PRECISION_INT4 ? 7.0F : precision == PRECISION_INT8 ? 127.0F : 448.0F);
    if (scale < smallest_scale) scale = 1;
    if (clips) scale = clipped_scale(weights, count, scale);
    if (precision == PRECISION_INT8) { // the common case, spelt apart so that it is vectorized
#pragma omp simd
        for (int64_t i = 0; i < count; i++) codes[i] = code_of(PRECISION_INT8, weights[i] / scale);
    } else {
        for (int64_t i = 0; i < count; i++) codes[i] = code_of(precision, weights[i] / scale);
    }
    return scale;
}

static void round_to_nearest(Quantizer *q, const Layer *layer, Matrix *matrix, const Inputs *inputs) {
    int64_t group_rows = matrix->rows / layer->product->groups, length = matrix->length;
    bool clips = matrix->precision == PRECISION_INT4 && q->settings->method != METHOD_MAX;
#pragma omp parallel for if (matrix->rows * length > PARALLEL_FROM)
    for (int64_t row = 0; row < matrix->rows; row++)
        for (int64_t first = 0; first < length; first += matrix->block)
            matrix->scales[row * matrix->blocks + first / matrix->block] =
                round_block(matrix->precision, clips, matrix->weights + row * length + first,
                            inputs->inverse_factors + row / group_rows * length + first,
                            MIN(matrix->block, length - first), matrix->codes + row * length + first);
    for (int64_t i = 0; i < matrix->rows * matrix->blocks; i++)
        if (!isfinite(matrix->scales[i]))
            graph_fail(q->g, "node \"%s\": its weights hold NaN or infinity", layer->name);
}

// What to add to a row's bias, so that its mean output is the float one's.
__attribute__((always_inline)) static inline float bias_change(Precision precision, const Matrix *matrix, int64_t row,
                                                               const float *means, const float *shifts) {
    const float *weights = matrix->weights + row * matrix->length;
    const uint8_t *codes = matrix->codes + row * matrix->length;
    double change = 0;
    for (int64_t first = 0; first < matrix->length; first += matrix->block) {
        double scale = matrix->scales[row * matrix->blocks + first / matrix->block];
        int64_t end = MIN(first + matrix->block, matrix->length);
#pragma omp simd reduction(+ : change)
        for (int64_t i = first; i < end; i++) {
            double rounded = scale * level_of(precision, codes[i]);
            change += (weights[i] - rounded) * means[i] - rounded * shifts[i];
        }
    }
    return (float)change;
}

// A layer may be rounded for two choices of padded shifts, and the names should not show which came first.
static const char *initializer_name(Quantizer *q, const Layer *layer, const Matrix *matrix, const char *part) {
    bool differs = matrix->precision == PRECISION_INT8 && q->settings->padded_shifts == SHIFTS_ALL &&
                   family_can_pad_first(q->families[layer->activations.items[0]->id]);
    return arena_printf(&q->scratch, "%s/%s%s_%s", layer->name, differs ? "shifted_" : "",
                        precision_name(matrix->precision), part);
}

static const char *add_bias(Quantizer *q, const Layer *layer, const Matrix *matrix, const Inputs *inputs) {
    const WeightedProduct *product = layer->product;
    float *bias = product->bias ? fold_scratch(q, product->bias) : NEW_ARRAY(&q->scratch, float, matrix->rows);
    bool is_needed = false;
#pragma omp parallel for reduction(| : is_needed) if (matrix->rows * matrix->length > PARALLEL_FROM)
    for (int64_t row = 0; row < matrix->rows; row++) {
        int64_t first = row / (matrix->rows / product->groups) * matrix->length;
        const float *means = inputs->means + first, *shifts = inputs->shifts + first;
        // Integer codes are spelt apart so that they are vectorized.
        bias[row] += matrix->precision == PRECISION_FP8 ? bias_change(PRECISION_FP8, matrix, row, means, shifts)
                                                        : bias_change(PRECISION_INT8, matrix, row, means, shifts);
        is_needed |= bias[row] != 0;
    }
    // With a bias of one axis, ONNX Runtime would reshape a MatMul's input after its DQ, and then refuse its own work.
    Tensor tensor = {TYPE_F32, 1, {1, 1}, bias};
    if (onnx_is(layer->node, "MatMul") && product->result->value->shape.rank > 2) tensor.rank = 2;
    tensor.dims[tensor.rank - 1] = matrix->rows;
    return is_needed ? add_initializer(q, q->weights, initializer_name(q, layer, matrix, "bias"), &tensor) : NULL;
}

static void swap_first_axes(Tensor *tensor, char *to) {
    int64_t rows = tensor->dims[0], columns = tensor->dims[1], bytes = (int64_t)tensor_bytes(tensor) / (rows * columns);
    const char *from = tensor->data;
    tensor->data = to;
#pragma omp parallel for if (rows * columns > PARALLEL_FROM)
    for (int64_t first = 0; first < rows; first += TILE)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = first; row < MIN(first + TILE, rows); row++) {
                if (bytes == 1)
                    to[column * rows + row] = from[row * columns + column];
                else
                    memcpy(to + (column * rows + row) * bytes, from + (row * columns + column) * bytes, (size_t)bytes);
            }
    tensor->dims[0] = columns;
    tensor->dims[1] = rows;
}

static void add_weights(Quantizer *q, const Layer *layer, const Matrix *matrix, Rounded *rounded) {
    static const DType types[] = {
        [PRECISION_INT4] = TYPE_I4, [PRECISION_INT8] = TYPE_I8, [PRECISION_FP8] = TYPE_F8E4M3};
    const Shape *shape = &layer->inputs.items[1]->value->shape;
    Tensor codes = {types[matrix->precision], shape->rank, {matrix->rows, layer->product->channels}, matrix->codes};
    for (int k = 2; k < shape->rank; k++) codes.dims[k] = shape->dims[k]->value;
    Tensor scales = {
        TYPE_F32, matrix->precision == PRECISION_INT4 ? 2 : 1, {matrix->rows, matrix->blocks}, matrix->scales};
    rounded->output_axis =
        onnx_is(layer->node, "MatMul") || (onnx_is(layer->node, "ConvTranspose") && layer->product->groups == 1);
    if (rounded->output_axis) swap_first_axes(&codes, (char *)matrix->weights); // which are done with
    if (rounded->output_axis && scales.rank == 2)
        swap_first_axes(&scales, arena_alloc(&q->scratch, tensor_bytes(&scales)));
    rounded->weights = add_initializer(q, q->weights, initializer_name(q, layer, matrix, "weights"), &codes);
    rounded->scales = add_initializer(q, q->weights, initializer_name(q, layer, matrix, "scales"), &scales);
}

// Every layer uses the same memory, since touching new pages would cost more than the rounding.
static void reserve_matrix(Quantizer *q, Matrix *matrix) {
    int64_t most = 0;
    if (!q->matrix_memory) {
        LIST_EACH (layer, q->network->layers) {
            const WeightedProduct *product = (*layer)->product;
            if (product) most = MAX(most, product->outputs * product->channels * product->taps);
        }
        q->matrix_memory = arena_alloc(q->arena, (size_t)most * (sizeof(float) + sizeof(uint8_t)));
    }
    matrix->weights = q->matrix_memory;
    matrix->codes = (uint8_t *)(matrix->weights + matrix->rows * matrix->length);
}

const Rounded *layer_rounded(Quantizer *q, const Layer *layer, Precision precision) {
    Rounded **rounded = &q->rounded[precision][layer->id];
    if (*rounded) return *rounded;
    const WeightedProduct *product = layer->product;
    const Activation *activation = layer->activations.items[0];
    const Coding *coding = activation_coding(q, activation, precision);
    Inputs inputs = describe_inputs(q, layer, coding);
    Matrix matrix = {.precision = precision, .rows = product->outputs, .length = product->channels * product->taps};
    matrix.block = precision == PRECISION_INT4 ? block_size(q, matrix.length) : matrix.length;
    matrix.blocks = CEIL_DIV(matrix.length, matrix.block);
    reserve_matrix(q, &matrix);
    must(q, fold_into(q->g, product->weights, matrix.weights, q->g->err));
    matrix.scales = NEW_ARRAY(&q->scratch, float, matrix.rows *matrix.blocks);
    round_to_nearest(q, layer, &matrix, &inputs);
    if (q->moments[layer->id]) round_compensated(&matrix, q->moments[layer->id], coding, &q->profiles[activation->id]);
    *rounded = NEW(q->arena, Rounded);
    (*rounded)->bias = add_bias(q, layer, &matrix, &inputs);
    add_weights(q, layer, &matrix, *rounded);
    arena_free(&q->scratch);
    return *rounded;
}
