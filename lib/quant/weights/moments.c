// Gathers windows of a product's input, and sums their outer products.
#include "quant/weights/moments.h"

#include "quant/scales/excerpt.h"
#include "quant/weights/symmetric.h"

#include <math.h>

enum { ROWS_PER_COLUMN = 6, FEWEST_ROWS = 4096, BATCH_ROWS = 256 };

static double row_length(const WeightedProduct *product) { return (double)product->channels * (double)product->taps; }
static double rows_wanted(const WeightedProduct *product) {
    return fmax(FEWEST_ROWS, ROWS_PER_COLUMN * row_length(product));
}

double moments_work_for(const Layer *layer, int samples) {
    const WeightedProduct *product = layer->product;
    const Activation *activation = layer->activations.items[0];
    double length = row_length(product),
           available = samples * wire_elements(activation->wire) / (double)activation->channels;
    if (onnx_is(layer->node, "ConvTranspose") || length < 2 || available < length / 2) return INFINITY;
    double rows = fmin(available, rows_wanted(product));
    return length * length * ((double)product->groups * (rows + length / 3) + (double)product->outputs);
}

double moments_bytes_for(const Layer *layer) {
    double length = row_length(layer->product);
    return sizeof(float) * (double)layer->product->groups * length * (length + BATCH_ROWS);
}

Moments *moments_new(Arena *arena, const Layer *layer, const float *mean, int samples) {
    const WeightedProduct *product = layer->product;
    int64_t length = product->channels * product->taps;
    Moments *moments = NEW(arena, Moments);
    *moments = (Moments){layer, mean, length, .rows_per_sample = (int64_t)ceil(rows_wanted(product) / samples)};
    moments->sums = NEW_ARRAY(arena, float, product->groups *length *length);
    moments->waiting = NEW_ARRAY(arena, float, product->groups *length *BATCH_ROWS);
    return moments;
}

void moments_flush(Moments *moments) {
    int length = (int)moments->length, groups = (int)moments->layer->product->groups;
    for (int64_t group = 0; moments->waiting_count && group < groups; group++)
        symmetric_add_products(moments->sums + group * length * length, length, moments->waiting + group * length,
                               moments->waiting_count, groups * length);
    moments->rows += moments->waiting_count;
    moments->waiting_count = 0;
}

// The position that a tap reads in the window around `centre`, or -1 in the padding.
static int64_t tap_position(const Layer *layer, const Tensor *input, int64_t centre, int64_t tap) {
    if (layer->product->taps == 1) return centre;
    const Shape *weights = &layer->inputs.items[1]->value->shape;
    size_t count = 0;
    const int64_t *dilations = onnx_ints(layer->node, "dilations", &count);
    int64_t position = centre, stride = 1;
    for (int axis = input->rank - 2; axis >= 1; axis--) {
        int64_t size = input->dims[axis], taps = weights->dims[axis + 1]->value;
        int64_t offset = (tap % taps - (taps - 1) / 2) * ((size_t)axis <= count ? dilations[axis - 1] : 1);
        int64_t at = centre / stride % size + offset;
        if (at < 0 || at >= size) return -1;
        position += offset * stride;
        stride *= size;
        tap /= taps;
    }
    return position;
}

static void add_window(Moments *moments, const Tensor *input, int64_t centre) {
    int64_t channels = input->dims[input->rank - 1], taps = moments->layer->product->taps;
    float *row = moments->waiting + moments->waiting_count * channels * taps;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t position = tap_position(moments->layer, input, centre, tap);
        const float *values = (const float *)input->data + MAX(position, 0) * channels;
        if (isnan(values[0])) return;
        for (int64_t c = 0; c < channels; c++) row[c * taps + tap] = position < 0 ? 0 : values[c] - moments->mean[c];
    }
    if (++moments->waiting_count == BATCH_ROWS) moments_flush(moments);
}

void moments_add(Moments *moments, const Tensor *input) {
    int64_t positions = tensor_count(input) / input->dims[input->rank - 1];
    int64_t first = moments->rows + moments->waiting_count;
    bool takes_all = positions <= 2 * moments->rows_per_sample;
    for (int64_t i = 0; i < (takes_all ? positions : moments->rows_per_sample); i++)
        add_window(moments, input, takes_all ? i : spread_position(first + i, positions));
}
